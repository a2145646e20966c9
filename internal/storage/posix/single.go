package posix

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// These act on one path each, for protocols that have no jobs. They follow the
// symlinks that stay in the export, and cannot name a staged file or a secret.

// singleError words a failure. One that says the storage is full is Fatal.
func singleError(path, doing string, err error) error {
	if err == nil {
		return nil
	}
	e := explain("server", path, doing, err)
	switch {
	case isErrno(err, unix.ENOENT):
		e.Code, e.Remedy = job.ErrNoSource, "check the path"
	case isErrno(err, unix.EEXIST, unix.ENOTEMPTY, unix.EISDIR, unix.EINVAL, unix.EXDEV), errors.Is(err, errNotRegular):
		e.Remedy = "check the path"
	case isErrno(err, unix.ENOSPC, unix.EDQUOT, unix.EFBIG):
		return storage.Fatal(e)
	}
	return e
}

// following calls use with the name that a path leads to, and its directory.
func (e *Export) following(path string, use func(dir *directory, name string) error) error {
	if err := e.checkOperand(path); err != nil {
		return err
	}
	return e.resolve(e.fd, path, func(dir *directory, name string) error {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		return use(dir, name)
	})
}

// naming is following for a path's own last name, be it a symlink.
func (e *Export) naming(path string, use func(dir *directory, name string) error) error {
	if err := e.checkOperand(path); err != nil {
		return err
	}
	parent, name := splitOperand(path)
	if name == "." {
		return &job.Error{Code: job.ErrRefused, Path: path, Cause: "the top of an export exists and stays where it is", Remedy: "name something in it"}
	}
	return e.following(parent+"/.", func(dir *directory, _ string) error {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		item, _ := lookAt(dir.fd, name) // use meets any error itself
		if dir.hides(name, item) {
			return unix.ENOENT
		}
		return use(dir, name)
	})
}

// changing is naming for a name that is to be removed, renamed or replaced.
func (e *Export) changing(path string, use func(dir *directory, name string) error) error {
	return e.naming(path, func(dir *directory, name string) error {
		if err := dir.checkChange(name); err != nil {
			return err
		}
		return use(dir, name)
	})
}

// Describe returns what a path leads to.
func (e *Export) Describe(_ context.Context, path string) (item *storage.Info, err error) {
	err = e.following(path, func(dir *directory, name string) (err error) {
		item, err = lookAt(dir.fd, name)
		return err
	})
	return item, singleError(path, "look it up", err)
}

// Exists fails unless something has the name, be it a symlink that leads nowhere.
func (e *Export) Exists(_ context.Context, path string) error {
	return singleError(path, "look it up", e.naming(path, func(dir *directory, name string) error {
		_, err := lookAt(dir.fd, name)
		return err
	}))
}

// parallelismForFile is for one file, to which a local file system makes one request at a time.
func parallelismForFile(fd int) int {
	if class := classify(fd); class == sharedStorage {
		return class.parallelism()
	}
	return 1
}

var errNotRegular = errors.New("it is a directory, device, socket or pipe")

// openRegularAt looks first, as opening a device may have effects.
func openRegularAt(dir int, name string, flags int) (fd int, item storage.Info, err error) {
	if seen, err := lookAt(dir, name); err == nil && seen.Kind != job.File {
		return -1, item, errNotRegular
	}
	if fd, err = openAt(dir, name, flags|forReading|unix.O_NOFOLLOW, 0o666); err != nil {
		return -1, item, err
	}
	if item, err = statOpen(fd); err != nil || item.Kind != job.File {
		closeQuietly(fd)
		return -1, item, cmp.Or(err, errNotRegular)
	}
	return fd, item, nil
}

// Download opens a file, which the caller closes.
func (e *Export) Download(_ context.Context, path string) (d *storage.Download, err error) {
	err = e.following(path, func(dir *directory, name string) error {
		fd, item, err := openRegularAt(dir.fd, name, unix.O_RDONLY)
		if err == nil {
			reader := new(sourceReaders).open(fd, &item, "server")
			d = &storage.Download{Reader: reader, Size: item.Size, Parallelism: parallelismForFile(fd)}
		}
		return err
	})
	return d, singleError(path, "read", err)
}

// Listing is a directory that is open for reading, for as long as its export is.
type Listing struct {
	export *Export
	path   string
	names  *os.File
}

// List opens a directory, which the caller closes.
func (e *Export) List(_ context.Context, path string) (l storage.Listing, err error) {
	err = e.following(orDot(path)+"/.", func(dir *directory, _ string) error {
		names, err := openListing(dir.fd)
		l = &Listing{e, path, names}
		return err
	})
	return l, singleError(path, "read the directory", err)
}

// Close releases the directory.
func (l *Listing) Close() { l.names.Close() }

