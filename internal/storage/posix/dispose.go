package posix

import (
	"errors"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// checkWriters fails if a file is open for writing, or with mustSee if it may be.
func checkWriters(fd int, mustSee bool) error {
	open, known := writerState(fd)
	switch {
	case open:
		return storage.ErrInUse
	case mustSee && !known:
		return storage.ErrWritersUnseen
	}
	return nil
}

// checkWritersSeen refuses a source on storage that other hosts may write to.
func (s *Source) checkWritersSeen() error {
	for _, op := range s.walk.Operands {
		err := s.at(op.Name, func(dir *directory, _ string) error {
			if fileSystemOf(dir.fd).showsWriters {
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

// CheckWriters fails with storage.ErrInUse if a process of this host is known to have a file open for
// writing. With mustSee, it fails with storage.ErrWritersUnseen if that cannot be known.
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

// RemoveVersion removes a name if it has that version of a file, and else fails with ErrChanged or as
// CheckWriters does. It returns what the file is like under its other names, if it has any.
//
// No call checks and removes at once. So it takes the name away first, after which
// no writer can replace or open the file, and checks again.
func (t Tree) RemoveVersion(inside string, version uint64, mustSeeWriters bool) (left *storage.Info, err error) {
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
	if err == nil || isErrno(err, unix.ENOENT) { // Another job has put it back, and it stays for now.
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

// Place identifies a name by its directory, however that is reached.
func (t Tree) Place(inside string) (place string, err error) {
	dir, name := job.Split(inside)
	err = t.in(dir, func(dir *directory) error {
		place = string(dir.id.Append(nil)) + name
		return nil
	})
	return place, treeError(err)
}

// Unlink removes a name, a symlink and not its target, or with isDir an empty directory.
func (t Tree) Unlink(inside string, isDir bool) error {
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

// CheckUnlink returns an error if a name's directory is known not to let it be removed.
func (t Tree) CheckUnlink(inside string) error {
	dir, _ := job.Split(inside)
	err := t.in(dir, func(dir *directory) error { return unix.Faccessat(dir.fd, ".", unix.W_OK, unix.AT_EACCESS) })
	if isErrno(err, unix.EACCES, unix.EROFS) {
		return err
	}
	return nil
}

// SyncDir makes the changes to a directory's names durable, where storage has a way to.
func (t Tree) SyncDir(inside string) error {
	fd, err := t.openSlowly(inside, forReading)
	if err == nil {
		err = fsync(fd)
		closeQuietly(fd)
	}
	if isRefusal(err) {
		return nil
	}
	return err
}

// LinkInto implements storage.TreeReader.
func (t Tree) LinkInto(dest storage.WriteFS, inside, destPath string) error {
	d, ok := dest.(*Dest)
	if !ok {
		return storage.ErrNoHardLinks
	}
	return d.linkFrom(t, inside, destPath)
}
