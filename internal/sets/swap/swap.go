package swap

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
)

// swapper is one swap of all the groups that are ready.
type swapper struct {
	evaluator
	// end is nil unless atEnd.
	end *engine.Ending

	locks    *rootLocks
	unsynced *unsyncedDirs
	source   *sourceCheck
	dest     *destCheck
}

// newSwapper takes the job's Ending for the last swap, and nil for any other.
func (p *publisher) newSwapper(end *engine.Ending) *swapper {
	pending := &pendingTree{env: p.Receiving, atEnd: end != nil, current: p.tree, listed: p.listed, roots: p.roots, held: p.held}
	return &swapper{evaluator: evaluator{pending, p.offline}, end: end, locks: p.locks, unsynced: p.unsynced, source: p.source, dest: p.dest}
}

// run swaps the groups that are ready, if their files are still the versions that the job saw, at both ends.
// The last swap deletes and links once the members are in place and before the roots appear, even if there is nothing to swap.
func (s *swapper) run(ctx context.Context) error {
	defer s.env.OnStorage()()
	active, err := s.evaluateActive(ctx)
	if err != nil {
		return err
	}
	paths, replaces := s.pathsToLock(active)
	if len(paths) == 0 {
		return s.deleteAndLink(ctx)
	}
	locks, err := s.locks.acquire(ctx, paths, replaces)
	if err != nil {
		return err
	}
	defer locks.release(ctx)
	// Another job may have put up further roots before this one had the locks.
	active, err = s.evaluateActive(ctx)
	if err != nil {
		return err
	}
	if err := s.source.check(ctx, where(active, (*root).groupIsReady), s.atEnd); err != nil {
		return err
	}
	propagate(active)
	if err := s.dest.refreshRoots(ctx, active); err != nil {
		return err
	}
	if err := s.dest.beforeSwap(ctx, locks, where(active, (*root).groupIsReady)); err != nil {
		return err
	}
	propagate(active)
	return s.swap(ctx, locks, active)
}

// swap withdraws the old roots, commits the members, and commits the new roots. Each
// step is durable before the next. Once a root is withdrawn, no interruption stops them.
func (s *swapper) swap(ctx context.Context, locks *heldLocks, active []*root) error {
	uninterrupted := context.WithoutCancel(ctx)
	if err := s.unsynced.sync(ctx); err != nil {
		return err
	}
	if err := s.withdrawRoots(uninterrupted, active); err != nil {
		return err
	}
	if slices.ContainsFunc(active, func(r *root) bool { return r.shelved || r.isWithdrawn() && !r.toDelete }) {
		ctx = uninterrupted
	}
	swapping := where(active, (*root).groupIsReady)
	if slices.ContainsFunc(swapping, (*root).membersChange) || s.takesUnclaimed() {
		if err := s.commitMembers(uninterrupted); err != nil {
			return err
		}
	}
	if err := s.deleteAndLink(ctx); err != nil {
		return err
	}
	changed := where(swapping, func(r *root) bool { return r.changes > 0 && !r.toDelete })
	if err := s.dest.afterMembers(ctx, locks, changed); err != nil {
		return err
	}
	unlocked := where(swapping, func(r *root) bool {
		return s.locks.dirs.ineffective[r.dir()] && !r.toDelete && (r.hasNew || r.isWithdrawn())
	})
	innermostFirst := func(r *root) int { return r.height }
	err := byLevel(swapping, innermostFirst, func(level []*root) error {
		failOfflineWithGroup(level, active)
		return s.commitRoots(uninterrupted, level)
	})
	if err != nil {
		return err
	}
	return s.dest.afterUnlockedRoots(uninterrupted, unlocked)
}

func (s *swapper) deleteAndLink(ctx context.Context) error {
	if !s.atEnd {
		return nil
	}
	return s.end.Apply(ctx, endGuard{s.env.Dest, s.env.Ledger, s.roots})
}

// evaluateActive returns the roots that have something to do, with their states and their groups' up to date.
func (s *swapper) evaluateActive(ctx context.Context) ([]*root, error) {
	active := where(s.roots.all, func(r *root) bool { return !r.done && (r.hasNew || r.membersChange() || r.toDelete) })
	for _, r := range active {
		// A root on tape may name this one or its members, and is withdrawn only in the last swap.
		nearRootOnTape, err := s.offline.anyAbove(r.path)
		r.postponed = nearRootOnTape && !s.atEnd
		if err := cmp.Or(err, s.evaluate(ctx, r)); err != nil {
			return nil, err
		}
	}
	propagate(active)
	return active, nil
}

// takesUnclaimed reports whether this swap commits held files that belong to no root.
func (s *swapper) takesUnclaimed() bool { return s.atEnd && len(s.held.unclaimed) > 0 }

// pathsToLock returns the files whose directories the swap must lock, and whether it replaces or deletes any member.
func (s *swapper) pathsToLock(active []*root) (paths []string, replaces bool) {
	for _, r := range active {
		if r.groupIsReady() || r.toDelete {
			paths = append(paths, r.path)
			replaces = replaces || r.changes > 0 || r.oldIsOffline
		}
	}
	if s.takesUnclaimed() {
		return slices.AppendSeq(paths, maps.Values(s.held.unclaimed)), true
	}
	return paths, replaces
}

// byLevel sorts roots by a rank and visits them in that order, in batches of one rank.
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

// needsWithdrawal is false where a single commit turns the old set into the new one.
// It is false for a root that only the destination has too, which is shelved instead.
func (r *root) needsWithdrawal() bool {
	return r.exists && !r.destOnly && (r.toDelete || r.oldIsOffline || r.changes > 1 || r.changes == 1 && (r.hasNew || r.additions > 0))
}

