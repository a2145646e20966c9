package swap

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

// release swaps the groups that are ready, if their files are still the versions that the job saw, at both ends.
func (f *future) release(ctx context.Context, between func(context.Context) error) error {
	k := f.publisher
	defer f.OnStorage()()
	active, err := f.lookAtActive(ctx)
	if err != nil {
		return err
	}
	var paths []string
	var replaces bool
	for _, r := range active {
		if r.goes() || r.doomed {
			paths, replaces = append(paths, r.path), replaces || r.changes > 0
		}
	}
	if f.atEnd && len(k.adrift) > 0 {
		paths, replaces = slices.AppendSeq(paths, maps.Values(k.adrift)), true
	}
	if len(paths) == 0 {
		return between(ctx)
	}
	held, err := k.lock(ctx, paths, replaces)
	if err != nil {
		return err
	}
	defer held.release(ctx)
	// Another job may have put up further roots before this one had the locks.
	if active, err = f.lookAtActive(ctx); err != nil {
		return err
	}
	if err := f.checkSource(ctx, goingOf(active)); err != nil {
		return err
	}
	weigh(active)
	if err := cmp.Or(k.lookAtRoots(ctx, active), k.checkDest(ctx, held, goingOf(active))); err != nil {
		return err
	}
	weigh(active)
	return f.swap(ctx, held, active, between)
}

// lookAtActive returns the roots that have something to do, each with its outlook.
func (f *future) lookAtActive(ctx context.Context) ([]*root, error) {
	active := slices.DeleteFunc(slices.Clone(f.roots), func(r *root) bool { return r.done || !r.fresh && !r.hasWaiting() && !r.doomed })
	for _, r := range active {
		r.tooFresh = false
		if err := f.look(ctx, r); err != nil {
			return nil, err
		}
	}
	weigh(active)
	return active, nil
}

func goingOf(roots []*root) []*root {
	return slices.DeleteFunc(slices.Clone(roots), func(r *root) bool { return !r.goes() })
}

// swap takes old roots away, the outermost first; renames members; and lets new roots appear, the
// innermost first. Each step is durable before the next, and once a root is away no interruption stops them.
func (f *future) swap(ctx context.Context, held *heldLocks, active []*root, between func(context.Context) error) error {
	k := f.publisher
	if err := k.flushNoted(ctx); err != nil {
		return err
	}
	if err := f.withdraw(ctx, active); err != nil {
		return err
	}
	if slices.ContainsFunc(active, func(r *root) bool { return r.withdrawn.Name != "" && !r.doomed }) {
		ctx = context.WithoutCancel(ctx)
	}
	going := goingOf(active)
	changing := slices.DeleteFunc(slices.Clone(going), func(r *root) bool { return r.changes == 0 || r.doomed })
	if slices.ContainsFunc(going, (*root).hasWaiting) || f.atEnd && len(k.adrift) > 0 {
		if err := k.placeMembers(ctx, f.atEnd); err != nil {
			return err
		}
	}
	if err := between(ctx); err != nil {
		return err
	}
	if err := k.checkPlaced(ctx, held, changing); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	unlocked := k.unlockedRoots(going)
	if err := byLevel(going, func(r *root) int { return r.height }, func(level []*root) error { return f.raise(ctx, level) }); err != nil {
		return err
	}
	return k.checkRaised(ctx, unlocked)
}

// byLevel visits roots in rising order of a rank, those of one rank together.
func byLevel(roots []*root, rank func(*root) int, visit func(level []*root) error) error {
	slices.SortStableFunc(roots, func(a, b *root) int { return cmp.Compare(rank(a), rank(b)) })
	for len(roots) > 0 {
		n := 1
		for n < min(len(roots), engine.MaxBatch) && rank(roots[n]) == rank(roots[0]) {
			n++
		}
		if err := visit(roots[:n]); err != nil {
			return err
		}
		roots = roots[n:]
	}
	return nil
}

// mustLeave is false where one rename turns the old set into the new.
func (r *root) mustLeave() bool {
	return r.standing && !r.foreign && (r.doomed || r.changes > 1 || r.changes == 1 && (r.fresh || r.additions > 0))
}

