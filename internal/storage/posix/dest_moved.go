package posix

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// A job holds its directories open, so it would not notice by itself that one is renamed,
// as a script that rotates backups does. Its files would then not be under the names that were asked for.

// CheckTop fails if the destination's path no longer leads to the directory that the job writes.
func (d *Dest) CheckTop(context.Context, bool) error {
	if d.top < 0 || !d.spec.Writes() && !d.spec.Confirm {
		return nil
	}
	held, err := identify(d.top)
	if err != nil && !isAny(err, unix.ESTALE, unix.ENOENT) {
		return nil // Storage that fails shows that in the job's own work.
	}
	now, err := d.export.stat(d.export.fd, d.topPath)
	moved := isGone(err) || err == nil && now.ID != held
	if served := d.export.paths; !moved && d.export.confined && len(served) > 0 {
		now, err = statAt(unix.AT_FDCWD, served[0], 0)
		moved = isGone(err) || err == nil && now.ID != d.export.id
	}
	if !moved {
		return nil
	}
	return &job.Error{
		Code:   job.ErrFailed,
		Path:   orDot(d.spec.Dest),
		Cause:  "the destination was renamed, replaced or removed during the job, so the files are not there",
		Remedy: "run the same command again, and keep other programs from moving it meanwhile",
	}
}

func isGone(err error) bool {
	return isAny(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ESTALE) || errors.Is(err, errEscapes)
}

// enteredDirs remembers which directory had each path when the job came to it.
type enteredDirs struct {
	mu  sync.Mutex
	ids spill.Table
}

func (e *enteredDirs) add(path string, id storage.FileID) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.ids.Put(path, spill.Value{id.Device, id.Inode})
}

// differs reports whether a path has been entered, and then had another directory.
func (e *enteredDirs) differs(path string, id storage.FileID) (bool, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	was, known, err := e.ids.Get(path)
	return known && was != spill.Value{id.Device, id.Inode}, err
}

var errDirReplaced = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the directory was renamed or replaced at the destination during the job, so its files may not be there",
	Remedy: "run the same command again",
}

// checkEntered fails if a directory, which lies in parent, is not the one that the job has filled.
func (d *Dest) checkEntered(path string, parent *directory, have *storage.Info) error {
	differs, err := d.entered.differs(path, have.ID)
	if err != nil || !differs {
		return err
	}
	if !fileSystemOf(parent.fd).inventsInodes {
		return errDirReplaced
	}
	// Such storage keeps the number of a directory only while that is open.
	return d.dirs.with(path, func(held *directory) error {
		if held.id != have.ID {
			return errDirReplaced
		}
		return nil
	})
}
