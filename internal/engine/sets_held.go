package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"haul/internal/job"
	"haul/internal/store"
)

// giveUpAll settles, at the job's end, what belongs to the sets that are held back.
func (k *keeper) giveUpAll(ctx context.Context) error {
	if err := k.eachParked(ctx, k.giveUp); err != nil {
		return err
	}
	for _, r := range k.roots {
		// A set whose root is not parked may have no file that would tell of it.
		if _, changed := errors.AsType[setChanged](r.cause); changed && !r.fresh && !r.done && !r.foreign {
			k.recordHeld(r)
		}
	}
	return nil
}

// waits reports whether a set that is held back for a cause is left to a later job, which is no failure.
// The client runs a job again for a set that has changed, unless something else has failed.
func (k *keeper) waits(cause error) bool {
	_, changed := errors.AsType[setChanged](cause)
	return errors.Is(cause, errUnsettled) || changed && (k.Spec.Settle > 0 || k.rerunFollows)
}

// recordHeld tells of a root that is held back, and has no new version parked.
func (k *keeper) recordHeld(r *root) {
	k.record(&job.Entry{Path: r.path, Waiting: k.waits(r.heldFor())}, failed, job.AsError(heldBack(r, true)).Detail())
}

// giveUp settles a parked file. It has failed or waits, unless it is a member of a root that --update spares.
func (k *keeper) giveUp(parked store.Parked, e *job.Entry) error {
	holder, errHolder := k.holderOf(e.Path)
	guards, err := k.guardsOf(e.Path)
	if err := cmp.Or(errHolder, err); err != nil {
		return err
	}
	if slices.ContainsFunc(guards, func(r *root) bool { return r.newer }) {
		k.storage.Drop(parked)
		k.settle(unparked(e), skipped, "")
		return cmp.Or(k.ledger.note(e.Path, isSpared, 0), k.links.mark(e, unusable))
	}
	var cause error
	if holder != nil {
		cause = holder.heldFor()
	}
	e.Waiting = k.waits(cause)
	// A job that succeeds leaves nothing behind, and a mixture is refused again by every rerun.
	if _, mixed := errors.AsType[mixture](cause); mixed || e.Waiting && k.Spec.Settle > 0 {
		k.storage.Drop(parked)
	} else {
		k.leaveParked(parked, e)
	}
	return k.unpark(e, heldBack(holder, holder != nil && holder.path == e.Path))
}

func unparked(e *job.Entry) *inFile {
	return &inFile{entry: *e, counted: true, arrived: e.Size, heldBack: true}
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
