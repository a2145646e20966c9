package engine

import (
	"context"
	"errors"
	"slices"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/store"
)

// A job that drains takes files as they settle, so a set whose root is written last may reach the destination
// over several passes. This file decides which members at the destination belong to the root that then comes.

// beginsAnew reports whether a root that is alone at the source is the first file of a set which is being
// written again. The members at the destination are then not its own.
func beginsAnew(e *job.Entry, have *store.Item) bool {
	return e.Lacks == job.AllMembers && have != nil && have.ModTime != e.ModTime && (have.ModTime.Nsec != 0 || have.ModTime.Sec != e.ModTime.Sec)
}

// judgeDrained lets members that have been drained complete a set. If others of the set
// would be replaced, the drained ones must be of the new version too.
func (f *future) judgeDrained(r *root, faults, lacking *gaps) error {
	cause := faults.words("it waits, as it is quiet but not complete: ")
	if cause == "" && r.changes > 0 && lacking.count > 0 && (r.foreign || !f.drainedSinceOldRoot(r)) {
		cause = lacking.words("it waits, as some members are new and others only at the destination: ")
	}
	*lacking = gaps{}
	if cause == "" {
		return nil
	}
	f.notice(r.path, cause)
	return errUnsettled
}

var errOldMember = errors.New("a member is of the old version")

// drainedSinceOldRoot reports whether each member that the source lacks was both written and copied later than
// the root that stands at the destination. A root is published after its own members, so these are of the next version.
func (f *future) drainedSinceOldRoot(r *root) bool {
	old, err := f.sets.tree.Look(r.path)
	if err != nil {
		return false
	}
	_, err = f.sets.walker(f).Walk(context.Background(), r.path, func(m fileset.Member) error {
		var left leftovers
		if err := f.noteLeftover(&left, m); err != nil || left.lacking.count == 0 {
			return err
		}
		have, err := f.sets.tree.Look(m.Path)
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
	for _, other := range f.sets.roots {
		if otherDir, _ := job.Split(other.path); other.fresh && otherDir == dir && f.sharesMember(ctx, other, old) {
			return nil // Their root has come, under another name.
		}
	}
	f.notice(old.path, "its members have been written again, and wait for their new root; if none will come, exclude this name")
	return errUnsettled
}

var errSharedMember = errors.New("both roots name a member")

// sharesMember reports whether a root that the job brings names a member of one that stands.
func (f *future) sharesMember(ctx context.Context, brought, standing *root) bool {
	_, err := f.sets.walker(f).Walk(ctx, brought.path, func(m fileset.Member) error {
		guards, err := f.sets.guardsOf(m.Path)
		if slices.Contains(guards, standing) {
			return errSharedMember
		}
		return err
	})
	return errors.Is(err, errSharedMember)
}