func (f *future) withdraw(ctx context.Context, active []*root) error {
	k := f.publisher
	var leaving []*root
	for _, r := range active {
		kept, err := k.keptForItsSet(r.path)
		if err != nil {
			return err
		}
		if r.mustLeave() && (r.doomed && !kept || !r.doomed && r.goes()) {
			leaving = append(leaving, r)
		}
	}
	err := byLevel(leaving, func(r *root) int { return -r.oldHeight }, func(level []*root) error {
		for _, r := range level {
			dir, _ := job.Split(r.path)
			if withdrawn, err := k.takeAway(ctx, r); err == nil {
				r.withdrawn = withdrawn
				if err := k.noteUnflushed(dir); err != nil {
					return err
				}
			} else if storage.IsFatal(err) {
				return err
			} else {
				r.own, r.cause = broken, job.AsError(err)
			}
		}
		return k.flushNoted(ctx)
	})
	if err != nil {
		return err
	}
	// A root that would not go keeps its group as it was.
	weigh(active)
	for _, r := range slices.Backward(leaving) {
		if r.withdrawn.Name != "" && !r.goes() && !r.doomed {
			if err := k.putBack(ctx, []*root{r}); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeAway withdraws a standing root. One that will not come back is backed up first, if the job keeps old versions.
func (k *publisher) takeAway(ctx context.Context, r *root) (storage.Staged, error) {
	if (r.fresh || r.doomed) && k.Backups != nil {
		if err := k.Backups.BackUp(ctx, r.path); err != nil {
			return storage.Staged{}, err
		}
	}
	return k.Swapper.Withdraw(ctx, r.path)
}

// keptForItsSet reports whether a standing root that cannot be replaced names a path.
func (k *publisher) keptForItsSet(path string) (bool, error) {
	guards, err := k.guardsOf(path)
	return slices.ContainsFunc(guards, func(r *root) bool { return !r.doomed && !r.goes() }), err
}

// placeMembers is not interrupted, since their roots are away. At the job's end it takes the files too that no root has claimed.
func (k *publisher) placeMembers(ctx context.Context, atEnd bool) error {
	var batch []storage.Staged
	var entries []*job.Entry
	flush := func() error {
		err := k.place(ctx, batch, entries)
		batch, entries = batch[:0], entries[:0]
		return err
	}
	err := k.eachParked(context.Background(), func(p storage.Staged, e *job.Entry) error {
		holder, err := k.holderOf(p.Path)
		if holder == nil && atEnd || holder != nil && holder.path != p.Path && holder.goes() {
			batch, entries = append(batch, p), append(entries, e)
		}
		if err != nil || len(batch) < engine.MaxBatch {
			return err
		}
		return flush()
	})
	return cmp.Or(err, flush())
}

func (k *publisher) place(ctx context.Context, batch []storage.Staged, entries []*job.Entry) (fatal error) {
	for i, err := range k.Dest.Commit(ctx, batch) {
		fatal = cmp.Or(fatal, k.unpark(ctx, entries[i], err))
	}
	return fatal
}

// unpark settles a file that is now in place, or gone.
func (k *publisher) unpark(ctx context.Context, e *job.Entry, failure error) error {
	if err := k.Ledger.Set(e.Path, engine.StateInPlace, 0); err != nil {
		return err
	}
	return k.Results.Committed(ctx, engine.Reattach(e), failure)
}

// raise publishes roots whose members are in place, unless one has failed meanwhile.
func (f *future) raise(ctx context.Context, level []*root) error {
	k := f.publisher
	var batch []storage.Staged
	var entries []*job.Entry
	var unchanged []*root
	for _, r := range level {
		if err := f.look(ctx, r); err != nil {
			return err
		}
		for _, need := range r.needs {
			if need.own == broken && r.own == ready {
				r.own, r.cause = broken, need.cause
			}
		}
		standing, offset, err := f.Ledger.Get(r.path)
		if err != nil {
			return err
		}
		switch {
		case r.own != ready && standing != engine.StateHeld && r.withdrawn.Name != "":
			k.recordHeld(ctx, r)
		case r.own != ready:
			continue // the job's end fails what is parked
		case standing == engine.StateHeld:
			parked, e, _, err := k.parkedAt(offset)
			if err != nil {
				return err
			}
			batch, entries = append(batch, parked), append(entries, e)
		case standing == engine.StateInPlace && r.withdrawn.Name != "":
			unchanged = append(unchanged, r)
		}
		r.done = true
		f.tell(r)
	}
	err := cmp.Or(k.place(ctx, batch, entries), k.putBack(ctx, unchanged))
	for _, r := range level {
		k.dropWithdrawn(ctx, r.path)
	}
	return err
}

// dropWithdrawn removes the old version of a root, if that is out of sight.
func (k *publisher) dropWithdrawn(ctx context.Context, path string) {
	if r := k.rootAt[path]; r != nil && r.withdrawn.Name != "" {
		k.Dest.Discard(ctx, r.withdrawn)
		r.withdrawn = storage.Staged{}
	}
}

func (k *publisher) putBack(ctx context.Context, roots []*root) error {
	batch := make([]storage.Staged, len(roots))
	for i, r := range roots {
		batch[i], r.withdrawn = r.withdrawn, storage.Staged{}
	}
	var fatal error
	for i, err := range k.Dest.Commit(ctx, batch) {
		fatal = cmp.Or(fatal, k.Results.FailEntry(ctx, &job.Entry{Path: roots[i].path}, err))
	}
	return fatal
}

func (f *future) tell(r *root) {
	if r.partial {
		f.markPartial()
	}
	for _, warning := range r.warnings {
		f.Results.Notice(r.path, warning)
	}
	if r.foreign && r.changes > 0 && !r.doomed {
		f.Results.Notice(r.path, "this root at the destination is no part of the job, and members of its set have been replaced or deleted")
	}
}
