package store

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// flushParallelism lets a journal commit many files at once.
const flushParallelism = 32

// Publish flushes sealed files, renames them into place and flushes their
// directories. It returns each file's error, and discards those that have one.
// Calls of Publish and Flush must not overlap.
func (d *Dest) Publish(batch []Staged) []error {
	errs := make([]error, len(batch))
	step := func(workers int, doing string, do func(*stagedFile) error) {
		Each(len(batch), workers, func(i int) {
			if f := batch[i].(*stagedFile); errs[i] == nil {
				errs[i] = d.fail(f.entry.Path, doing, do(f))
			}
		})
	}
	// The volume goes first: after that, single flushes have little to do.
	flushed := d.Flush()
	workers := 1
	if slices.ContainsFunc(batch, func(s Staged) bool { return s.(*stagedFile).fd >= 0 }) {
		workers = flushParallelism
	}
	step(workers, "flush", func(f *stagedFile) error {
		if flushed != nil || f.fd < 0 {
			return flushed
		}
		return errors.Join(f.flush(), f.close())
	})

	workers = 1
	if d.class == sharedStorage {
		workers = d.class.parallelism()
	}
	step(workers, "rename it into place", func(f *stagedFile) error {
		return d.change(f.entry.Path, func(dir *directory, name string) error { return replace(dir.fd, f.name, name) })
	})
	dirErrs := d.flushParents(batch)
	flushed = d.Flush()
	for i, staged := range batch {
		if errs[i] != nil {
			staged.Discard()
			continue
		}
		parent, _ := job.Split(staged.(*stagedFile).entry.Path)
		if errs[i] = dirErrs[parent]; errs[i] == nil {
			errs[i] = flushed
		}
	}
	return errs
}

func (d *Dest) flushParents(batch []Staged) map[string]error {
	byPath := make(map[string]error)
	var paths []string
	for _, staged := range batch {
		parent, _ := job.Split(staged.(*stagedFile).entry.Path)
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
			if err := refuseStagingName(dir, name); err != nil {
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
			return replace(dir.fd, staged, name)
		})
	})
	if errors.Is(err, ErrNoHardLinks) {
		return err
	}
	return d.fail(e.Path, "link it", err)
}
