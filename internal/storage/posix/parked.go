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
	return d.export.below(d.top, id, orDot(d.spec.Dest)).OpenTree(ctx, storage.TreeOptions{Offline: d.offlineRules()})
}

// linkFrom gives a file of a tree on the same storage the name that it has there
// in the destination too, or the one given. It replaces nothing, and returns
// ErrNoHardLinks where the file has to be copied instead.
func (d *Dest) linkFrom(from Tree, inside, path string) error {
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

// Discard removes a staged file, or else leaves that to the next job.
func (d *Dest) Discard(_ context.Context, p storage.Staged) { d.discard(p) }
