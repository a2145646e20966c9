package swap

import (
	"context"
	"errors"
	"slices"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

// A job that drains takes files as they settle, so a set whose root is written last may reach the destination
// over several passes. This file decides which members at the destination belong to the root that then comes.

// checker is the Publisher of a job that swaps no sets. It only keeps a root from counting while its members may be wrong.
type checker struct{ engine.Plain }

// Found puts off the root of a set that is being written again.
func (checker) Found(_ context.Context, f *engine.File) error {
	f.Entry.Waiting = beginsAnew(&f.Entry, f.Old)
	if f.Entry.Waiting {
		return errUnsettled
	}
	return nil
}

// Kept lets a root that lacks members at the source be confirmed only if the destination has them all.
func (c checker) Kept(ctx context.Context, f *engine.File) error {
	if !c.Spec.Confirm || f.Entry.MissingMembers == 0 || c.Swapper == nil {
		return nil
	}
	tree := c.Swapper.Tree(ctx)
	defer tree.Close()
	walker := fileset.Walker{Tree: tree, Parallelism: c.Dest.Caps().Metadata}
	_, err := walker.Walk(ctx, f.Entry.Path, func(m fileset.Member) error {
		if m.State.Fault() && m.State != fileset.Unsupported {
			return errUnsettled
		}
		return nil
	})
	if err == nil || errors.Is(err, fileset.ErrUnsupported) {
		return nil
	}
	f.Entry.Waiting = true
	return errUnsettled
}

// beginsAnew reports whether a root that is alone at the source is the first file of a set which is being
// written again. The members at the destination are then not its own.
func beginsAnew(e *job.Entry, have *storage.Info) bool {
	return e.MissingMembers == job.AllMembers && have != nil && have.ModTime != e.ModTime && (have.ModTime.Nsec != 0 || have.ModTime.Sec != e.ModTime.Sec)
}

// judgeDrained lets members that have been drained complete a set. If others of the set
// would be replaced, the drained ones must be of the new version too.
func (f *future) judgeDrained(ctx context.Context, r *root, faults, lacking *gaps) error {
	cause := faults.words("it waits, as it is quiet but not complete: ")
	if cause == "" && r.changes > 0 && lacking.count > 0 && (r.foreign || !f.drainedSinceOldRoot(ctx, r)) {
		cause = lacking.words("it waits, as some members are new and others only at the destination: ")
	}
	*lacking = gaps{}
	if cause == "" {
		return nil
	}
	f.Results.Notice(r.path, cause)
	return errUnsettled
}

var errOldMember = errors.New("a member is of the old version")

// drainedSinceOldRoot reports whether each member that the source lacks was both written and copied later than
// the root that stands at the destination. A root is published after its own members, so these are of the next version.
func (f *future) drainedSinceOldRoot(ctx context.Context, r *root) bool {
	old, err := f.tree.Lstat(r.path)
	if err != nil {
		return false
	}
	_, err = f.walker(f).Walk(context.Background(), r.path, func(m fileset.Member) error {
		var left leftovers
		if err := f.noteLeftover(ctx, &left, m); err != nil || left.lacking.count == 0 {
			return err
		}
		have, err := f.tree.Lstat(m.Path)
		if err == nil && (!isLater(have.ModTime, old.ModTime) || !isLater(have.ChangeTime, old.ChangeTime)) {
			return errOldMember
		}
		return err
	})
	return err == nil
}

func isLater(a, b job.Time) bool { return a.Std().After(b.Std()) }

// awaitNewRoot holds back the new members of a root that an earlier pass has drained, until their own root
// has been written. Otherwise the old root would stand over them.
func (f *future) awaitNewRoot(ctx context.Context, old *root) error {
	if !f.atEnd {
		return notYet("")
	}
	dir, _ := job.Split(old.path)
	for _, other := range f.roots {
		if otherDir, _ := job.Split(other.path); other.fresh && otherDir == dir && f.sharesMember(ctx, other, old) {
			return nil // Their root has come, under another name.
		}
	}
	f.Results.Notice(old.path, "its members have been written again, and wait for their new root; if none will come, exclude this name")
	return errUnsettled
}

var errSharedMember = errors.New("both roots name a member")

// sharesMember reports whether a root that the job brings names a member of one that stands.
func (f *future) sharesMember(ctx context.Context, brought, standing *root) bool {
	_, err := f.walker(f).Walk(ctx, brought.path, func(m fileset.Member) error {
		guards, err := f.guardsOf(m.Path)
		if slices.Contains(guards, standing) {
			return errSharedMember
		}
		return err
	})
	return errors.Is(err, errSharedMember)
}
