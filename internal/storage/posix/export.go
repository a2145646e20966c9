// Package posix is the storage back end for file systems. It can confine its users to one
// directory, and hide a server's own files there.
//
// Everything below an operand is reached one name at a time from an open
// directory. No path is too long for that, and no symlink is followed unasked.
package posix

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// maxSymlinks is how many links one path may pass, as in Linux.
const maxSymlinks = 40

var errEscapes = errors.New("it leads out of the served directory")

// Export is the POSIX storage.Backend: the directory in which operands are resolved.
type Export struct {
	fd int
	// confined says that operands may not leave the directory. The fields below are set only then.
	confined bool
	id       storage.FileID
	// paths are the directory's absolute names, by which symlinks with absolute targets are resolved.
	paths   []string
	secrets *Secrets
	// stagingKey is set by StageApart.
	stagingKey []byte
	// sharedHistory is set by ShareHistory.
	sharedHistory *History
	// follows is set by RestrictLinks.
	follows func(path string) bool
}

// StageApart makes the export's jobs resume only what was staged under the same secret key, so that they learn
// nothing of what others have staged. An empty key stands for all jobs that have none. It comes before the first job.
func (e *Export) StageApart(key []byte) { e.stagingKey = key }

// Local returns the whole file system. Relative operands begin in the working directory.
func Local() *Export { return &Export{fd: unix.AT_FDCWD} }

// OpenExport confines operands, and the symlinks that they pass, to dir.
func OpenExport(dir string) (*Export, error) { return Local().openConfined(dir) }

// openConfined returns an export that is confined to one of this one's directories.
func (e *Export) openConfined(dir string) (*Export, error) {
	fd, err := e.open(e.fd, dir, searchOnly)
	if err != nil {
		return nil, err
	}
	id, err := identify(fd)
	if err != nil {
		closeQuietly(fd)
		return nil, err
	}
	return e.below(fd, id, dir), nil
}

// OpenWithin is OpenExport for the directory within, which lies inside dir, or for dir itself if within is empty.
// With create, it makes a missing within. The secrets, which may be nil, do not exist in the export.
func OpenWithin(ctx context.Context, dir, within string, create bool, secrets *Secrets) (*Export, error) {
	outer, err := OpenExport(dir)
	if err != nil {
		return nil, err
	}
	secrets.expire()
	outer.secrets = secrets
	if within == "" {
		return outer, nil
	}
	defer outer.Close()
	return outer.Confine(ctx, within, create)
}

// Confine returns an export for a directory of this one, which the caller closes. With create, it makes one that is missing.
func (e *Export) Confine(ctx context.Context, within string, create bool) (*Export, error) {
	inner, err := e.openConfined(within)
	if !create || !isErrno(err, unix.ENOENT) {
		return inner, err
	}
	maker := e.NewDest(&job.Spec{Dest: within + "/"}, false)
	defer maker.Close()
	if err := maker.Begin(ctx, nil, func(string, string) {}); err != nil {
		return nil, err
	}
	if err := maker.Sync(ctx); err != nil {
		return nil, err
	}
	return e.openConfined(within)
}

// ExplainExport describes a failure to open an export, under the name by which clients know it.
func ExplainExport(name string, err error) *job.Error {
	e := *explain("server", name, "open the export", err)
	e.Path = name
	if isErrno(err, unix.ENOENT) {
		e.Code = job.ErrNoSource
	}
	return &e
}

// absoluteNames returns the absolute names of a directory that is an operand.
func (e *Export) absoluteNames(dir string) (paths []string) {
	for _, top := range e.paths {
		paths = append(paths, filepath.Join(top, dir))
	}
	if strings.HasPrefix(dir+"/", "../") && !e.confined {
		if physical, err := unix.Getwd(); err == nil { // $PWD may pass a symlink, and then has other parents.
			dir = filepath.Join(physical, dir)
		}
	}
	if absolute, err := filepath.Abs(dir); err == nil && !e.confined {
		paths = append(paths, absolute)
		if physical, err := filepath.EvalSymlinks(absolute); err == nil {
			paths = append(paths, physical)
		}
	}
	return paths
}

// Close releases an export that OpenExport returned.
func (e *Export) Close() { closeQuietly(e.fd) }

// OpenDest implements storage.Backend.
func (e *Export) OpenDest(_ context.Context, spec *job.Spec, privileged bool) (storage.WriteFS, error) {
	return e.NewDest(spec, privileged), nil
}

// Optional implements storage.Backend.
func (e *Export) Optional() storage.BackendOptional {
	return storage.BackendOptional{Trees: e, Files: e, Measurer: e, Renamer: renamer{e}}
}

// below returns an export that is confined to one of this one's directories. It does not own fd.
func (e *Export) below(fd int, id storage.FileID, operand string) *Export {
	return &Export{fd: fd, confined: true, id: id, paths: e.absoluteNames(operand), secrets: e.secrets}
}

