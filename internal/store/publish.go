package store

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// flushParallelism lets a journal commit many files at once.
const flushParallelism = 32

// Publish flushes sealed files, renames them into place and flushes their
// directories. It returns each file's error, and discards those that have one.
// Calls of Publish, Park, Place and Flush must not overlap.
func (d *Dest) Publish(batch []Staged) []error {
	parked, errs := d.Park(batch)
	return d.place(parked, errs)
}

// Park is Publish up to the rename.
func (d *Dest) Park(batch []Staged) ([]Parked, []error) {
	parked, errs := make([]Parked, len(batch)), make([]error, len(batch))
	// The volume goes first: after that, single flushes have little to do.
	flushed := d.Flush()
	workers := 1
	if slices.ContainsFunc(batch, func(s Staged) bool { return s.(*stagedFile).fd >= 0 }) {
		workers = flushParallelism
	}
	Each(len(batch), workers, func(i int) {
		f, err := batch[i].(*stagedFile), flushed
		if err == nil && f.fd >= 0 {
			err = errors.Join(f.flush(), f.close())
		}
		if parked[i], errs[i] = (Parked{f.entry.Path, f.name}), d.fail(f.entry.Path, "flush", err); err != nil {
			f.fail(errs[i])
		}
	})
	return parked, errs
}

// Place is the rest of Publish.
func (d *Dest) Place(batch []Parked) []error { return d.place(batch, make([]error, len(batch))) }

// place skips the files that have an error already.
func (d *Dest) place(batch []Parked, errs []error) []error {
	if len(batch) == 0 {
		return nil
	}
	workers := 1
	if d.class == sharedStorage {
		workers = d.class.parallelism()
	}
	old := d.keepOld(batch, errs)
	Each(len(batch), workers, func(i int) {
		if p := batch[i]; errs[i] == nil {
			err := d.change(p.Path, func(dir *directory, name string) error { return d.backups.replace(dir, p.Name, name, old[i]) })
			if errs[i] = d.fail(p.Path, "rename it into place", err); err != nil {
				d.giveUp(p, errs[i])
			}
		}
	})
	dirErrs := d.flushParents(batch)
	flushed := d.Flush()
	for i, p := range batch {
		parent, _ := job.Split(p.Path)
		errs[i] = cmp.Or(errs[i], dirErrs[parent], flushed)
	}
	return errs
}

// keepOld backs up what a batch will replace, with one flush, and returns what it found under each name.
// A file whose old version cannot be kept gets an error, and is given up.
func (d *Dest) keepOld(batch []Parked, errs []error) []*Item {
	old := make([]*Item, len(batch))
	if d.backups == nil {
		return old
	}
	failures := make([]error, len(batch))
	Each(len(batch), d.class.parallelism(), func(i int) {
		if errs[i] != nil {
			return
		}
		failures[i] = d.at(batch[i].Path, func(dir *directory, name string) (err error) {
			old[i], err = d.backups.keep(dir, name, batch[i].Name)
			return err
		})
	})
	flushed := d.Flush()
	for i, p := range batch {
		if err := cmp.Or(failures[i], flushed); err != nil && errs[i] == nil {
			errs[i] = d.fail(p.Path, "keep the old version", err)
			d.giveUp(p, errs[i])
		}
	}
	return old
}

func (d *Dest) flushParents(batch []Parked) map[string]error {
	byPath := make(map[string]error)
	var paths []string
	for _, p := range batch {
		parent, _ := job.Split(p.Path)
		if _, seen := byPath[parent]; !seen {
			byPath[parent], paths = nil, append(paths, parent)
		}
	}
	errs := make([]error, len(paths))
	Each(len(paths), d.class.metadataParallelism(), func(i int) { errs[i] = d.FlushDir(paths[i]) })
	for i, path := range paths {
		byPath[path] = errs[i]
	}
	return byPath
}

// ErrDirInTheWay is a file whose name is taken by a directory with something in it.
var ErrDirInTheWay = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "a directory that is not empty has this name at the destination",
	Remedy: "move it away, or let `haul sync --delete` remove it",
}

// replace renames over whatever has the name, be it an empty directory.
func replace(dir int, staged, name string) error {
	err := renameAt(dir, staged, name)
	if !isAny(err, unix.EISDIR) {
		return err
	}
	if err = unlinkAt(dir, name, unix.AT_REMOVEDIR); isAny(err, unix.ENOTEMPTY, unix.EEXIST) {
		return ErrDirInTheWay
	} else if err != nil {
		return err
	}
	return renameAt(dir, staged, name)
}

// ErrNoHardLinks means that the destination cannot link two names.
var ErrNoHardLinks = errors.New("the destination refuses a hard link")

// Link makes e another name of the file at e.LinkTo, which is in place. It is
// durable once its directory has been flushed.
func (d *Dest) Link(e *job.Entry) error {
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
				return ErrNoHardLinks
			} else if err != nil {
				return err
			}
			// A rename between two names of one file does nothing, and leaves both.
			defer func() { _ = unlinkAt(dir.fd, staged, 0) }()
			return d.backups.replace(dir, staged, name, nil)
		})
	})
	if errors.Is(err, ErrNoHardLinks) {
		return err
	}
	return d.fail(e.Path, "link it", err)
}
