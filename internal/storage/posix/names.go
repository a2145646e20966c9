package posix

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file has what `haul mv` and `haul rm` need beyond a job's Dest.

// renamer is the storage.Renamer of an export.
type renamer struct{ export *Export }

// withName calls use with an operand's last name and the directory that holds it. It refuses a name that may not change.
func (r renamer) withName(operand string, use func(dir int, name string) error) error {
	e := r.export
	if err := e.checkOperand(operand); err != nil {
		return err
	}
	parent, name := splitOperand(operand)
	fd, err := e.open(e.fd, parent, searchOnly)
	if err != nil {
		return err
	}
	defer closeQuietly(fd)
	id, err := identify(fd)
	if err != nil {
		return err
	}
	dir := e.directory(fd, id, parent)
	if err := cmp.Or(refuseStagingName(dir, name), dir.checkChange(name)); err != nil {
		return err
	}
	return use(fd, name)
}

func (r renamer) Rename(_ context.Context, from, to string) error {
	err := r.withName(from, func(fromDir int, fromName string) error {
		return r.withName(to, func(toDir int, toName string) error {
			return ignoringEINTR(func() error { return unix.Renameat(fromDir, fromName, toDir, toName) })
		})
	})
	switch {
	case err == nil:
		return nil
	case isErrno(err, unix.EXDEV):
		return storage.ErrOtherFileSystem
	case isErrno(err, unix.EINVAL) && r.liesIn(to, from):
		return storage.ErrIntoItself
	}
	return sourceError(from, "rename it", err)
}

// liesIn reports whether the directory of one operand is another operand, or lies below that.
func (r renamer) liesIn(inner, outer string) bool {
	e := r.export
	top, err := e.stat(e.fd, outer)
	if err != nil {
		return false
	}
	parent, _ := splitOperand(inner)
	fd, err := e.open(e.fd, parent, searchOnly)
	if err != nil {
		return false
	}
	defer closeQuietly(fd)
	return slices.Contains(lineage(0, fd), placeHash(0, top.ID, ""))
}

func (r renamer) SyncDir(_ context.Context, dir string) error {
	e := r.export
	if err := e.checkOperand(dir); err != nil {
		return err
	}
	fd, err := e.open(e.fd, orDot(dir), searchOnly)
	if err == nil {
		defer closeQuietly(fd)
		err = syncEntry(fd, ".")
	}
	if err == nil || isErrno(err, unix.ENOENT) {
		return nil
	}
	return destError(orDot(dir), "flush the directory", err)
}

var errStillHolds = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the directory is not empty: a running job or another program has files in it",
	Remedy: "wait for that to end, and run the same command again",
}

// removeWithLeftovers removes a directory, and first the hidden files in it whose jobs are not known to run.
func (ls *leftovers) removeWithLeftovers(parent *directory, name string) error {
	err := unlinkAt(parent.fd, name, unix.AT_REMOVEDIR)
	if !isErrno(err, unix.ENOTEMPTY, unix.EEXIST) {
		return err
	}
	_ = ls.tree.dirs.with(job.Join(parent.path, name), func(dir *directory) error { // The second try reports what stays.
		return eachStagingName(dir, func(hidden string) {
			if info, err := lookAt(dir.fd, hidden); err == nil && ls.owners.livenessOf(ls.tree.at, hidden, info) != alive {
				_ = removeHidden(dir.fd, hidden)
			}
		})
	})
	err = unlinkAt(parent.fd, name, unix.AT_REMOVEDIR)
	if isErrno(err, unix.ENOTEMPTY, unix.EEXIST) {
		return errStillHolds
	}
	return err
}
