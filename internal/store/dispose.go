package store

import (
	"crypto/rand"
	"errors"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// ErrInUse is a file that a process may yet write to.
var ErrInUse = errors.New("a process has it open for writing")

// InUse reports whether a process of this host is known to have a file open for writing.
func (t Tree) InUse(inside string) (inUse bool) {
	dir, name := job.Split(inside)
	_ = t.in(dir, func(dir *directory) error {
		if item, err := lookAt(dir.fd, name); err != nil || item.Kind != job.File {
			return nil
		}
		if fd, err := openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0); err == nil {
			inUse = hasWriter(fd)
			closeQuietly(fd)
		}
		return nil
	})
	return inUse
}

// Dispose removes a name if it has that version of a file, and else fails with ErrChanged or
// ErrInUse. It returns what the file is like under its other names, if it has any.
//
// No call checks and removes at once. So it takes the name away first, after which
// no writer can replace or open the file, and checks again.
func (t Tree) Dispose(inside string, version uint64) (left *Item, err error) {
	dirPath, name := job.Split(inside)
	err = t.in(dirPath, func(dir *directory) error {
		before, err := lookAt(dir.fd, name)
		if err != nil {
			return err
		} else if before.Version() != version {
			return ErrChanged
		}
		check := func() error { return nil }
		if before.Kind == job.File {
			fd, err := openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
			if err != nil {
				return err
			}
			defer closeQuietly(fd)
			defer func() {
				if item, err := statOpen(fd); err == nil && before.Names > 1 && sameContents(before, &item) {
					left = &item
				}
			}()
			check = func() error {
				if hasWriter(fd) {
					return ErrInUse
				}
				return nil
			}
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
func sameContents(a, b *Item) bool { return a.id == b.id && a.Size == b.Size && a.ModTime == b.ModTime }

// removeAside uses no staging name, so that what a crash leaves is never swept away.
func removeAside(dir int, name string, before *Item, check func() error) error {
	aside := ".haul-removing-" + rand.Text()
	if err := renameAt(dir, name, aside); err != nil {
		return err
	}
	var after *Item
	err := check()
	if err == nil {
		after, err = lookAt(dir, aside)
	}
	if err == nil && !sameContents(before, after) {
		err = ErrChanged
	}
	if err == nil {
		err = unlinkAt(dir, aside, 0)
	}
	if err != nil && putBack(dir, aside, name) != nil {
		return &job.Error{Code: job.ErrFailed, Cause: "it could not be removed (" + err.Error() + ") nor get its name back, and is now " + aside + " beside it", Remedy: "rename or remove that"}
	}
	return err
}

// putBack replaces nothing.
func putBack(dir int, aside, name string) error {
	err := uninterrupted(func() error { return unix.Linkat(dir, aside, dir, name, 0) })
	if err == nil {
		return unlinkAt(dir, aside, 0)
	}
	if _, taken := lookAt(dir, name); isAny(taken, unix.ENOENT) { // it cannot have hard links
		return renameAt(dir, aside, name)
	}
	return err
}
