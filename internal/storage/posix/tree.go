package posix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// treeCache is what the trees of one OpenTree share. It is safe for concurrent use.
type treeCache struct {
	// ctx is that of OpenTree.
	ctx     context.Context
	writers hostWriters
	export  *Export
	// The keys of dirs are a tree's top, a NUL and a path in that tree.
	dirs     dirCache
	accounts accounts
	readers  sourceReaders
	// follow lets symlinks lead out of a tree, though not out of the export.
	follow bool
	offlineGuard
}

// setTree is the storage.SetTree of one directory. It follows the symlinks that stay inside.
type setTree struct {
	*treeCache
	// top is the directory as an operand, or empty for all that the export reaches.
	top string
}

// OpenTree implements storage.Trees.
func (e *Export) OpenTree(ctx context.Context, options storage.TreeOptions) storage.SetTree {
	t := &treeCache{ctx: ctx, export: e, follow: options.Follow}
	t.rules = options.Offline
	t.dirs.export = e
	t.dirs.open = func(key string) (fd int, err error) {
		top, inside, _ := strings.Cut(key, "\x00")
		if inside == "." {
			return e.open(e.fd, orDot(top), searchOnly)
		}
		return setTree{t, top}.openResolved(inside, searchOnly)
	}
	return t.In("")
}

// Close releases the directories of all the trees. Their files may stay open.
func (t *treeCache) Close() { t.dirs.close() }

func (t *treeCache) In(top string) storage.SetTree { return setTree{t, top} }

func (t setTree) Top() string { return t.top }

func (t *treeCache) CheckOperand(path string) error { return t.export.checkOperand(path) }

func (t setTree) Operand(inside string) string {
	if path.IsAbs(inside) {
		return inside
	}
	return path.Join(t.top, inside)
}

func (t setTree) Within(operand string) (inside string, ok bool) {
	if inside, err := filepath.Rel(t.top, operand); err == nil && job.ValidPath(inside) {
		return inside, true
	}
	top := Export{paths: t.export.absoluteNames(t.top)}
	for _, dir := range t.export.absoluteNames(path.Dir(operand)) {
		if inside, err := top.relative(path.Join(dir, path.Base(operand))); err == nil && inside != "" {
			return inside, true
		}
	}
	return "", false
}

// confinedExport returns an export that is confined to the tree, given its open top.
func (t setTree) confinedExport(top *directory) *Export {
	if t.top == "" {
		return t.export
	}
	return t.export.below(top.fd, top.id, t.top)
}

func (t setTree) key(dir string) string { return t.top + "\x00" + dir }

func (t setTree) in(dir string, use func(*directory) error) error {
	return t.dirs.with(t.key(dir), use)
}

// withResolver calls use with the export that a path's symlinks must stay in, an open directory, and the path from there.
func (t setTree) withResolver(inside string, use func(e *Export, dir int, rest string) error) error {
	return t.in(".", func(top *directory) error {
		e := t.export
		if !t.follow {
			e = t.confinedExport(top)
		}
		if farAncestor(inside) == "" && len(inside) < unix.PathMax {
			return use(e, top.fd, inside)
		}
		// The kernel may refuse a path as long as this, and a neighbour's directory may be open already.
		parent, name := path.Split(inside)
		if len(parent) > 1 {
			parent = parent[:len(parent)-1]
		}
		return t.dirs.withAncestor(t.key(orDot(parent)), func(dir *directory) error { return use(e, dir.fd, orDot(name)) })
	})
}

// openResolved opens what a path leads to. It resolves the whole path, and so is slower than an open in a cached directory.
func (t setTree) openResolved(inside string, flags int) (fd int, err error) {
	err = t.withResolver(inside, func(e *Export, dir int, rest string) (err error) {
		fd, err = e.open(dir, rest, flags)
		return err
	})
	return fd, err
}

// treeError gives an error the meaning that a fileset.Tree promises.
func treeError(err error) error {
	switch {
	case errors.Is(err, errEscapes):
		return fileset.ErrOutside
	case isErrno(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG):
		return fs.ErrNotExist
	}
	return err
}

func (t setTree) Stat(inside string, preserve job.Preserve) (info *storage.Info, err error) {
	info, err = t.Lstat(inside)
	if err == nil && info.Kind == job.Symlink {
		err = t.withResolver(inside, func(e *Export, dir int, rest string) (err error) {
			info, err = e.stat(dir, rest)
			return err
		})
	} else if err == nil {
		info.Linked = info.Kind == job.File && info.Links > 1
	}
	if err == nil {
		info.Path = inside
		err = t.accounts.addMetadata(info, preserve, func() (int, error) { return t.openResolved(inside, forReading) })
	}
	return info, treeError(err)
}