// withdrawRoots gives hidden names to the old roots of the sets that are swapped or deleted, the outermost first.
func (s *swapper) withdrawRoots(ctx context.Context, active []*root) error {
	var leaving []*root
	for _, r := range active {
		kept, err := s.roots.mustKeep(r.path)
		if err != nil {
			return err
		}
		if (r.needsWithdrawal() || r.needsShelving()) && (r.toDelete && !kept || !r.toDelete && r.groupIsReady()) {
			leaving = append(leaving, r)
		}
	}
	outermostFirst := func(r *root) int { return -r.oldHeight }
	err := byLevel(leaving, outermostFirst, func(level []*root) error {
		for _, r := range level {
			if err := s.withdraw(ctx, r); err != nil {
				return err
			}
		}
		return s.unsynced.sync(ctx)
	})
	if err != nil {
		return err
	}
	// If one root could not be withdrawn, its whole group stays as it was.
	propagate(active)
	for _, r := range slices.Backward(leaving) {
		if r.shelved && !r.groupIsReady() {
			r.shelved = false
			if err := unshelve(ctx, s.env, s.unsynced, []string{r.path}); err != nil {
				return err
			}
		}
		if r.isWithdrawn() && !r.groupIsReady() && !r.toDelete {
			if err := s.restore(ctx, []*root{r}); err != nil {
				return err
			}
		}
	}
	return nil
}

// withdraw withdraws one root, or else fails it. A root that will not be restored is backed up first, if the job keeps old versions.
func (s *swapper) withdraw(ctx context.Context, r *root) (fatal error) {
	if r.destOnly {
		return s.shelve(ctx, r)
	}
	var withdrawn storage.Staged
	var err error
	if (r.hasNew || r.toDelete) && s.env.Backups != nil {
		err = s.env.Backups.BackUp(ctx, r.path)
	}
	if err == nil {
		withdrawn, err = s.env.Swapper.Withdraw(ctx, r.path)
	}
	switch {
	case err == nil:
		r.withdrawn = withdrawn
		return s.unsynced.add(r.dir())
	case storage.IsFatal(err):
		return err
	}
	r.fail(job.AsError(err))
	return nil
}

// restore gives withdrawn roots their names back.
func (s *swapper) restore(ctx context.Context, roots []*root) (fatal error) {
	batch := make([]storage.Staged, len(roots))
	for i, r := range roots {
		batch[i], r.withdrawn = r.withdrawn, storage.Staged{}
	}
	for i, err := range s.env.Dest.Commit(ctx, batch) {
		fatal = cmp.Or(fatal, s.env.Results.FailEntry(ctx, &job.Entry{Path: roots[i].path}, err))
	}
	return fatal
}

// commitMembers commits the held files of the groups that are ready, except for their roots.
// At the end of the job it also commits the files that no root has claimed.
func (s *swapper) commitMembers(ctx context.Context) error {
	var batch []heldFile
	err := s.held.each(ctx, func(f heldFile) error {
		holder, err := s.roots.holderOf(f.Path)
		if err != nil {
			return err
		}
		if holder == nil && s.atEnd || holder != nil && holder.path != f.Path && holder.groupIsReady() {
			batch = append(batch, f)
		}
		if len(batch) == engine.MaxBatch {
			err = s.held.commit(ctx, batch)
			batch = batch[:0]
		}
		return err
	})
	return cmp.Or(err, s.held.commit(ctx, batch))
}

// commitRoots makes roots of one height appear, unless one of their members has failed during the swap.
// A root that has no new version gets its old one back.
func (s *swapper) commitRoots(ctx context.Context, level []*root) error {
	var batch []heldFile
	var unchanged []*root
	for _, r := range level {
		if err := s.evaluate(ctx, r); err != nil {
			return err
		}
		for _, need := range r.needs {
			if need.state == failed && r.state == ready {
				r.fail(need.cause)
			}
		}
		fileState, offset, err := s.env.Ledger.Get(r.path)
		if err != nil {
			return err
		}
		switch {
		case r.state != ready && fileState != listing.StateHeld && r.isWithdrawn():
			s.held.reportFailedRoot(ctx, r)
		case r.state != ready:
			continue // If it is held, it fails at the end of the job.
		case fileState == listing.StateHeld:
			f, _, err := heldFileAt(&s.held.log, offset)
			if err != nil {
				return err
			}
			batch = append(batch, f)
		case fileState == listing.StateInPlace && r.isWithdrawn():
			unchanged = append(unchanged, r)
		}
		r.done = true
		s.reportWarnings(r)
	}
	err := cmp.Or(s.held.commit(ctx, batch), s.restore(ctx, unchanged), s.unshelveWhole(ctx, level))
	for _, r := range level {
		r.discardWithdrawn(ctx, s.env.Dest)
	}
	if err != nil || !s.atEnd {
		return err
	}
	return s.end.RetryLinks(ctx) // A further name of one of these roots may be a member of a higher one.
}

func (s *swapper) reportWarnings(r *root) {
	results := s.env.Results
	if r.partial {
		results.Amend(markPartial)
	}
	for _, warning := range r.warnings {
		results.Notice(r.path, warning)
	}
	if r.destOnly && r.changes > 0 && !r.toDelete {
		results.Notice(r.path, "this root at the destination is no part of the job, and members of its set have been replaced or deleted")
	}
}

func markPartial(s *job.Summary) { s.Partial = true }
