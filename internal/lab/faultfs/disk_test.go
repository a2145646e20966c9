//go:build linux

package faultfs

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func put(t *testing.T, path, text string) {
	t.Helper()
	must(t, withFile(path, os.O_CREATE|os.O_WRONLY, func(f *os.File) error {
		_, err := f.WriteString(text)
		return err
	}))
}

func flush(path string) error { return withFile(path, os.O_RDONLY, (*os.File).Sync) }

// texts reads the files of a tree.
func texts(t *testing.T, top string) map[string]string {
	t.Helper()
	found := make(map[string]string)
	must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		found[strings.TrimPrefix(path, top+"/")] = string(data)
		return err
	}))
	return found
}

func TestOnlyWhatWasFlushedIsSafe(t *testing.T) {
	backing := t.TempDir()
	must(t, os.Mkdir(backing+"/removed", 0o755))
	must(t, os.Mkdir(backing+"/flushed", 0o755))
	for _, name := range []string{"replaced", "rewritten", "removed/file"} {
		put(t, backing+"/"+name, "old")
	}
	must(t, os.Link(backing+"/replaced", backing+"/twin"))
	removed, rewritten := lstat(t, backing+"/removed"), lstat(t, backing+"/rewritten")
	disk := NewDisk(t, backing)
	m := Mount(t, backing, Faults{Disk: disk})

	for _, name := range []string{"staged", "rewritten", "flushed/whole", "flushed/empty"} {
		put(t, m+"/"+name, "newer")
	}
	must(t, errors.Join(flush(m+"/staged"), flush(m+"/flushed/whole"), flush(m+"/flushed")))
	must(t, errors.Join(os.Rename(m+"/staged", m+"/replaced"), os.RemoveAll(m+"/removed"), os.Remove(m+"/twin")))
	must(t, errors.Join(os.Chmod(m+"/rewritten", 0o600), os.Chtimes(m+"/rewritten", time.Time{}, time.Unix(1, 0))))
	disk.LosePower(nil)

	want := map[string]string{"replaced": "old", "twin": "old", "rewritten": "old", "removed/file": "old", "flushed/whole": "newer", "flushed/empty": ""}
	if got := texts(t, backing); !maps.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
	if st := lstat(t, backing+"/rewritten"); st.Mode != rewritten.Mode || st.Mtim != rewritten.Mtim {
		t.Errorf("the metadata is %+v, want %+v", st, rewritten)
	}
	if lstat(t, backing+"/removed").Ino != removed.Ino || lstat(t, backing+"/twin").Nlink != 2 {
		t.Error("what came back is not the same directory or file")
	}
	if err := os.Mkdir(m+"/late", 0o755); !errors.Is(err, syscall.EIO) {
		t.Errorf("a change without power: %v", err)
	}
}

func TestARenameWithoutAFlushCanTearAFile(t *testing.T) {
	fresh := strings.Repeat("n", 8*lossUnit)
	outcomes := make(map[string]bool)
	for seed := range uint64(60) {
		backing := t.TempDir()
		put(t, backing+"/final", "old")
		disk := NewDisk(t, backing)
		m := Mount(t, backing, Faults{Disk: disk})
		put(t, m+"/staged", fresh)
		must(t, os.Rename(m+"/staged", m+"/final"))
		disk.LosePower(rand.New(rand.NewPCG(seed, 0)))
		switch text, stands := texts(t, backing)["final"]; {
		case !stands:
			t.Fatalf("seed %d: the rename was not atomic", seed)
		case text == "old" || text == "":
			outcomes[text] = true
		case text == fresh:
			outcomes["new"] = true
		case strings.Contains(text, "n"):
			outcomes["torn"] = true
		}
	}
	if len(outcomes) != 4 {
		t.Errorf("the outcomes were %v, want old, empty, torn and new", outcomes)
	}
}

func TestAFailedFlushLosesTheData(t *testing.T) {
	backing := t.TempDir()
	m := Mount(t, backing, Faults{Disk: NewDisk(t, backing), Before: func(op Op, _ string) syscall.Errno {
		return map[Op]syscall.Errno{OpFsync: syscall.EIO}[op]
	}})
	put(t, m+"/f", "new")
	if err, text := flush(m+"/f"), texts(t, backing)["f"]; !errors.Is(err, syscall.EIO) || text != "\x00\x00\x00" {
		t.Errorf("the flush gave %v and left %q", err, text)
	}
}

func TestShortWrite(t *testing.T) {
	backing := t.TempDir()
	m := Mount(t, backing, Faults{ShortWrite: func(_ string, length int) int { return length / 2 }})
	must(t, withFile(m+"/f", os.O_CREATE|os.O_WRONLY, func(f *os.File) error {
		n, err := syscall.Pwrite(int(f.Fd()), []byte("abcdef"), 0)
		if text := texts(t, backing)["f"]; n != 3 || text != "abc" {
			t.Errorf("wrote %d bytes, %q", n, text)
		}
		return err
	}))
}

func TestShowHoles(t *testing.T) {
	const hole = 1 << 20
	backing := t.TempDir()
	must(t, withFile(backing+"/f", os.O_CREATE|os.O_WRONLY, func(f *os.File) error {
		_, err := f.WriteAt(bytes.Repeat([]byte{1}, 10), hole)
		return err
	}))
	for show, want := range map[bool]int64{true: hole, false: 0} {
		must(t, withFile(Mount(t, backing, Faults{ShowHoles: show})+"/f", os.O_RDONLY, func(f *os.File) error {
			got, err := f.Seek(0, unix.SEEK_DATA)
			if got != want {
				t.Errorf("with ShowHoles %t the data starts at %d, want %d", show, got, want)
			}
			return err
		}))
	}
}
