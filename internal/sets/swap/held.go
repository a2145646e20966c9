package swap

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

// giveUpAll settles, at the job's end, what belongs to the sets that are held back.
func (k *publisher) giveUpAll(ctx context.Context) error {
	if err := k.eachParked(ctx, func(p storage.Staged, e *job.Entry) error { return k.giveUp(ctx, p, e) }); err != nil {
		return err
	}
	for _, r := range k.roots {
		// A set whose root is not parked may have no file that would tell of it.
		if _, changed := errors.AsType[setChanged](r.cause); changed && !r.fresh && !r.done && !r.foreign {
			k.recordHeld(ctx, r)
		}
	}
	return nil
}

// waits reports whether a set that is held back for a cause is left to a later job, which is no failure.
// The client runs a job again for a set that has changed, unless something else has failed.
func (k *publisher) waits(cause error) bool {
	_, changed := errors.AsType[setChanged](cause)
	return errors.Is(cause, errUnsettled) || changed && (k.Spec.Settle > 0 || k.rerunFollows)
}

// recordHeld tells of a root that is held back, and has no new version parked.
func (k *publisher) recordHeld(ctx context.Context, r *root) {
	k.Results.Record(ctx, &job.Entry{Path: r.path, Waiting: k.waits(r.heldFor())}, engine.Failed, job.AsError(heldBack(r, true)).Detail())
}

// giveUp settles a parked file. It has failed or waits, unless it is a member of a root that --update spares.
func (k *publisher) giveUp(ctx context.Context, parked storage.Staged, e *job.Entry) error {
	holder, errHolder := k.holderOf(e.Path)
	guards, err := k.guardsOf(e.Path)
	if err := cmp.Or(errHolder, err); err != nil {
		return err
	}
	if slices.ContainsFunc(guards, func(r *root) bool { return r.newer }) {
		k.Dest.Discard(ctx, parked)
		return k.Results.Spare(ctx, engine.Reattach(e))
	}
	var cause error
	if holder != nil {
		cause = holder.heldFor()
	}
	e.Waiting = k.waits(cause)
	// A job that succeeds leaves nothing behind, and a mixture is refused again by every rerun.
	if _, mixed := errors.AsType[mixture](cause); mixed || e.Waiting && k.Spec.Settle > 0 {
		k.Dest.Discard(ctx, parked)
	} else {
		k.leaveParked(ctx, parked, e)
	}
	return k.unpark(ctx, e, heldBack(holder, holder != nil && holder.path == e.Path))
}

func heldBack(holder *root, isRoot bool) error {
	e := &job.Error{Cause: "the old version is kept, so that its set stays whole", Remedy: "see to that and run the same command again"}
	if isRoot {
		e.Cause = "the root is held back, so that it never stands without its members"
	}
	if holder != nil && holder.heldFor() != nil {
		e.Cause += ": " + holder.heldFor().Error()
	}
	return e
}
