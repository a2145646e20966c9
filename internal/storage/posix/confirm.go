package posix

import (
	"cmp"
	"context"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

var (
	errNoCopy = &job.Error{
		Code:   job.ErrFailed,
		Cause:  "it stays at the source, as the destination has that very file and no copy of it",
		Remedy: "choose a destination on other storage, or one without hard links to the source",
	}
	errBeingReplaced = &job.Error{
		Code:   job.ErrFailed,
		Cause:  "it stays at the source, as another job is about to replace its copy",
		Remedy: "run the same command again once that job has ended",
	}
	errCannotFlush = &job.Error{Code: job.ErrFailed, Cause: "it stays at the source, as the destination's storage cannot flush it", Remedy: "remove it yourself once you trust the copy"}
)

// Confirm makes a file that was found equal to the source's durable, with the names
// that lead to it. It fails if that has changed since, or is the source's own, as two hosts may share storage.
func (d *Dest) Confirm(ctx context.Context, e *job.Entry, have *storage.Info) error {
	if e.Witness == nil {
		return job.Violation("it did not say which version of %q it has", e.Path)
	} else if e.Witness.Inode == have.NewWitness().Inode {
		return errNoCopy
	}
	if d.isAboutToBeReplaced(e) {
		return errBeingReplaced
	}
	err := d.at(e.Path, func(dir *directory, name string) error {
		if have.Kind == job.File {
			if err := flushName(dir.fd, name); err != nil {
				return err
			}
		}
		now, err := lookAt(dir.fd, name)
		if err == nil && !have.SameVersion(now) {
			return &job.Error{Code: job.ErrFailed, Cause: "it stays at the source, as its copy has just changed", Remedy: "run the same command again"}
		}
		return err
	})
	if err == nil {
		err = d.confirmDirsAbove(e.Path)
	}
	if refused(err) {
		return errCannotFlush
	}
	return d.fail(e.Path, "flush it", err)
}

// confirmDir flushes each version of a directory once, as a second flush would not tell of the first one's failure.
func (d *Dest) confirmDir(dir *directory) error {
	item, err := statOpen(dir.fd)
	if err != nil {
		return err
	} else if outcome, done := d.confirmed.Load(item.Version()); done {
		err, _ = outcome.(error)
		return err
	}
	awaitTick(item.ChangeTime)
	if err = flushName(dir.fd, "."); isAny(err, unix.EINVAL) { // NFS and the like have no need
		err = nil
	}
	d.confirmed.Store(item.Version(), err)
	return err
}

func flushName(dir int, name string) error {
	fd, err := openAt(dir, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	return cmp.Or(flushOrForget(fd), unix.Close(fd))
}

// flushOrForget drops the pages that a failed flush leaves looking clean, so that a later hash reads storage.
func flushOrForget(fd int) error {
	err := flushFile(fd)
	if err != nil {
		dropCached(fd)
	}
	return err
}
