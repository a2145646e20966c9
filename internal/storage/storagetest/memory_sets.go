package storagetest

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
)

func (d *memoryDest) Withdraw(_ context.Context, path string) (file storage.Staged, err error) {
	err = d.at("Withdraw", path, func(full string) error {
		file = storage.Staged{Path: path, Name: d.newName(withdrawn, &job.Entry{Path: path}).String()}
		return d.m.rename(full, file.Name)
	})
	return file, err
}

func (d *memoryDest) Tree(context.Context) storage.Tree { return memoryTree{d} }

// memoryTree is a destination as the readers of set formats see it.
type memoryTree struct{ d *memoryDest }

func (memoryTree) Close() {}

// resolve returns the path below the top that has no symlinks and leads to the same place. The caller holds the lock.
func (t memoryTree) resolve(given string) (string, error) {
	const maxSymlinks = 40
	if path.IsAbs(given) {
		return "", fileset.ErrOutside
	}
	resolved, followed := ".", 0
	for names := strings.Split(given, "/"); len(names) > 0; {
		next := path.Join(resolved, names[0])
		names = names[1:]
		n := t.d.m.find(job.Join(t.d.top, next))
		switch {
		case next == "..":
			return "", fileset.ErrOutside
		case n == nil || n.kind != job.Symlink:
			resolved = next
		case path.IsAbs(n.target) || followed == maxSymlinks:
			return "", fileset.ErrOutside
		default:
			names = append(strings.Split(n.target, "/"), names...)
			followed++
		}
	}
	return resolved, nil
}

// at is Memory.do for the node that a path leads to. It follows a symlink in the last name only with follow.
func (t memoryTree) at(name, path string, follow bool, operation func(*node) error) error {
	return t.d.m.do(name, path, func() error {
		dir, last := job.Split(path)
		if follow {
			dir, last = path, "."
		}
		dir, err := t.resolve(dir)
		if err != nil {
			return err
		}
		n := t.d.m.find(job.Join(t.d.top, job.Join(dir, last)))
		if n == nil {
			return fs.ErrNotExist
		}
		return operation(n)
	})
}

func (t memoryTree) Locate(given string) (string, error) {
	t.d.m.mu.Lock()
	defer t.d.m.mu.Unlock()
	dir, name := path.Split(given)
	dir, err := t.resolve(dir)
	return path.Join(dir, name), err
}

func (t memoryTree) Lstat(path string) (info *storage.Info, err error) {
	err = t.at("Lstat", path, false, func(n *node) error {
		info = n.describe(path)
		return nil
	})
	return info, err
}

func (t memoryTree) Open(path string) (file fileset.File, err error) {
	err = t.at("Open", path, true, func(n *node) error {
		if n.kind != job.File {
			return fileset.ErrNotFile
		}
		file = treeFile{bytes.Clone(n.data), n.describe(path).Version()}
		return nil
	})
	return file, err
}

func (t memoryTree) List(dir string, each func(name string, isDir bool) error) error {
	isDir := make(map[string]bool)
	err := t.at("List", dir, true, func(n *node) error {
		for name, id := range n.names {
			if !isHidden(name) {
				isDir[name] = t.d.m.nodes[id].kind == job.Dir
			}
		}
		return nil
	})
	for name := range isDir {
		if err := each(name, isDir[name]); err != nil {
			return err
		}
	}
	return err
}

// treeFile is a copy of one version of a file.
type treeFile struct {
	fileset.Bytes
	version uint64
}

func (f treeFile) Version() uint64 { return f.version }
func (treeFile) Close() error      { return nil }

func (d *memoryDest) NewLockName(_ context.Context, _ string, kind storage.LockKind) (string, error) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	if kind == storage.LockTicket {
		return d.newName(lockTicket, &job.Entry{}).String(), nil
	}
	return d.newName(lockHeld, &job.Entry{}).String(), nil
}

func (d *memoryDest) MakeLock(_ context.Context, dir, name string) (existed bool, err error) {
	err = d.at("MakeLock", dir, func(full string) error {
		existed = d.m.find(job.Join(full, name)) != nil
		if existed {
			return nil
		}
		return d.m.link(job.Join(full, name), d.m.newNode(job.Dir))
	})
	return existed, err
}

// RemoveLock leaves the directory's time as it is, since the job may have finished the directory.
func (d *memoryDest) RemoveLock(_ context.Context, dir, name string) {
	d.sweep("RemoveLock", dir, func() {
		if n := d.m.find(job.Join(d.top, dir)); n != nil {
			modTime := n.modTime
			must(d.m.unlink(job.Join(d.top, job.Join(dir, name))))
			n.modTime = modTime
		}
	})
}

func (d *memoryDest) Locks(_ context.Context, dir string) (locks []storage.Lock, err error) {
	kinds := map[hiddenKind]storage.LockKind{lockHeld: storage.LockHeld, lockTicket: storage.LockTicket}
	err = d.at("Locks", dir, func(string) error {
		for _, h := range d.hiddenIn(dir) {
			if kind, isLock := kinds[h.kind]; isLock {
				locks = append(locks, storage.Lock{Name: h.String(), Kind: kind, Owner: fmt.Sprint(h.owner), Local: true, Dead: d.isAbandoned(h)})
			}
		}
		return nil
	})
	return locks, err
}
