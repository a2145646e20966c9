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
)

// flushParallelism lets a journal commit many files at once.
const flushParallelism = 32

// Stage is Publish up to the rename.
func (d *Dest) Stage(ctx context.Context, batch []storage.Writer) ([]storage.Staged, []error) {
	parked, errs := make([]storage.Staged, len(batch)), make([]error, len(batch))
	// The volume goes first: after that, single flushes have little to do.
	flushed := d.Sync(ctx)
	workers := 1
	if slices.ContainsFunc(batch, func(s storage.Writer) bool { return s.(*stagedFile).fd >= 0 }) {
		workers = flushParallelism
	}
	async.Each(len(batch), workers, func(i int) {
		f, err := batch[i].(*stagedFile), flushed
		if err == nil && f.fd >= 0 {
			err = errors.Join(f.flush(), f.close())
		}
		if parked[i], errs[i] = (storage.Staged{Path: f.entry.Path, Name: f.name}), d.fail(f.entry.Path, "flush", err); err != nil {
			f.fail(errs[i])
		}
	})
	return parked, errs
}

// Commit is the rest of Publish.
func (d *Dest) Commit(ctx context.Context, batch []storage.Staged) []error {
	return d.place(batch, make([]error, len(batch)))
}

// place skips the files that have an error already.
func (d *Dest) place(batch []storage.Staged, errs []error) []error {
	if len(batch) == 0 {
		return nil
	}
	workers := 1
	if d.class == sharedStorage {
		workers = d.class.parallelism()
	}
	old := d.keepOld(batch, errs)
	async.Each(len(batch), workers, func(i int) {
		if p := batch[i]; errs[i] == nil {
			err := d.change(p.Path, func(dir *directory, name string) error { return d.backups.replace(dir, p.Name, name, old[i]) })
			if errs[i] = d.fail(p.Path, "rename it into place", err); err != nil {
				d.giveUp(p, errs[i])
			}
		}
	})
	dirErrs := d.flushParents(batch)
	flushed := d.Sync(context.TODO())
	for i, p := range batch {
		parent, _ := job.Split(p.Path)
		errs[i] = cmp.Or(errs[i], dirErrs[parent], flushed)
	}
	return errs
}

// keepOld backs up what a batch will replace, with one flush, and returns what it found under each name.
// A file whose old version cannot be kept gets an error, and is given up.
func (d *Dest) keepOld(batch []storage.Staged, errs []error) []*storage.Info {
	old := make([]*storage.Info, len(batch))
	if d.backups == nil {
		return old
	}
	failures := make([]error, len(batch))
	async.Each(len(batch), d.class.parallelism(), func(i int) {
		if errs[i] != nil {
			return
		}
		failures[i] = d.at(batch[i].Path, func(dir *directory, name string) (err error) {
			old[i], err = d.backups.keep(dir, name, batch[i].Name)
			return err
		})
	})
	flushed := d.Sync(context.TODO())
	for i, p := range batch {
		if err := cmp.Or(failures[i], flushed); err != nil && errs[i] == nil {
			errs[i] = d.fail(p.Path, "keep the old version", err)
			d.giveUp(p, errs[i])
		}
	}
	return old
}

func (d *Dest) flushParents(batch []storage.Staged) map[string]error {
	byPath := make(map[string]error)
	var paths []string
	for _, p := range batch {
		parent, _ := job.Split(p.Path)
		if _, seen := byPath[parent]; !seen {
			byPath[parent], paths = nil, append(paths, parent)
		}
	}
	errs := make([]error, len(paths))
	async.Each(len(paths), d.class.metadataParallelism(), func(i int) { errs[i] = d.SyncDir(context.TODO(), paths[i]) })
	for i, path := range paths {
		byPath[path] = errs[i]
	}
	return byPath
}

// replace renames over whatever has the name, be it an empty directory.
func replace(dir int, staged, name string) error {
	err := renameAt(dir, staged, name)
	if !isAny(err, unix.EISDIR) {
		return err
	}
	if err = unlinkAt(dir, name, unix.AT_REMOVEDIR); isAny(err, unix.ENOTEMPTY, unix.EEXIST) {
		return storage.ErrDirInTheWay
	} else if err != nil {
		return err
	}
	return renameAt(dir, staged, name)
}

// Link makes e another name of the file at e.LinkTo, which is in place. It is
// durable once its directory has been flushed.
func (d *Dest) Link(ctx context.Context, e *job.Entry) error {
	d.changed.Store(true)
	err := d.at(e.LinkTo, func(firstDir *directory, firstName string) error {
		return d.at(e.Path, func(dir *directory, name string) error {
			if err := cmp.Or(refuseStagingName(dir, name), dir.checkChange(name)); err != nil {
				return err
			}
			staged := stagingName(dir.id, e, linkSuffix)
			err := uninterrupted(func() error { return unix.Linkat(firstDir.fd, firstName, dir.fd, staged, 0) })
			if (refused(err) && !isAny(err, unix.EACCES)) || isAny(err, unix.EXDEV, unix.EMLINK) {
				d.noticeOnce("hard links", e.Path, "the destination refuses a hard link ("+err.Error()+"), so such names become separate copies")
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
	return d.fail(e.Path, "link it", err)
}
