package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"haul/internal/job"
	"haul/internal/store"
)

// releaseEvery is the least time between two looks at the roots that wait.
const releaseEvery = time.Second

// releaseSome publishes the sets that are complete, in the middle of a job.
func (p *planner) releaseSome(ctx context.Context) error {
	if p.sets == nil || p.Spec.Ahead {
		return nil
	}
	p.sets.publishing.Lock()
	defer p.sets.publishing.Unlock()
	return (&future{planner: p}).release(ctx, func(context.Context) error { return nil })
}

// releaseAll is the same at the job's end, when no other stage is at work. It
// calls between while the roots are away, and fails the sets that cannot be whole.
func (p *planner) releaseAll(ctx context.Context, between func(context.Context) error) error {
	k := p.sets
	if k == nil {
		return between(ctx)
	}
	defer k.locks.dropTickets()
	k.rerunFollows = p.Spec.WillRerun && p.ledger.failureCount() == 0
	if err := (&future{planner: p, atEnd: true}).release(ctx, between); err != nil {
		return err
	}
	if err := k.tellOfNewer(ctx); err != nil {
		return err
	}
	return k.giveUpAll(ctx)
}

// release swaps the groups that are ready, if their files are still the versions that the job saw, at both ends.
func (f *future) release(ctx context.Context, between func(context.Context) error) error {
	k := f.sets
	f.busy()
	defer f.idle()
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
	defer held.release()
	// Another job may have put up further roots before this one had the locks.
	if active, err = f.lookAtActive(ctx); err != nil {
		return err
	}
	if err := f.checkSource(ctx, goingOf(active)); err != nil {
		return err
	}
	weigh(active)
	if err := cmp.Or(k.lookAtRoots(active), k.checkDest(ctx, held, goingOf(active))); err != nil {
		return err
	}
	weigh(active)
	return f.swap(ctx, held, active, between)
}