func (t setTree) Lstat(inside string) (info *storage.Info, err error) {
	err = t.in(path.Dir(inside), func(dir *directory) (err error) {
		info, err = dir.look(path.Base(inside))
		return err
	})
	return info, treeError(err)
}

// openRegular checks the kind before it opens a file, since opening a device may have effects.
func (t setTree) openRegular(inside string) (fd int, info *storage.Info, err error) {
	info, err = t.Stat(inside, job.Preserve{})
	if err != nil {
		return -1, nil, err
	} else if info.Kind != job.File {
		return -1, nil, fileset.ErrNotFile
	}
	if t.leavesUnread(inside, info) {
		return -1, info, fileset.ErrOffline
	}
	err = t.in(path.Dir(inside), func(dir *directory) (err error) {
		if dir.checkUse(path.Base(inside)) != nil { // The path may have led elsewhere a moment ago.
			return unix.ENOENT
		}
		fd, err = openAt(dir.fd, path.Base(inside), forReading|unix.O_NOFOLLOW, 0)
		return err
	})
	if isErrno(err, unix.ELOOP) {
		fd, err = t.openResolved(inside, forReading)
	}
	return fd, info, treeError(err)
}

func (t setTree) Open(inside string) (fileset.File, error) {
	fd, info, err := t.openRegular(inside)
	if errors.Is(err, fileset.ErrOffline) {
		return offlineFile{&t.offlineGuard, info}, nil
	}
	if err != nil {
		return nil, err
	}
	return &openFile{fd, info}, nil
}

func (t setTree) Read(info *storage.Info) (storage.Reader, error) {
	fd, _, err := t.openRegular(info.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, storage.ErrChanged
	} else if err != nil {
		return nil, sourceError(info.Path, "read", err)
	}
	return t.readers.open(t.ctx, fd, info, "source"), nil
}

// List leaves out staged files and secrets.
func (t setTree) List(inside string, each func(name string, isDir bool) error) error {
	return t.ListSome(inside, func(string) bool { return true }, each)
}

func (t setTree) ListSome(inside string, wanted func(name string) bool, each func(name string, isDir bool) error) error {
	dir, err := t.dirs.get(t.key(inside))
	if err != nil {
		return treeError(err)
	}
	listing, err := openListing(dir.fd, ".")
	t.dirs.put(dir)
	if err != nil {
		return treeError(err)
	}
	defer listing.Close()
	for name := range listing.names {
		if staging.IsName(dir.id, name) || !wanted(name) {
			continue
		}
		info, err := t.Lstat(path.Join(inside, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil && info.Kind != job.Special {
			err = each(name, info.Kind == job.Dir)
		}
		if err != nil {
			return err
		}
	}
	return listing.err
}

func (t setTree) Caps() storage.Caps {
	caps := localStorage.caps(0)
	_ = t.in(".", func(top *directory) error { _, caps = capsOf(top.fd); return nil }) // The first read reports any error.
	return caps
}

func (t setTree) OriginMark(jobID uint64, dir *storage.Info) uint64 {
	return placeHash(jobID, dir.ID, "")
}

func (t setTree) Explain(inside, doing string, err error) *job.Error {
	if errors.Is(err, fileset.ErrOutside) {
		err = errEscapes
	}
	e := sourceError(t.Operand(inside), doing, err)
	if errors.Is(err, fs.ErrNotExist) {
		e.Code, e.Cause, e.Remedy = job.ErrNoSource, fmt.Sprint("the source does not exist: ", unix.ENOENT), "check the path"
	}
	return e
}

// openFile is a fileset.File. Unlike a fileReader it does not check the version as it reads.
type openFile struct {
	fd   int
	info *storage.Info
}

func (f *openFile) Size() int64     { return f.info.Size }
func (f *openFile) Version() uint64 { return f.info.Version() }
func (f *openFile) Close() error    { return unix.Close(f.fd) }

func (f *openFile) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, unix.EINVAL
	}
	n := int(min(int64(len(p)), max(f.Size()-offset, 0)))
	if err := readFull(f.fd, p[:n], offset); err != nil || n < len(p) {
		return n, cmp.Or(err, io.EOF)
	}
	return n, nil
}

// Offline reports whether the contents seem to be on tape.
func (f *openFile) Offline() bool { return f.info.Offline }
