package posix

import (
	"errors"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// ErrInUse is a file that a process may yet write to.
var ErrInUse = errors.New("a process has it open for writing")

// ErrWritersUnseen is a file of which that cannot be told.
var ErrWritersUnseen = errors.New("it cannot be seen whether a process has it open for writing; give a --settle that is longer than the writer's pauses")

// checkWriters fails if a file is open for writing, or with mustSee if it may be.
func checkWriters(fd int, mustSee bool) error {
	open, known := writerState(fd)
	switch {
	case open:
		return ErrInUse
	case mustSee && !known:
		return ErrWritersUnseen
	}
	return nil
}

// CheckWritersSeen refuses a source on storage that other hosts may write to.
func (s *Source) CheckWritersSeen() error {
	for i := range s.operands {
		op := &s.operands[i]
		err := s.at(op.name, func(dir *directory, _ string) error {
			if fileSystemOf(dir.fd).showsWriters {
				return nil
			}
			return ErrWritersUnseen
		})
		if errors.Is(err, ErrWritersUnseen) {
			return &job.Error{
				Code:   job.ErrUsage,
				Path:   op.path,
				Cause:  "this file system does not show which files are open for writing, so --watch --remove-source-files could remove one whose writer has only paused",
				Remedy: "give a --settle that is longer than the writer's longest pause",
			}
		}
	}
	return nil
}

// CheckWriters fails with ErrInUse if a process of this host is known to have a file open for
// writing. With mustSee, it fails with ErrWritersUnseen if that cannot be known.
func (t Tree) CheckWriters(inside string, mustSee bool) (verdict error) {
	dirPath, name := job.Split(inside)
	_ = t.in(dirPath, func(dir *directory) error {
		if item, err := dir.look(name); err != nil || item.Kind != job.File {
			return nil
		}
		if fd, err := openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0); err == nil {
			verdict = checkWriters(fd, mustSee)
			closeQuietly(fd)
		}
		return nil
	})
	return verdict
}

// Dispose removes a name if it has that version of a file, and else fails with ErrChanged or as
// CheckWriters does. It returns what the file is like under its other names, if it has any.
//
// No call checks and removes at once. So it takes the name away first, after which
// no writer can replace or open the file, and checks again.
func (t Tree) Dispose(inside string, version uint64, mustSeeWriters bool) (left *storage.Info, err error) {
	dirPath, name := job.Split(inside)
	err = t.in(dirPath, func(dir *directory) error {
		if err := dir.checkChange(name); err != nil {
			return err
		}
		before, err := dir.look(name)
		if err != nil {
			return err
		} else if before.Version() != version {
			return storage.ErrChanged
		}
		check := func() error { return nil }
		if before.Kind == job.File {
			fd, err := openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
			if err != nil {
				return err
			}
			defer closeQuietly(fd)
			defer func() {
				if item, err := statOpen(fd); err == nil && before.Links > 1 && sameContents(before, &item) {
					left = &item
				}
			}()
			check = func() error { return checkWriters(fd, mustSeeWriters) }
		}
		if err := check(); err != nil {
			return err
		}
		return removeAside(dir.fd, name, before, check)
	})
	if err != nil {
		left = nil
	}
	return left, treeError(err)
}

// sameContents is unchanged, but for the change time, which a rename moves.
func sameContents(a, b *storage.Info) bool {
	return a.ID == b.ID && a.Size == b.Size && a.ModTime == b.ModTime
}

func removeAside(dir int, name string, before *storage.Info, check func() error) error {
	aside, err := moveAside(dir, name)
	if err != nil {
		return err
	}
	var after *storage.Info
	err = check()
	if err == nil {
		after, err = lookAt(dir, aside)
	}
	if err == nil && !sameContents(before, after) {
		err = storage.ErrChanged
	}
	if err == nil {
		err = unlinkAt(dir, aside, 0)
	}
	if err == nil || isAny(err, unix.ENOENT) { // Another job has put it back, and it stays for now.
		removeHolder(dir, aside)
		return err
	}
	if putBack(dir, aside, name) != nil {
		return &job.Error{
			Code:   job.ErrFailed,
			Cause:  "it could not be removed (" + err.Error() + ") nor get its name back, and is now " + job.Printable(aside) + " beside it",
			Remedy: "run the same command again, which renames it back",
		}
	}
	return err
}