// lookAtActive returns the roots that have something to do, each with its outlook.
func (f *future) lookAtActive(ctx context.Context) ([]*root, error) {
	active := slices.DeleteFunc(slices.Clone(f.sets.roots), func(r *root) bool { return r.done || !r.fresh && !r.hasWaiting() && !r.doomed })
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
	k := f.sets
	if err := k.flushNoted(); err != nil {
		return err
	}
	if err := f.withdraw(active); err != nil {
		return err
	}
	if slices.ContainsFunc(active, func(r *root) bool { return r.withdrawn.Name != "" && !r.doomed }) {
		ctx = context.WithoutCancel(ctx)
	}
	going := goingOf(active)
	changing := slices.DeleteFunc(slices.Clone(going), func(r *root) bool { return r.changes == 0 || r.doomed })
	if slices.ContainsFunc(going, (*root).hasWaiting) || f.atEnd && len(k.adrift) > 0 {
		if err := k.placeMembers(f.atEnd); err != nil {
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
		for n < min(len(roots), maxBatch) && rank(roots[n]) == rank(roots[0]) {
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

func (f *future) withdraw(active []*root) error {
	k := f.sets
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
			if withdrawn, err := k.takeAway(r); err == nil {
				r.withdrawn = withdrawn
				if err := k.noteUnflushed(dir); err != nil {
					return err
				}
			} else if store.Fatal(err) {
				return err
			} else {
				r.own, r.cause = broken, job.AsError(err)
			}
		}
		return k.flushNoted()
	})
	if err != nil {
		return err
	}
	// A root that would not go keeps its group as it was.
	weigh(active)
	for _, r := range slices.Backward(leaving) {
		if r.withdrawn.Name != "" && !r.goes() && !r.doomed {
			if err := k.putBack([]*root{r}); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeAway withdraws a standing root. One that will not come back is backed up first, if the job keeps old versions.
func (k *keeper) takeAway(r *root) (store.Parked, error) {
	if r.fresh || r.doomed {
		if err := k.backUp(r.path); err != nil {
			return store.Parked{}, err
		}
	}
	return k.storage.Withdraw(r.path)
}

// keptForItsSet reports whether a standing root that cannot be replaced names a path.
func (k *keeper) keptForItsSet(path string) (bool, error) {
	if k == nil {
		return false, nil
	}
	guards, err := k.guardsOf(path)
	return slices.ContainsFunc(guards, func(r *root) bool { return !r.doomed && !r.goes() }), err
}

// placeMembers is not interrupted, since their roots are away. At the job's end it takes the files too that no root has claimed.
func (k *keeper) placeMembers(atEnd bool) error {
	var batch []store.Parked
	var entries []*job.Entry
	flush := func() error {
		err := k.place(batch, entries)
		batch, entries = batch[:0], entries[:0]
		return err
	}
	err := k.eachParked(context.Background(), func(p store.Parked, e *job.Entry) error {
		holder, err := k.holderOf(p.Path)
		if holder == nil && atEnd || holder != nil && holder.path != p.Path && holder.goes() {
			batch, entries = append(batch, p), append(entries, e)
		}
		if err != nil || len(batch) < maxBatch {
			return err
		}
		return flush()
	})
	return cmp.Or(err, flush())
}

func (k *keeper) place(batch []store.Parked, entries []*job.Entry) (fatal error) {
	for i, err := range k.storage.Place(batch) {
		fatal = cmp.Or(fatal, k.unpark(entries[i], err))
	}
	return fatal
}

// unpark settles a file that is now in place, or gone.
func (k *keeper) unpark(e *job.Entry, failure error) error {
	if err := k.ledger.note(e.Path, isSettled, 0); err != nil {
		return err
	}
	f := unparked(e)
	if failure != nil {
		return k.fail(f, failure)
	}
	k.settle(f, copied, "")
	return nil
}

// raise publishes roots whose members are in place, unless one has failed meanwhile.
func (f *future) raise(ctx context.Context, level []*root) error {
	k := f.sets
	var batch []store.Parked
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
		standing, offset, err := f.ledger.lookUp(r.path)
		if err != nil {
			return err
		}
		switch {
		case r.own != ready && standing != isParked && r.withdrawn.Name != "":
			k.recordHeld(r)
		case r.own != ready:
			continue // the job's end fails what is parked
		case standing == isParked:
			parked, e, _, err := k.parkedAt(offset)
			if err != nil {
				return err
			}
			batch, entries = append(batch, parked), append(entries, e)
		case standing == isSettled && r.withdrawn.Name != "":
			unchanged = append(unchanged, r)
		}
		r.done = true
		f.tell(r)
	}
	err := cmp.Or(k.place(batch, entries), k.putBack(unchanged))
	for _, r := range level {
		k.dropWithdrawn(r.path)
	}
	return err
}

// dropWithdrawn removes the old version of a root, if that is out of sight.
func (k *keeper) dropWithdrawn(path string) {
	if k == nil {
		return
	}
	if r := k.rootAt[path]; r != nil && r.withdrawn.Name != "" {
		k.storage.Drop(r.withdrawn)
		r.withdrawn = store.Parked{}
	}
}

func (k *keeper) putBack(roots []*root) error {
	batch := make([]store.Parked, len(roots))
	for i, r := range roots {
		batch[i], r.withdrawn = r.withdrawn, store.Parked{}
	}
	var fatal error
	for i, err := range k.storage.Place(batch) {
		fatal = cmp.Or(fatal, k.failEntry(&job.Entry{Path: roots[i].path}, err))
	}
	return fatal
}

func (f *future) tell(r *root) {
	if r.partial {
		f.sets.markPartial()
	}
	for _, warning := range r.warnings {
		f.notice(r.path, warning)
	}
	if r.foreign && r.changes > 0 && !r.doomed {
		f.notice(r.path, "this root at the destination is no part of the job, and members of its set have been replaced or deleted")
	}
}

// foreseeEnd notes what the job's end will do to the members of standing roots.
func (p *planner) foreseeEnd(ctx context.Context, x *extras) error {
	k := p.sets
	if k == nil {
		return nil
	}
	if x.doomed.End() > 0 || p.followers.End() > 0 {
		if err := k.flushNoted(); err != nil {
			return err
		}
	}
	err := forwards(ctx, &p.followers, asEntry(func(e *job.Entry) error {
		if fate, err := p.links.fate(e.LinkTo); fate != rewritten || err != nil {
			return err
		}
		if _, err := k.tree.Look(e.Path); err != nil {
			return nil // there is nothing to replace
		}
		if err := k.survey(ctx, e.Path); err != nil {
			return err
		}
		holder, err := k.holderOf(e.LinkTo)
		return cmp.Or(err, k.noteChange(e.Path, holder))
	}))
	if err != nil {
		return err
	}
	err = forwards(ctx, &x.doomed, asEntry(func(e *job.Entry) error { return k.survey(ctx, e.Path) }))
	if err != nil || len(k.roots) == 0 {
		return err
	}
	return forwards(ctx, &x.doomed, asEntry(func(e *job.Entry) error {
		if r := k.rootAt[e.Path]; r != nil {
			r.doomed = true
		}
		guards, err := k.guardsOf(e.Path)
		for _, guard := range guards {
			guard.changes++
		}
		return cmp.Or(err, p.ledger.note(e.Path, isDoomed, 0))
	}))
}
