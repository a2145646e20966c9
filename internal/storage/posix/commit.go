package posix

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// This file gives and takes final names. The promises rest on the order of its steps: a file's data is
// synced, then the backup of the old version, then the file is renamed, and then its directory is synced.

// syncParallelism lets a file system's journal commit many files at once.
const syncParallelism = 32

// Stage makes sealed files durable under their staging names.
func (d *Dest) Stage(_ context.Context, batch []storage.Writer) ([]storage.Staged, []error) {
	staged, errs := make([]storage.Staged, len(batch)), make([]error, len(batch))
	// The volumes go first, since single syncs then have little to do.
	volumeErr := d.syncer.syncVolumes()
	workers := 1
	if slices.ContainsFunc(batch, isOpen) {
		workers = syncParallelism
	}
	async.Each(len(batch), workers, func(i int) {
		if link, isLink := batch[i].(*stagedLink); isLink { // The volumes' sync was all that it needed.
			staged[i], errs[i] = link.staged, volumeErr
			if volumeErr != nil {
				link.Discard()
			}
			return
		}
		f, err := batch[i].(*stagedFile), volumeErr
		if err == nil && f.fd >= 0 {
			err = errors.Join(f.sync(), f.close())
		}
		staged[i], errs[i] = f.staged(), d.tree.fail(f.entry.Path, "flush", err)
		if err != nil {
			f.abandon(errs[i])
		}
	})
	return staged, errs
}

func isOpen(w storage.Writer) bool {
	f, isFile := w.(*stagedFile)
	return isFile && f.fd >= 0
}

// Commit gives staged files their final names, durably.
func (d *Dest) Commit(_ context.Context, batch []storage.Staged) []error {
	if len(batch) == 0 {
		return nil
	}
	workers := 1
	if d.tree.class == sharedStorage {
		workers = d.tree.class.parallelism()
	}
	old, errs := d.backups.keepBatch(batch)
	async.Each(len(batch), workers, func(i int) {
		file := batch[i]
		if errs[i] == nil {
			err := d.tree.change(file.Path, func(dir *directory, name string) error {
				err := d.backups.replace(dir, file.Name, name, old[i])
				if err == nil && len(d.earlier.all) > 0 && !staging.IsData(file.Name) {
					_ = unlinkAt(dir.fd, file.Name, 0) // A rename between two names of one file does nothing, and leaves both.
				}
				return err
			})
			errs[i] = d.tree.fail(file.Path, "rename it into place", err)
		}
		if errs[i] != nil {
			d.stager.abandon(file, errs[i])
		}
	})
	dirErrs := d.syncer.syncParents(batch)
	volumeErr := d.syncer.syncVolumes()
	for i, file := range batch {
		parent, _ := job.Split(file.Path)
		errs[i] = cmp.Or(errs[i], dirErrs[parent], volumeErr)
	}
	return errs
}

// replace renames a staged file over whatever has the name, which may be an empty directory.
func replace(dir int, staged, name string) error {
	err := renameAt(dir, staged, name)
	if !isErrno(err, unix.EISDIR) {
		return err
	}
	err = unlinkAt(dir, name, unix.AT_REMOVEDIR)
	if isErrno(err, unix.ENOTEMPTY, unix.EEXIST) {
		return storage.ErrDirInTheWay
	} else if err != nil {
		return err
	}
	return renameAt(dir, staged, name)
}

// Withdraw moves a file from its final name to a staging name. That is durable once its directory has been synced.
func (d *Dest) Withdraw(_ context.Context, path string) (storage.Staged, error) {
	file := storage.Staged{Path: path}
	err := d.tree.change(path, func(dir *directory, name string) error {
		file.Name = staging.NewName(dir.id, &job.Entry{Path: path}, staging.LinkSuffix)
		return renameAt(dir.fd, name, file.Name)
	})
	return file, d.tree.fail(path, "withdraw it", err)
}

// Link makes e another name of the file at e.LinkTo, which is in place. That is durable once its directory has been synced.
func (d *Dest) Link(_ context.Context, e *job.Entry) error {
	t := d.tree
	t.dirty.Store(true)
	err := t.at(e.LinkTo, func(firstDir *directory, firstName string) error {
		return t.at(e.Path, func(dir *directory, name string) error {
			if err := cmp.Or(refuseStagingName(dir, name), dir.checkChange(name)); err != nil {
				return err
			}
			staged := staging.NewName(dir.id, e, staging.LinkSuffix)
			err := linkAt(firstDir.fd, firstName, dir.fd, staged)
			if cannotLink(err) {
				t.noticeOnce("hard links", e.Path, "the destination refuses a hard link ("+err.Error()+"), so such names become separate copies")
				return storage.ErrNoHardLinks
			} else if err != nil {
				return err
			}
			// A rename between two names of one file does nothing, and leaves both.
			defer func() { _ = unlinkAt(dir.fd, staged, 0) }()
			return d.backups.replace(dir, staged, name, nil)
		})
	})
	if errors.Is(err, storage.ErrNoHardLinks) {
		return err
	}
	return t.fail(e.Path, "link it", err)
}

// linkFrom gives a path in the destination to a file of a tree on the same storage.
// It replaces nothing, and returns ErrNoHardLinks where the file has to be copied instead.
func (d *Dest) linkFrom(from setTree, inside, path string) error {
	d.tree.dirty.Store(true)
	fromDir, fromName := job.Split(inside)
	err := from.in(fromDir, func(source *directory) error {
		if info, err := source.look(fromName); err != nil || info.Kind != job.File {
			return errors.Join(err, unix.EXDEV) // A symlink's target may not hold in the new place.
		}
		return d.tree.at(path, func(dir *directory, name string) error { return linkAt(source.fd, fromName, dir.fd, name) })
	})
	if cannotLink(err) {
		return storage.ErrNoHardLinks
	}
	return d.tree.fail(path, "link it", err)
}

// cannotLink reports whether a hard link has failed where a copy may succeed.
func cannotLink(err error) bool {
	return (isRefusal(err) && !isErrno(err, unix.EACCES)) || isErrno(err, unix.EXDEV, unix.EMLINK)
}
