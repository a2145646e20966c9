// Package spill holds the tables that grow with the number of files. Each keeps
// a few MiB in memory and the rest in an unlinked temporary file, so that a
// process's memory stays flat and a crash leaves nothing behind.
//
// The files are read and written, not mapped, because mapped pages count as
// resident memory. Zero values are ready, and nothing is safe for concurrent use.
package spill

import (
	"errors"
	"io/fs"
	"os"

	"haul/internal/job"
)

// tempFile is a nameless file whose errors are fit to show to a user.
type tempFile struct{ f *os.File }

func newTempFile() (*tempFile, error) {
	f, err := os.CreateTemp("", "haul-spill-")
	if err != nil {
		return nil, tempError(err)
	}
	if err := os.Remove(f.Name()); err != nil {
		_ = f.Close()
		return nil, tempError(err)
	}
	return &tempFile{f}, nil
}

func (t *tempFile) read(p []byte, offset int64) error {
	_, err := t.f.ReadAt(p, offset)
	return tempError(err)
}

func (t *tempFile) write(p []byte, offset int64) error {
	_, err := t.f.WriteAt(p, offset)
	return tempError(err)
}

// close does nothing to a nil file.
func (t *tempFile) close() error {
	if t == nil {
		return nil
	}
	return tempError(t.f.Close())
}

func tempError(err error) error {
	if err == nil {
		return nil
	}
	// The file's own name means nothing to the user.
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &job.Error{
		Code:   job.ErrFailed,
		Path:   os.TempDir(),
		Cause:  "the temporary directory failed: " + err.Error(),
		Remedy: "set TMPDIR to a writable directory with free space",
	}
}
