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

// A watch that removes its sources moves each file once that has settled. So a set whose root is written last may reach
// the destination over several jobs. This file decides which members at the destination belong to the root that then comes.

// movedSetChecker is the Publisher of a job that swaps no sets. It only keeps a root
// whose members have been moved from counting as copied while they may be the wrong ones.
type movedSetChecker struct{ engine.Plain }

// Found puts off the root of a set that is being written again.
func (movedSetChecker) Found(_ context.Context, f *engine.File) error {
	f.Entry.Waiting = beginsNewVersion(&f.Entry, f.Old)
	if f.Entry.Waiting {
		return errUnsettled
	}
	return nil
}

// beginsNewVersion reports whether a root that is alone at the source is the first file of a set
// which is being written again. The members at the destination are then not its own.
func beginsNewVersion(e *job.Entry, old *storage.Info) bool {
	return e.MissingMembers == job.AllMembers && old != nil && old.ModTime != e.ModTime && (old.ModTime.Nsec != 0 || old.ModTime.Sec != e.ModTime.Sec)
}

// Kept lets a root that lacks members at the source be confirmed only if the destination has them all.
func (c movedSetChecker) Kept(ctx context.Context, f *engine.File) error {
	if !c.Spec.Confirm || f.Entry.MissingMembers == 0 || c.Swapper == nil {
		return nil
	}
	tree := c.Swapper.Tree(ctx)
	defer tree.Close()
	_, err := newWalker(c.Receiving, tree).Walk(ctx, f.Entry.Path, func(m fileset.Member) error {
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

// checkMoved lets the members that only the destination has complete a set. If other members would be
// replaced, the moved ones must be of the new version too. Otherwise, or with faults, the set waits.
func (e *evaluator) checkMoved(ctx context.Context, r *root, faults, moved tally) error {
	cause := faults.format("it waits, as it is quiet but not complete: ")
	if cause == "" && r.changes > 0 && moved.count > 0 && (r.destOnly || !e.movedSinceOldRoot(ctx, r)) {
		cause = moved.format("it waits, as some members are new and others only at the destination: ")
	}
	if cause == "" {
		return nil
	}
	e.env.Results.Notice(r.path, cause)
	return errUnsettled
}

var errOldMember = errors.New("a member is of the old version")

// movedSinceOldRoot reports whether each member that the source lacks was both written and copied later than the
// existing root. A root is committed after its own members, so these members are of the next version.
func (e *evaluator) movedSinceOldRoot(ctx context.Context, r *root) bool {
	ctx = context.WithoutCancel(ctx) // An interruption would otherwise lead to a wrong notice.
	oldRoot, err := e.current.Lstat(r.path)
	if err != nil {
		return false
	}
	_, err = e.walk(ctx, r, func(m fileset.Member) error {
		var old oldMembers
		if err := e.noteIfOld(ctx, &old, m); err != nil || old.notAtSource.count == 0 {
			return err
		}
		member, err := e.current.Lstat(m.Path)
		if err == nil && (!isLater(member.ModTime, oldRoot.ModTime) || !isLater(member.ChangeTime, oldRoot.ChangeTime)) {
			return errOldMember
		}
		return err
	})
	return err == nil
}

func isLater(a, b job.Time) bool { return a.Std().After(b.Std()) }

// awaitNewRoot holds back the new members of a root that an earlier job has moved, until their
// own root has been written. Otherwise the old root would stand over them.
func (e *evaluator) awaitNewRoot(ctx context.Context, old *root) error {
	if !e.atEnd {
		return errNotBeforeEnd
	}
	for _, other := range e.roots.all {
		if other.hasNew && other.dir() == old.dir() && e.sharesMember(ctx, other, old) {
			return nil // Their root has come, under another name.
		}
	}
	e.env.Results.Notice(old.path, "its members have been written again, and wait for their new root; if none will come, exclude this name")
	return errUnsettled
}

var errSharedMember = errors.New("both roots name a member")

// sharesMember reports whether a new root names a member of an existing one.
func (e *evaluator) sharesMember(ctx context.Context, newRoot, existing *root) bool {
	_, err := e.walk(ctx, newRoot, func(m fileset.Member) error {
		roots, err := e.roots.naming(m.Path)
		if slices.Contains(roots, existing) {
			return errSharedMember
		}
		return err
	})
	return errors.Is(err, errSharedMember)
}
