package posix

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
)

// Withdraw takes a file from under its final name. That is durable once its
// directory has been flushed. If the job dies, the next one sweeps it away.
func (d *Dest) Withdraw(ctx context.Context, path string) (storage.Staged, error) {
	p := storage.Staged{Path: path}
	d.changed.Store(true)
	err := d.change(path, func(dir *directory, name string) error {
		p.Name = stagingName(dir.id, &job.Entry{Path: path}, linkSuffix)
		return renameAt(dir.fd, name, p.Name)
	})
	return p, d.fail(path, "withdraw it", err)
}

// discard removes a parked file, or else leaves that to the next job.
func (d *Dest) discard(p storage.Staged) {
	err := d.at(p.Path, func(dir *directory, _ string) error { return removeUnnoticed(dir.fd, p.Name) })
	noteForsaken(p.Name, err)
}

func (f *stagedFile) Contents(use func(fileset.Contents)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.extend() == nil { // Seal reports a failure
		use(&openFile{f.fd, &storage.Info{Entry: *f.entry}})
	}
}

// Tree reads the destination, after Begin. The caller must close it before the destination.
func (d *Dest) Tree(ctx context.Context) storage.Tree {
	id, _ := identify(d.top)
	trees := d.export.below(d.top, id, orDot(d.spec.Dest)).Trees(false)
	trees.SpareOffline(d.offlineRules())
	return trees.In("")
}

// Adopt gives a file of a tree on the same storage the name that it has there
// in the destination too, or the one given. It replaces nothing, and returns
// ErrNoHardLinks where the file has to be copied instead.
func (d *Dest) Adopt(from Tree, inside, path string) error {
	d.changed.Store(true)
	fromDir, fromName := job.Split(inside)
	err := from.in(fromDir, func(source *directory) error {
		if item, err := source.look(fromName); err != nil || item.Kind != job.File {
			return errors.Join(err, unix.EXDEV) // a symlink's text may not hold there
		}
		return d.at(path, func(dir *directory, name string) error {
			return uninterrupted(func() error { return unix.Linkat(source.fd, fromName, dir.fd, name, 0) })
		})
	})
	if (refused(err) && !isAny(err, unix.EACCES)) || isAny(err, unix.EXDEV, unix.EMLINK) {
		return storage.ErrNoHardLinks
	}
	return d.fail(path, "link it", err)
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
	if isAny(err, unix.EACCES, unix.EROFS) {
		return err
	}
	return nil
}

// FlushDir makes the changes to a directory's names durable, where storage has a way to.
func (t Tree) FlushDir(inside string) error {
	fd, err := t.openSlowly(inside, forReading)
	if err == nil {
		err = flushFile(fd)
		closeQuietly(fd)
	}
	if refused(err) {
		return nil
	}
	return err
}

// Discard removes a staged file, or else leaves that to the next job.
func (d *Dest) Discard(_ context.Context, p storage.Staged) { d.discard(p) }