// Each implements storage.Listing.
func (l *Listing) Each(visit func(*storage.Info) error) error {
	fd := int(l.names.Fd())
	id, err := identify(fd)
	if err != nil {
		return singleError(l.path, "read the directory", err)
	}
	dir := l.export.directory(fd, id, l.path)
	for name, err := range namesOf(l.names) {
		if err != nil {
			return singleError(l.path, "read the directory", err)
		}
		item, err := l.describe(dir, name)
		if isErrno(err, unix.ENOENT) || err == nil && item.Kind == job.Special {
			continue
		}
		if err != nil {
			return singleError(l.path, "read the directory", err)
		}
		item.Path = name
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}

func (l *Listing) describe(dir *directory, name string) (*storage.Info, error) {
	item, err := lookAtUnstaged(dir, name)
	if err != nil || item.Kind != job.Symlink {
		return item, err
	}
	target, err := l.export.stat(dir.fd, name)
	if err == nil && (target.Kind != job.Dir || !slices.Contains(lineage(0, dir.fd), placeHash(0, target.ID, ""))) {
		target.Target = item.Target // The listing says that it is a link, so that a client does not delete through it.
		return target, nil
	}
	return item, nil
}

// MakeDir makes one directory, durably.
func (e *Export) MakeDir(_ context.Context, path string) error {
	return singleError(path, "make the directory", e.naming(path, func(dir *directory, name string) error {
		if err := makeDir(dir.fd, name, 0o777); err != nil {
			return err
		}
		return syncEntry(dir.fd, name)
	}))
}

// RemoveFile removes a name that is no directory, and what a cut upload to it has left.
func (e *Export) RemoveFile(_ context.Context, path string) error {
	return singleError(path, "delete it", e.changing(path, func(dir *directory, name string) error {
		err := unlinkAt(dir.fd, name, 0)
		if err == nil || isErrno(err, unix.ENOENT) {
			removeUpload(dir, name)
		}
		if err != nil {
			return err
		}
		return syncEntry(dir.fd, name)
	}))
}

// RemoveDir removes a directory that is empty but for abandoned staged files.
func (e *Export) RemoveDir(_ context.Context, path string) error {
	return singleError(path, "remove the directory", e.changing(path, func(dir *directory, name string) error {
		err := unlinkAt(dir.fd, name, unix.AT_REMOVEDIR)
		if isErrno(err, unix.ENOTEMPTY, unix.EEXIST) {
			sweepIfOnlyStaged(dir.fd, name)
			err = unlinkAt(dir.fd, name, unix.AT_REMOVEDIR)
		}
		if err != nil {
			return err
		}
		return syncEntry(dir.fd, name)
	}))
}

// sweepIfOnlyStaged empties a directory that holds only abandoned staged files, as far as the first
// batch of its names shows. It has no errors of its own, since the directory then simply stays.
func sweepIfOnlyStaged(parent int, name string) {
	fd, err := openAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	listing := os.NewFile(uintptr(fd), name)
	defer listing.Close()
	id, _ := identify(fd)
	names, _ := listing.Readdirnames(namesPerRead)
	if slices.ContainsFunc(names, func(name string) bool { return !isAbandoned(&directory{fd: fd, id: id}, name) }) {
		return
	}
	for _, name := range names {
		_ = unlinkAt(fd, name, 0)
	}
}

// Rename moves a name, durably, over a file that has the new one.
func (e *Export) Rename(_ context.Context, from, to string) error {
	return singleError(from, "rename it", e.changing(from, func(fromDir *directory, fromName string) error {
		return e.changing(to, func(toDir *directory, toName string) error {
			if err := ignoringEINTR(func() error { return unix.Renameat(fromDir.fd, fromName, toDir.fd, toName) }); err != nil {
				return err
			}
			removeUpload(fromDir, fromName)
			removeUpload(toDir, toName)
			if err := syncEntry(toDir.fd, toName); err != nil || fromDir.id == toDir.id {
				return err
			}
			return syncEntry(fromDir.fd, fromName)
		})
	}))
}

// Chmod returns the mode that it has set. A file gets setuid and setgid bits only if
// privileged, and a directory keeps its setgid bit, on which project quotas depend.
func (e *Export) Chmod(_ context.Context, path string, mode uint32, privileged bool) (set uint32, err error) {
	err = e.following(path, func(dir *directory, name string) error {
		have, err := lookAt(dir.fd, name)
		if err != nil {
			return err
		}
		if have.Kind == job.Dir {
			mode |= have.Mode & unix.S_ISGID
		} else if !privileged {
			mode &^= setIDBits
		}
		return chmodAt(dir.fd, name, mode)
	})
	return mode, singleError(path, "set its mode", err)
}

// SetModTime sets the time of what a path leads to.
func (e *Export) SetModTime(_ context.Context, path string, t job.Time) error {
	return singleError(path, "set its time", e.following(path, func(dir *directory, name string) error { return setModTime(dir.fd, name, t) }))
}
