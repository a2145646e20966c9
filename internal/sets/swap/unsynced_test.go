package swap

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/pipeline"
)

var errStorage = errors.New("the disk has failed")

// forgetfulDest fails its first flush of a directory, and like a kernel reports that only once.
type forgetfulDest struct {
	*posix.Dest
	failed atomic.Bool
}

func (d *forgetfulDest) SyncDir(ctx context.Context, path string) error {
	if !d.failed.Swap(true) {
		return errStorage
	}
	return d.Dest.SyncDir(ctx, path)
}

func TestNoRootFollowsAFailedFlushOfItsMembersDirectory(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check.Must(t, os.Mkdir(filepath.Join(from, "pieces"), 0o755))
	check.Must(t, os.WriteFile(filepath.Join(from, "pieces", "0.dat"), []byte("a member"), 0o644))
	check.Must(t, os.WriteFile(filepath.Join(from, "run.visit"), []byte("!NBLOCKS 1\npieces/0.dat\n"), 0o644))
	check.Must(t, os.WriteFile(filepath.Join(from, "slow"), make([]byte, pipeline.Payload), 0o644))

	m := mirror{from: from, to: to, dest: func(d *posix.Dest) storage.WriteFS { return &forgetfulDest{Dest: d} }}
	m.source = func(s storage.Source) storage.Source { return stallingSource{s} }
	_, err := m.run(t)
	if err == nil || !strings.Contains(err.Error(), errStorage.Error()) {
		t.Errorf("the job ended with %v", err)
	}
	if _, err := os.Stat(filepath.Join(to, "run.visit")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the root was published: %v", err)
	}
}

// linkLosingDest fails to flush the directory "b" once a name has been linked there.
type linkLosingDest struct {
	*posix.Dest
	linked atomic.Bool
}

func (d *linkLosingDest) Link(ctx context.Context, e *job.Entry) error {
	d.linked.Store(true)
	return d.Dest.Link(ctx, e)
}

func (d *linkLosingDest) SyncDir(ctx context.Context, path string) error {
	if path == "b" && d.linked.Load() {
		return errStorage
	}
	return d.Dest.SyncDir(ctx, path)
}

func TestNoRootFollowsAFailedFlushOfAHardLinkedMember(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check.Must(t, os.Mkdir(filepath.Join(from, "b"), 0o755))
	check.Must(t, os.WriteFile(filepath.Join(from, "0.dat"), []byte("a member"), 0o644))
	check.Must(t, os.Link(filepath.Join(from, "0.dat"), filepath.Join(from, "b", "0.dat")))
	check.Must(t, os.WriteFile(filepath.Join(from, "run.visit"), []byte("!NBLOCKS 1\nb/0.dat\n"), 0o644))

	summary, err := mirror{from: from, to: to, dest: func(d *posix.Dest) storage.WriteFS { return &linkLosingDest{Dest: d} }}.run(t)
	check.Must(t, err)
	if _, err := os.Stat(filepath.Join(to, "run.visit")); !errors.Is(err, fs.ErrNotExist) || summary.Failed != 2 {
		t.Errorf("the root: %v, after %+v", err, summary)
	}
}

// indebtedDest owes a flush of its volume, which fails.
type indebtedDest struct{ storage.WriteFS }

func (indebtedDest) Caps() storage.Caps         { return storage.Caps{Metadata: 1} }
func (indebtedDest) Sync(context.Context) error { return errStorage }

// Members that a rerun skips are left to a flush of their volume, and need no directory's.
func TestARootWaitsForItsVolumeEvenIfNoDirectoryIsUnsynced(t *testing.T) {
	dirs := &unsyncedDirs{env: &engine.Receiving{Dest: indebtedDest{}}}
	if err := dirs.sync(t.Context()); !errors.Is(err, errStorage) {
		t.Errorf("got %v, want the volume's failure", err)
	}
}

func (d *linkLosingDest) Optional() storage.Optional {
	optional := d.Dest.Optional()
	optional.Linker = d
	return optional
}

// stallingSource never opens the file "slow", which keeps the job from reaching its end.
type stallingSource struct{ storage.Source }

func (s stallingSource) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	if file.Path == "slow" {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return s.Source.Open(ctx, file)
}
