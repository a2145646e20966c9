package posix

import (
	"errors"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// checkWriters fails if a file is open for writing. With mustSee, it also fails if that cannot be known.
func (t *treeCache) checkWriters(fd int, mustSee bool) error {
	open, known := writerState(fd)
	switch {
	case open || !known && t.writers.include(fd):
		return storage.ErrInUse
	case mustSee && !known:
		return storage.ErrWritersUnseen
	}
	return nil
}

// checkWritersSeen refuses a source on storage where a writer may go unseen.
func (s *Source) checkWritersSeen() error {
	for _, op := range s.walk.Operands {
		err := s.at(op.Name, func(dir *directory, _ string) error {
			if fileSystemOf(dir.fd).showsAllWriters() {
				return nil
			}
			return storage.ErrWritersUnseen
		})
		if errors.Is(err, storage.ErrWritersUnseen) {
			return &job.Error{
				Code:   job.ErrUsage,
				Path:   op.Path,
				Cause:  "this file system does not show which files are open for writing, so --watch --remove-source-files could remove one whose writer has only paused",
				Remedy: "give a --settle that is longer than the writer's longest pause",
			}
		}
	}
	return nil
}

func (t setTree) CheckWriters(inside string, mustSee bool) (verdict error) {
	dirPath, name := job.Split(inside)
	_ = t.in(dirPath, func(dir *directory) error {
		if info, err := dir.look(name); err != nil || info.Kind != job.File {
			return nil
		}
		if fd, err := openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0); err == nil {
			verdict = t.checkWriters(fd, mustSee)
			closeQuietly(fd)
		}
		return nil
	})
	return verdict
}

// RemoveVersion implements storage.TreeRemover. No system call checks and removes in one step. So it first
// renames the file aside, after which no writer can replace or open it, and then checks again.
func (t setTree) RemoveVersion(inside string, version uint64, mustSeeWriters bool) (left *storage.Info, err error) {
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
				if info, err := statOpen(fd); err == nil && before.Links > 1 && sameContents(before, &info) {
					left = &info
				}
			}()
			check = func() error { return t.checkWriters(fd, mustSeeWriters) }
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

// sameContents compares two versions without their change times, which a rename moves.
func sameContents(a, b *storage.Info) bool {
	return a.ID == b.ID && a.Size == b.Size && a.ModTime == b.ModTime
}

// removeAside renames a file aside and removes it. It renames it back if it has changed or check fails.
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
	if err == nil || isErrno(err, unix.ENOENT) { // Another job has put it back, and it stays for now.
		removeHolder(dir, aside)
		return err
	}
	if putErr := putBack(dir, aside, name); putErr != nil {
		return &job.Error{
			Code:   job.ErrFailed,
			Cause:  "it could not be removed (" + err.Error() + ") nor get its name back, and is now " + job.Printable(aside) + " beside it",
			Remedy: "run the same command again, which renames it back",
		}
	}
	return err
}

func (t setTree) Place(inside string) (place string, err error) {
	dir, name := job.Split(inside)
	err = t.in(dir, func(dir *directory) error {
		place = string(dir.id.Append(nil)) + name
		return nil
	})
	return place, treeError(err)
}

func (t setTree) Unlink(inside string, isDir bool) error {
	flags := 0
	if isDir {
		flags = unix.AT_REMOVEDIR
	}
	dir, name := job.Split(inside)
	return treeError(t.in(dir, func(dir *directory) error {
		if err := dir.checkChange(name); err != nil {
			return err
		}
		return unlinkAt(dir.fd, name, flags)
	}))
}

func (t setTree) CheckUnlink(inside string) error {
	dir, _ := job.Split(inside)
	err := t.in(dir, func(dir *directory) error { return unix.Faccessat(dir.fd, ".", unix.W_OK, unix.AT_EACCESS) })
	if isErrno(err, unix.EACCES, unix.EROFS) {
		return err
	}
	return nil
}

func (t setTree) SyncDir(inside string) error {
	err := t.in(inside, func(dir *directory) error { return syncName(dir.fd, ".") })
	if isRefusal(err) {
		return nil
	}
	return err
}

func (t setTree) LinkInto(dest storage.WriteFS, inside, destPath string) error {
	d, ok := dest.(*Dest)
	if !ok {
		return storage.ErrNoHardLinks
	}
	return d.linkFrom(t, inside, destPath)
}
