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

// Trees opens directories of an export for the sets in them. It is safe for concurrent use.
type Trees struct {
	export *Export
	// dirs are keyed by a tree's top, a NUL and a path in it.
	dirs     dirCache
	accounts accounts
	readers  sourceReaders
	// follow lets symlinks lead out of a tree, though not out of the export.
	follow bool
	offlineGuard
}

// Tree is a fileset.Tree: one directory, in which the symlinks that stay inside are followed.
type Tree struct {
	*Trees
	// top is the directory as an operand, or empty for all that the export reaches.
	top string
}

// OpenTree implements storage.Trees.
func (e *Export) OpenTree(_ context.Context, options storage.TreeOptions) storage.SetTree {
	t := &Trees{export: e, follow: options.Follow}
	t.rules = options.Offline
	t.dirs.export = e
	t.dirs.open = func(key string) (fd int, err error) {
		top, inside, _ := strings.Cut(key, "\x00")
		if inside == "." {
			return e.open(e.fd, orDot(top), searchOnly)
		}
		return Tree{t, top}.openSlowly(inside, searchOnly)
	}
	return t.In("")
}

// Close releases the directories. Their files may stay open.
func (t *Trees) Close() { t.dirs.close() }

// In returns the tree below top, which need not exist.
func (t *Trees) In(top string) storage.SetTree { return Tree{t, top} }

// Top implements storage.TreePaths.
func (t Tree) Top() string { return t.top }

// CheckOperand refuses a path that no client may name.
func (t *Trees) CheckOperand(path string) error { return t.export.checkOperand(path) }

// Operand is a path in the tree as the user would name it.
func (t Tree) Operand(inside string) string {
	if path.IsAbs(inside) {
		return inside
	}
	return path.Join(t.top, inside)
}

// Within returns the path in the tree of a clean operand, if it lies there.
func (t Tree) Within(operand string) (inside string, ok bool) {
	if inside, err := filepath.Rel(t.top, operand); err == nil && job.ValidPath(inside) {
		return inside, true
	}
	top := Export{paths: t.export.namesOf(t.top)}
	for _, dir := range t.export.namesOf(path.Dir(operand)) {
		if inside, err := top.relative(path.Join(dir, path.Base(operand))); err == nil && inside != "" {
			return inside, true
		}
	}
	return "", false
}

// confinement is an export of the tree alone, given its open top.
func (t Tree) confinement(top *directory) *Export {
	if t.top == "" {
		return t.export
	}
	return t.export.below(top.fd, top.id, t.top)
}

func (t Tree) key(dir string) string { return t.top + "\x00" + dir }

func (t Tree) in(dir string, use func(*directory) error) error { return t.dirs.with(t.key(dir), use) }

