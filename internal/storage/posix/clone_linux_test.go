package posix

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

// oneFileSource opens one file as a source would, and counts how often.
type oneFileSource struct {
	t       *testing.T
	path    string
	info    *storage.Info
	readers sourceReaders
	opens   int
}

func newOneFileSource(t *testing.T, dir string) *oneFileSource {
	path := filepath.Join(dir, "original")
	check.Must(t, os.WriteFile(path, bytes.Repeat([]byte{1}, largeFile), 0o644))
	info, err := lookAt(unix.AT_FDCWD, path)
	check.Must(t, err)
	return &oneFileSource{t: t, path: path, info: info}
}

func (s *oneFileSource) Open(ctx context.Context, _ *storage.Info) (storage.Reader, error) {
	s.opens++
	fd, err := openAt(unix.AT_FDCWD, s.path, forReading, 0)
	check.Must(s.t, err)
	return s.readers.open(ctx, fd, s.info, "source"), nil
}

func (s *oneFileSource) cloneTo(d *Dest) storage.Writer {
	return d.Optional().Cloner.Clone(s.t.Context(), &job.Entry{Path: "copy", Size: largeFile}, s, s.info)
}

func TestOnlyTheListedVersionIsCloned(t *testing.T) {
	t.Parallel()
	top := lab.MountImage(t, "xfs")
	source, dest := newOneFileSource(t, top), beginDest(t, top+"/dest")
	cloned := source.cloneTo(dest)
	if cloned == nil {
		t.Fatal("the file was not cloned")
	}
	cloned.Discard()

	checked, err := source.Open(t.Context(), source.info)
	check.Must(t, err)
	defer checked.Close()
	to, err := dest.stager.createEmpty(&job.Entry{Path: "copy", Size: largeFile})
	check.Must(t, err)
	defer to.Discard()
	check.Must(t, os.WriteFile(source.path, bytes.Repeat([]byte{2}, largeFile), 0o644))
	if _, err := cloneInto(to, checked.(*fileReader)); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("a change just before the clone gives %v", err)
	}
	if source.cloneTo(dest) != nil {
		t.Error("a file that had changed was cloned")
	}
}

func TestAPairOfFileSystemsRefusesACloneOnce(t *testing.T) {
	t.Parallel()
	top := lab.MountImage(t, "xfs", "-m", "reflink=0")
	dest := beginDest(t, top+"/dest")
	for _, source := range []*oneFileSource{newOneFileSource(t, top), newOneFileSource(t, t.TempDir())} {
		first, second := source.cloneTo(dest), source.cloneTo(dest)
		if first != nil || second != nil || source.opens != 1 {
			t.Errorf("%s was opened %d times, or cloned", source.path, source.opens)
		}
	}
	left, err := filepath.Glob(top + "/dest/.haul-*.part")
	if err != nil || len(left) > 0 {
		t.Errorf("%v is left (%v)", left, err)
	}
}
