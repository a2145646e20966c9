package posix

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file implements storage.Files, apart from uploads.

// filesError describes the failure of a call of storage.Files. The result is Fatal if the storage is full.
func filesError(path, doing string, err error) error {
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

// withTarget follows all the symlinks in a path, and calls use with the name that it leads to and the directory of that.
func (e *Export) withTarget(path string, use func(dir *directory, name string) error) error {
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

// withName calls use with a path's last name, which it does not follow, and the directory that holds it.
func (e *Export) withName(path string, use func(dir *directory, name string) error) error {
	if err := e.checkOperand(path); err != nil {
		return err
	}
	parent, name := splitOperand(path)
	if name == "." {
		return &job.Error{Code: job.ErrRefused, Path: path, Cause: "the top of an export exists and stays where it is", Remedy: "name something in it"}
	}
	return e.withTarget(parent+"/.", func(dir *directory, _ string) error {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		info, _ := lookAt(dir.fd, name) // The call of use meets any error itself.
		if dir.hides(name, info) {
			return unix.ENOENT
		}
		return use(dir, name)
	})
}

// withChangeableName is withName for a name that is to be removed, renamed or replaced. It refuses one that leads to a secret.
func (e *Export) withChangeableName(path string, use func(dir *directory, name string) error) error {
	return e.withName(path, func(dir *directory, name string) error {
		if err := dir.checkChange(name); err != nil {
			return err
		}
		return use(dir, name)
	})
}

// Describe implements storage.Files.
func (e *Export) Describe(_ context.Context, path string) (info *storage.Info, err error) {
	err = e.withTarget(path, func(dir *directory, name string) (err error) {
		info, err = lookAt(dir.fd, name)
		return err
	})
	return info, filesError(path, "look it up", err)
}

// Exists implements storage.Files.
func (e *Export) Exists(_ context.Context, path string) error {
	return filesError(path, "look it up", e.withName(path, func(dir *directory, name string) error {
		_, err := lookAt(dir.fd, name)
		return err
	}))
}

// requestsFor returns the requests that suit a single file. Memory serves only one at a time.
func requestsFor(class storageClass, caps storage.Caps) storage.Requests {
	if class == memoryStorage {
		return storage.Requests{InFlight: 1}
	}
	return storage.Requests{InFlight: caps.IO, Bytes: caps.Request}
}

// History is what downloads and uploads have found out about their storage, such as whether
// direct I/O pays. The zero value is ready, and it is safe for concurrent use.
type History struct {
	readers sourceReaders
	// writes maps a device to the modeChooser for its uploads.
	writes sync.Map
}

// ShareHistory makes the export's transfers use and add to a history that outlives it. Without one, each file starts anew.
func (e *Export) ShareHistory(h *History) { e.sharedHistory = h }

func (e *Export) history() *History {
	if e.sharedHistory == nil {
		return new(History)
	}
	return e.sharedHistory
}

var errNotRegular = errors.New("it is a directory, device, socket or pipe")

// openRegularAt checks the kind before it opens a file, since opening a device may have effects.
func openRegularAt(dir int, name string, flags int) (fd int, info storage.Info, err error) {
	if seen, err := lookAt(dir, name); err == nil && seen.Kind != job.File {
		return -1, info, errNotRegular
	}
	fd, err = openAt(dir, name, flags|forReading|unix.O_NOFOLLOW, 0o666)
	if err != nil {
		return -1, info, err
	}
	info, err = statOpen(fd)
	if err != nil || info.Kind != job.File {
		closeQuietly(fd)
		return -1, info, cmp.Or(err, errNotRegular)
	}
	return fd, info, nil
}

// Download implements storage.Files.
func (e *Export) Download(ctx context.Context, path string) (d *storage.Download, err error) {
	err = e.withTarget(path, func(dir *directory, name string) error {
		fd, info, err := openRegularAt(dir.fd, name, unix.O_RDONLY)
		if err == nil {
			reader := e.history().readers.open(ctx, fd, &info, "server")
			d = &storage.Download{Reader: reader, Size: info.Size, Requests: requestsFor(capsOf(fd))}
		}
		return err
	})
	return d, filesError(path, "read", err)
}

// fileListing is a storage.Listing. It must be closed before its export.
type fileListing struct {
	export *Export
	// dir has the listing's descriptor, and the path that the client has named.
	dir *directory
	*listing
}

// List implements storage.Files.
func (e *Export) List(_ context.Context, path string) (l storage.Listing, err error) {
	err = e.withTarget(orDot(path)+"/.", func(dir *directory, _ string) error {
		opened, err := openListing(dir.fd, ".")
		if err == nil {
			l = &fileListing{e, e.directory(opened.fd, dir.id, path), opened}
		}
		return err
	})
	return l, filesError(path, "read the directory", err)
}

func (l *fileListing) Each(visit func(*storage.Info) error) error {
	for name := range l.names {
		info, err := l.describe(name)
		if isErrno(err, unix.ENOENT) || err == nil && info.Kind == job.Special {
			continue
		}
		if err != nil {
			return filesError(l.dir.path, "read the directory", err)
		}
		info.Path = name
		if err := visit(info); err != nil {
			return err
		}
	}
	return filesError(l.dir.path, "read the directory", l.err)
}

// describe follows a symlink, unless it leads nowhere, out of the export or to a directory above itself.
func (l *fileListing) describe(name string) (*storage.Info, error) {
	info, err := lookAtUnstaged(l.dir, name)
	if err != nil || info.Kind != job.Symlink {
		return info, err
	}
	target, err := l.export.stat(l.fd, name)
	if err == nil && (target.Kind != job.Dir || !slices.Contains(lineage(0, l.fd), placeHash(0, target.ID, ""))) {
		target.Target = info.Target // The listing says that it is a link, so that a client does not delete through it.
		return target, nil
	}
	return info, nil
}

// MakeDir implements storage.Files.
func (e *Export) MakeDir(_ context.Context, path string) error {
	return filesError(path, "make the directory", e.withName(path, func(dir *directory, name string) error {
		if err := makeDir(dir.fd, name, 0o777); err != nil {
			return err
		}
		return syncEntry(dir.fd, name)
	}))
}

// RemoveFile implements storage.Files.
func (e *Export) RemoveFile(_ context.Context, path string) error {
	return filesError(path, "delete it", e.withChangeableName(path, func(dir *directory, name string) error {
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

// RemoveDir implements storage.Files.
func (e *Export) RemoveDir(_ context.Context, path string) error {
	return filesError(path, "remove the directory", e.withChangeableName(path, func(dir *directory, name string) error {
		if err := removeDirWith(dir.fd, name, areAbandoned); err != nil {
			return err
		}
		return syncEntry(dir.fd, name)
	}))
}

// areAbandoned reports whether isAbandoned holds for all of some names in a directory.
func areAbandoned(dir int, names []string) bool {
	id, _ := identify(dir) // Without it no name counts as haul's.
	return !slices.ContainsFunc(names, func(name string) bool { return !isAbandoned(&directory{fd: dir, id: id}, name) })
}

// Rename implements storage.Files.
func (e *Export) Rename(_ context.Context, from, to string) error {
	return filesError(from, "rename it", e.withChangeableName(from, func(fromDir *directory, fromName string) error {
		return e.withChangeableName(to, func(toDir *directory, toName string) error {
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

// Chmod implements storage.Files. A directory keeps its setgid bit, on which project quotas depend.
func (e *Export) Chmod(_ context.Context, path string, mode uint32, privileged bool) (set uint32, err error) {
	err = e.withTarget(path, func(dir *directory, name string) error {
		info, err := lookAt(dir.fd, name)
		if err != nil {
			return err
		}
		if info.Kind == job.Dir {
			mode |= info.Mode & unix.S_ISGID
		} else if !privileged {
			mode &^= setIDBits
		}
		return chmodAt(dir.fd, name, mode)
	})
	return mode, filesError(path, "set its mode", err)
}

// SetModTime implements storage.Files.
func (e *Export) SetModTime(_ context.Context, path string, t job.Time) error {
	return filesError(path, "set its time", e.withTarget(path, func(dir *directory, name string) error { return setModTime(dir.fd, name, t) }))
}