// resolving calls use with the export that a path's symlinks must stay in, an open directory, and the path from there.
func (t Tree) resolving(inside string, use func(e *Export, dir int, rest string) error) error {
	return t.in(".", func(top *directory) error {
		e := t.export
		if !t.follow {
			e = t.confinement(top)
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

// openSlowly opens what a path leads to.
func (t Tree) openSlowly(inside string, flags int) (fd int, err error) {
	err = t.resolving(inside, func(e *Export, dir int, rest string) (err error) {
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

// Stat describes what a path leads to, with the metadata that a job preserves.
func (t Tree) Stat(inside string, preserve job.Preserve) (item *storage.Info, err error) {
	if item, err = t.Lstat(inside); err == nil && item.Kind == job.Symlink {
		err = t.resolving(inside, func(e *Export, dir int, rest string) (err error) {
			item, err = e.stat(dir, rest)
			return err
		})
	} else if err == nil {
		item.Linked = item.Kind == job.File && item.Links > 1
	}
	if err == nil {
		item.Path = inside
		err = t.accounts.addExtra(item, preserve, func() (int, error) { return t.openSlowly(inside, forReading) })
	}
	return item, treeError(err)
}

// Lstat describes a name without following it.
func (t Tree) Lstat(inside string) (item *storage.Info, err error) {
	err = t.in(path.Dir(inside), func(dir *directory) (err error) {
		item, err = dir.look(path.Base(inside))
		return err
	})
	return item, treeError(err)
}

// openRegular looks first, as opening a device may have effects.
func (t Tree) openRegular(inside string) (fd int, item *storage.Info, err error) {
	if item, err = t.Stat(inside, job.Preserve{}); err != nil {
		return -1, nil, err
	} else if item.Kind != job.File {
		return -1, nil, fileset.ErrNotFile
	}
	if t.spares(inside, item) {
		return -1, item, fileset.ErrOffline
	}
	err = t.in(path.Dir(inside), func(dir *directory) (err error) {
		if dir.checkUse(path.Base(inside)) != nil { // The path may have led elsewhere a moment ago.
			return unix.ENOENT
		}
		fd, err = openAt(dir.fd, path.Base(inside), forReading|unix.O_NOFOLLOW, 0)
		return err
	})
	if isErrno(err, unix.ELOOP) {
		fd, err = t.openSlowly(inside, forReading)
	}
	return fd, item, treeError(err)
}

// Open opens a regular file.
func (t Tree) Open(inside string) (fileset.File, error) {
	fd, item, err := t.openRegular(inside)
	if errors.Is(err, fileset.ErrOffline) {
		return t.standIn(item), nil
	}
	if err != nil {
		return nil, err
	}
	return &openFile{fd, item}, nil
}

// Read opens the version of a file that Stat found.
func (t Tree) Read(item *storage.Info) (storage.Reader, error) {
	fd, _, err := t.openRegular(item.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, storage.ErrChanged
	} else if err != nil {
		return nil, sourceError(item.Path, "read", err)
	}
	return t.readers.open(fd, item, "source"), nil
}

// List leaves out staged files and secrets.
func (t Tree) List(inside string, each func(name string, isDir bool) error) error {
	return t.ListSome(inside, func(string) bool { return true }, each)
}

// ListSome implements storage.TreeReader.
func (t Tree) ListSome(inside string, wanted func(name string) bool, each func(name string, isDir bool) error) error {
	dir, err := t.dirs.get(t.key(inside))
	if err != nil {
		return treeError(err)
	}
	listing, err := openListing(dir.fd)
	t.dirs.put(dir)
	if err != nil {
		return treeError(err)
	}
	defer listing.Close()
	for name, err := range namesOf(listing) {
		if err != nil {
			return err
		}
		if staging.IsName(dir.id, name) || !wanted(name) {
			continue
		}
		item, err := t.Lstat(path.Join(inside, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil && item.Kind != job.Special {
			err = each(name, item.Kind == job.Dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Parallelism is how many reads the tree's storage likes to have in flight.
func (t Tree) Parallelism() int {
	class := localStorage
	_ = t.in(".", func(top *directory) error { class = classify(top.fd); return nil }) // its first use reports that
	return class.parallelism()
}

// OriginMark lets a receiver on this host see that its destination is this directory.
func (t Tree) OriginMark(jobID uint64, dir *storage.Info) uint64 { return placeHash(jobID, dir.ID, "") }

// Explain words a failure to use a path in the tree.
func (t Tree) Explain(inside, doing string, err error) *job.Error {
	if errors.Is(err, fileset.ErrOutside) {
		err = errEscapes
	}
	e := sourceError(t.Operand(inside), doing, err)
	if errors.Is(err, fs.ErrNotExist) {
		e.Code, e.Cause, e.Remedy = job.ErrNoSource, fmt.Sprint("the source does not exist: ", unix.ENOENT), "check the path"
	}
	return e
}

type openFile struct {
	fd   int
	item *storage.Info
}

func (f *openFile) Size() int64     { return f.item.Size }
func (f *openFile) Version() uint64 { return f.item.Version() }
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

// Offline is as for an Item.
func (f *openFile) Offline() bool { return f.item.Offline }
