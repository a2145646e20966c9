package posix

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/storage"
)

// quietDir makes a directory with some names, and waits until any further change will show in its time.
func quietDir(t *testing.T, names ...string) string {
	dir, err := os.MkdirTemp("/dev/shm", "haul-test-")
	check.Must(t, err)
	t.Cleanup(func() { check.Must(t, os.RemoveAll(dir)) })
	for _, name := range names {
		check.Must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	time.Sleep(2 * storage.ClockTick(job.Time{Nsec: 1})) // tmpfs has nanoseconds.
	return dir
}

func listedFirst(t *testing.T, dir string) *Dest {
	d := beginDest(t, dir)
	d.Optional().Resumer.FindLeftovers(t.Context(), ".")
	return d
}

func wantNames(t *testing.T, d *Dest, want ...string) {
	t.Helper()
	var got []string
	check.Must(t, d.List(t.Context(), ".", func(name string) error {
		got = append(got, name)
		return nil
	}))
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("the listing has the %d names %.12q, want %d", len(got), got[:min(len(got), 5)], len(want))
	}
}

// longNames returns names in order, which fill more than a spill.Log keeps in memory.
func longNames() (names []string) {
	for i := range 9000 {
		names = append(names, fmt.Sprintf("%04d", i)+strings.Repeat("x", 250))
	}
	return names
}

func TestAnUnchangedDirectoryIsReadOnce(t *testing.T) {
	for _, names := range [][]string{nil, {"a", "b\n\xff"}, longNames()} {
		dir := quietDir(t, names...)
		listings := lab.CountListings(t, dir)
		d := listedFirst(t, dir)
		wantNames(t, d, names...)
		wantNames(t, d, names...)
		calls, enough := 0, errors.New("enough")
		err := d.List(t.Context(), ".", func(string) error {
			calls++
			return enough
		})
		if len(names) > 0 && (calls != 1 || !errors.Is(err, enough)) {
			t.Errorf("a listing that was stopped made %d calls and returned %v", calls, err)
		}
		if n := listings(); n != 1 {
			t.Errorf("a directory of %d names was read %d times", len(names), n)
		}
	}
}

func TestAListingShowsWhatSomebodyElseHasChanged(t *testing.T) {
	for _, c := range []struct {
		change func(dir string) error
		want   []string
	}{
		{func(dir string) error { return os.Mkdir(dir+"/c", 0o700) }, []string{"a", "b", "c"}},
		{func(dir string) error { return os.Remove(dir + "/a") }, []string{"b"}},
		{func(dir string) error { return os.Rename(dir+"/a", dir+"/c") }, []string{"b", "c"}},
	} {
		dir := quietDir(t, "a", "b")
		before, err := os.Stat(dir)
		check.Must(t, err)
		d := listedFirst(t, dir)
		check.Must(t, c.change(dir))
		check.Must(t, os.Chtimes(dir, time.Time{}, before.ModTime())) // as another job does when it ends
		wantNames(t, d, c.want...)
	}
}

func TestANameMadeInTheTickOfTheFirstListingIsSeen(t *testing.T) {
	for range 20 {
		dir := t.TempDir()
		d := listedFirst(t, dir)
		check.Must(t, os.Mkdir(dir+"/new", 0o700))
		wantNames(t, d, "new")
	}
}

func TestARecentTimeOnSharedStorageProvesNothing(t *testing.T) {
	dir := quietDir(t, "a")
	d := beginDest(t, dir)
	check.Must(t, d.tree.dirs.with(".", func(top *directory) error {
		d.syncer.volumeOf(top).class = sharedStorage
		return nil
	}))
	listings := lab.CountListings(t, dir)
	d.Optional().Resumer.FindLeftovers(t.Context(), ".")
	wantNames(t, d, "a")
	if n := listings(); n != 2 {
		t.Errorf("the directory was read %d times", n)
	}
}

func TestADirectoryOnFUSEIsReadEachTime(t *testing.T) {
	var listings atomic.Int32
	dir := faultfs.Mount(t, quietDir(t, "a"), faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
		if op == faultfs.OpReaddir {
			listings.Add(1)
		}
		return 0
	}})
	d := beginDest(t, dir)
	check.Must(t, d.tree.dirs.with(".", func(top *directory) error {
		d.syncer.volumeOf(top).class = localStorage // This stands for ten minutes without a change.
		return nil
	}))
	d.Optional().Resumer.FindLeftovers(t.Context(), ".")
	wantNames(t, d, "a")
	if n := listings.Load(); n != 2 {
		t.Errorf("the directory was read %d times", n)
	}
}

func TestAListingThatFindsNoRoomIsReadAgain(t *testing.T) {
	names := longNames()
	dir := quietDir(t, names...)
	t.Setenv("TMPDIR", dir+"/missing")
	wantNames(t, listedFirst(t, dir), names...)
}
