package swap

import (
	"cmp"
	"context"
	"slices"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
)

// Finish makes the last swap. Deletions and hard links happen inside it, while the roots are withdrawn.
// The sets that cannot be whole are left as they were, and their new files fail.
func (p *publisher) Finish(ctx context.Context, end *engine.Ending) error {
	p.room.stop(ctx)
	if err := end.Plan(ctx); err != nil {
		return err
	}
	if err := p.noteLinksAndDeletions(ctx, end); err != nil {
		return err
	}
	if err := cmp.Or(p.lastSwap(ctx, end), p.markShared(ctx)); err != nil {
		return err
	}
	if err := p.finishShelved(ctx, end); err != nil {
		return err
	}
	if err := p.correctAssumed(ctx); err != nil {
		return err
	}
	return end.Complete(ctx)
}

func (p *publisher) correctAssumed(ctx context.Context) error {
	defer p.OnStorage()()
	return p.assumed.correct(ctx, p.Receiving, p.roots.all)
}

// noteLinksAndDeletions notes what the end of the job will do to the members of existing roots.
func (p *publisher) noteLinksAndDeletions(ctx context.Context, end *engine.Ending) error {
	defer p.OnStorage()()
	if end.Deletes() || end.Links() {
		if err := p.unsynced.sync(ctx); err != nil {
			return err
		}
	}
	err := end.EachNewLink(ctx, func(e *job.Entry) error {
		if _, err := p.tree.Lstat(e.Path); err != nil {
			return nil // There is nothing to replace.
		}
		if err := p.finder.findFor(ctx, e.Path); err != nil {
			return err
		}
		holder, err := p.roots.holderOf(e.LinkTo)
		return cmp.Or(err, p.roots.noteWrite(e.Path, holder, true))
	})
	if err != nil {
		return err
	}
	err = end.EachDeletion(ctx, func(e *job.Entry) error { return p.finder.findFor(ctx, e.Path) })
	if err != nil || len(p.roots.all) == 0 {
		return err
	}
	if err := spareExcludedMembers(ctx, p.Receiving, p.roots, end); err != nil {
		return err
	}
	return end.EachDeletion(ctx, func(e *job.Entry) error {
		if r := p.roots.byPath[e.Path]; r != nil {
			r.toDelete = true
		}
		roots, err := p.roots.naming(e.Path)
		for _, r := range roots {
			r.changes++
		}
		return cmp.Or(err, p.Ledger.Set(e.Path, listing.StateToDelete, 0))
	})
}

// spareExcludedMembers keeps the members of the roots that stay from being deleted merely because the rules exclude them.
func spareExcludedMembers(ctx context.Context, env *engine.Receiving, table *rootTable, end *engine.Ending) error {
	if !deletesExcluded(env.Spec) {
		return nil
	}
	going := make(map[*root]bool)
	err := end.EachDeletion(ctx, func(e *job.Entry) error {
		if r := table.byPath[e.Path]; r != nil {
			going[r] = true
		}
		return nil
	})
	if err != nil {
		return err
	}
	told := make(map[*root]bool)
	return end.SpareDeletions(ctx, func(e *job.Entry) (bool, error) {
		if !env.Rules.ExcludesBelow(".", e.Path, e.Kind == job.Dir) {
			return false, nil
		}
		roots, err := table.naming(e.Path)
		i := slices.IndexFunc(roots, func(r *root) bool { return !going[r] })
		if i >= 0 && !told[roots[i]] {
			told[roots[i]] = true
			env.Results.Notice(roots[i].path, "its excluded members, such as "+job.Printable(e.Path)+", are not deleted while this root stays; exclude it too")
		}
		return i >= 0, err
	})
}

func (p *publisher) lastSwap(ctx context.Context, end *engine.Ending) error {
	defer p.OnStorage()()
	defer p.locks.dirs.dropTickets(ctx)
	// The client runs a job again for a set that has changed, unless something else has failed.
	p.held.rerunFollows = p.Spec.WillRerun && p.Ledger.Failures() == 0
	if err := p.enterOffline(ctx); err != nil {
		return err
	}
	swapper := p.newSwapper(end)
	if err := swapper.run(ctx); err != nil {
		return err
	}
	if err := p.updates.report(ctx, p.Receiving, p.tree, p.roots.all); err != nil {
		return err
	}
	reportSkippedSets(p.Receiving, p.roots.all)
	if err := p.nameHeldBack(ctx, swapper.pendingTree); err != nil {
		return err
	}
	return p.held.failAll(ctx)
}

// endGuard is the engine.Guard that keeps deletions and links from breaking a set.
type endGuard struct {
	dest   storage.WriteFS
	ledger *listing.Ledger
	roots  *rootTable
}

func (g endGuard) Keeps(path string) (why, err error) {
	kept, err := g.roots.mustKeep(path)
	if !kept || err != nil {
		return nil, err
	}
	roots, err := g.roots.naming(path)
	if slices.ContainsFunc(roots, func(r *root) bool { return isSkipped(r.failure()) }) {
		return engine.ErrSetSkipped, err
	}
	return heldBackError(nil, false), err
}

// Deleting removes a root that is withdrawn, as its directory may be deleted next.
func (g endGuard) Deleting(ctx context.Context, path string) {
	if r := g.roots.byPath[path]; r != nil {
		r.discardWithdrawn(ctx, g.dest)
	}
}

func (g endGuard) IsAway(path string) (bool, error) {
	fileState, _, err := g.ledger.Get(path)
	return fileState == listing.StateHeld || g.roots.isWithdrawn(path), err
}

// NeedsDurableLinks is true if a root may be about to appear, since a link may be its member.
func (g endGuard) NeedsDurableLinks() bool { return len(g.roots.all) > 0 }