// directory describes a directory of the export that is open. It does not own fd.
func (e *Export) directory(fd int, id storage.FileID, path string) *directory {
	return &directory{fd: fd, id: id, path: path, secrets: e.secrets}
}

// checkOperand refuses a malformed path, and on a server also one that could lead out of the export.
func (e *Export) checkOperand(path string) error {
	if strings.IndexByte(path, 0) >= 0 || len(path) > job.MaxPath {
		return &job.Error{Code: job.ErrUsage, Cause: "a path holds a NUL byte or is over 64 KiB long", Remedy: "correct the operand"}
	}
	if e.confined && (strings.HasPrefix(path, "/") || slices.Contains(strings.Split(path, "/"), "..")) {
		return &job.Error{
			Code:   job.ErrRefused,
			Path:   path,
			Cause:  `a path on a server may not be absolute or contain ".."`,
			Remedy: "name it from the top of the served directory",
		}
	}
	return nil
}

// open opens path from the directory at, following symlinks.
func (e *Export) open(at int, path string, flags int) (fd int, err error) {
	if !e.confined {
		return openAt(at, path, flags, 0)
	}
	err = e.resolve(at, path, func(dir *directory, name string) (err error) {
		fd, err = openAt(dir.fd, name, flags|unix.O_NOFOLLOW, 0)
		return err
	})
	return fd, err
}

// stat describes what a path leads to, following symlinks as open does.
func (e *Export) stat(at int, path string) (info *storage.Info, err error) {
	if !e.confined {
		return statAt(at, path, 0)
	}
	err = e.resolve(at, path, func(dir *directory, name string) (err error) {
		info, err = statAt(dir.fd, name, unix.AT_SYMLINK_NOFOLLOW)
		return err
	})
	return info, err
}

// resolve follows path by hand, inside the export, and calls use with the last
// name, which is no symlink, and its directory. Unlike os.Root it needs no
// permission to list the directories on the way. A path that passes a secret does not exist.
func (e *Export) resolve(at int, path string, use func(dir *directory, name string) error) error {
	dir, err := e.enter(at, ".")
	if err != nil {
		return err
	}
	defer func() { closeQuietly(dir.fd) }()
	move := func(from int, name string) error {
		next, err := e.enter(from, name)
		if err == nil {
			closeQuietly(dir.fd)
			dir = next
		}
		return err
	}
	// own has the names of the path itself, of which so many have been passed. The others come from symlinks.
	own, passed := strings.Split(path, "/"), 0
	for names, links := own, 0; len(names) > 0; {
		name, isOwn := names[0], len(names) == len(own)-passed
		names = names[1:]
		if isOwn {
			passed++
		}
		if name == "" || name == "." {
			continue
		}
		target, err := e.step(dir, name)
		if target != "" && isOwn && at == e.fd {
			err = e.checkFollows(strings.Join(own[:passed], "/"))
		}
		switch {
		case err != nil:
			return err
		case target == "" && len(names) == 0 && name != "..":
			return use(dir, name)
		case target == "":
			if err := move(dir.fd, name); err != nil {
				return err
			}
			continue
		case links == maxSymlinks:
			return unix.ELOOP
		case strings.HasPrefix(target, "/"):
			target, err = e.relative(target)
			if err != nil {
				return err
			}
			if err := move(e.fd, "."); err != nil {
				return err
			}
		}
		links++
		names = append(strings.Split(target, "/"), names...)
	}
	return use(dir, ".")
}

// step checks that a path may pass a name, and returns its target if it is a symlink.
func (e *Export) step(dir *directory, name string) (target string, err error) {
	if name == ".." {
		if dir.id == e.id {
			return "", errEscapes
		}
		return "", nil
	}
	info, err := lookAt(dir.fd, name)
	switch {
	case err != nil && !isErrno(err, unix.ENOENT):
		return "", err
	case dir.hides(name, info):
		return "", unix.ENOENT
	case info == nil: // The caller may be about to create it.
		return "", nil
	}
	return info.Target, nil
}

// enter opens a directory, which the caller closes. A symlink is an error.
func (e *Export) enter(from int, name string) (*directory, error) {
	fd, err := openAt(from, name, searchOnly|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	id, err := identify(fd)
	if err != nil {
		closeQuietly(fd)
		return nil, err
	}
	return e.directory(fd, id, ""), nil
}

// relative turns an absolute path into one from the top of the export, or fails with errEscapes.
func (e *Export) relative(absolute string) (string, error) {
	for _, top := range e.paths {
		if rest, ok := pathBelow(top, absolute); ok {
			return strings.TrimSuffix(rest, "/"), nil
		}
	}
	return "", errEscapes
}

// splitOperand returns an operand's directory and last name, without resolving either.
func splitOperand(path string) (dir, name string) {
	dir, name = filepath.Split(strings.TrimRight(path, "/"))
	return orDot(dir), orDot(name)
}

func orDot(path string) string {
	if path == "" {
		return "."
	}
	return path
}
