package engine

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/store"
)

var errStorage = errors.New("the disk has failed")

// forgetfulDest fails its first flush of a directory, and like a kernel reports that only once.
type forgetfulDest struct {
	*store.Dest
	failed atomic.Bool
}

func (d *forgetfulDest) FlushDir(path string) error {
	if !d.failed.Swap(true) {
		return errStorage
	}
	return d.Dest.FlushDir(path)
}

// stallingCarrier copies files from a directory, but for one that keeps the job from reaching its end.
type stallingCarrier struct {
	Carrier
	from, stalled string
}

func (stallingCarrier) Parallelism() int { return 2 }

func (c stallingCarrier) Carry(ctx context.Context, l *Load) error {
	if l.Item.Path == c.stalled {
		<-ctx.Done()
		return ctx.Err()
	}
	data, err := os.ReadFile(filepath.Join(c.from, l.Item.Path))
	return cmp.Or(err, l.Staged.WriteAt(data, 0))
}

func TestNoRootFollowsAFailedFlushOfItsMembersDirectory(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check.Must(t, os.Mkdir(filepath.Join(from, "pieces"), 0o755))
	check.Must(t, os.WriteFile(filepath.Join(from, "pieces", "0.dat"), []byte("a member"), 0o644))
	check.Must(t, os.WriteFile(filepath.Join(from, "run.visit"), []byte("!NBLOCKS 1\npieces/0.dat\n"), 0o644))
	check.Must(t, os.WriteFile(filepath.Join(from, "slow"), []byte("no member"), 0o644))

	bridge := NewBridge(stallingCarrier{from: from, stalled: "slow"})
	_, err := mirror{from: from, to: to, bridge: bridge, dest: func(d *store.Dest) Destination { return &forgetfulDest{Dest: d} }}.run(t)
	if err == nil || !strings.Contains(err.Error(), errStorage.Error()) {
		t.Errorf("the job ended with %v", err)
	}
	if _, err := os.Stat(filepath.Join(to, "run.visit")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the root was published: %v", err)
	}
}

// linkLosingDest fails to flush the directory "b" once a name has been linked there.
type linkLosingDest struct {
	*store.Dest
	linked atomic.Bool
}

func (d *linkLosingDest) Link(e *job.Entry) error {
	d.linked.Store(true)
	return d.Dest.Link(e)
}

func (d *linkLosingDest) FlushDir(path string) error {
	if path == "b" && d.linked.Load() {
		return errStorage
	}
	return d.Dest.FlushDir(path)
}

func TestNoRootFollowsAFailedFlushOfAHardLinkedMember(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check.Must(t, os.Mkdir(filepath.Join(from, "b"), 0o755))
	check.Must(t, os.WriteFile(filepath.Join(from, "0.dat"), []byte("a member"), 0o644))
	check.Must(t, os.Link(filepath.Join(from, "0.dat"), filepath.Join(from, "b", "0.dat")))
	check.Must(t, os.WriteFile(filepath.Join(from, "run.visit"), []byte("!NBLOCKS 1\nb/0.dat\n"), 0o644))

	summary, err := mirror{from: from, to: to, dest: func(d *store.Dest) Destination { return &linkLosingDest{Dest: d} }}.run(t)
	check.Must(t, err)
	if _, err := os.Stat(filepath.Join(to, "run.visit")); !errors.Is(err, fs.ErrNotExist) || summary.Failed != 2 {
		t.Errorf("the root: %v, after %+v", err, summary)
	}
}

// indebtedDest owes a flush of its volume, which fails.
type indebtedDest struct{ Destination }

func (indebtedDest) MetadataParallelism() int { return 1 }
func (indebtedDest) Flush() error             { return errStorage }

// Members that a rerun skips are left to a flush of their volume, and need no directory's.
func TestARootWaitsForItsVolumeEvenIfNoDirectoryIsUnflushed(t *testing.T) {
	k := &keeper{receiver: &receiver{Job: Job{Spec: &job.Spec{}}, dest: indebtedDest{}}}
	if err := k.flushNoted(); !errors.Is(err, errStorage) {
		t.Errorf("got %v, want the volume's failure", err)
	}
}
