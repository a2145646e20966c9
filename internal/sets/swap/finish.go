package swap

import (
	"cmp"
	"context"

	"haul/internal/engine"
	"haul/internal/job"
)

// Finish makes the last swap. Deletions and hard links happen inside it, while the roots are away.
// The sets that cannot be whole are left as they were, and their new files fail.
func (k *publisher) Finish(ctx context.Context, end *engine.Ending) error {
	if err := end.Plan(ctx); err != nil {
		return err
	}
	if err := k.noteEnding(ctx, end); err != nil {
		return err
	}
	if err := k.releaseAll(ctx, end); err != nil {
		return err
	}
	return end.Complete(ctx)
}

func (k *publisher) releaseAll(ctx context.Context, end *engine.Ending) error {
	defer k.OnStorage()()
	defer k.locks.dropTickets(ctx)
	k.rerunFollows = k.Spec.WillRerun && k.Ledger.Failures() == 0
	apply := func(ctx context.Context) error { return end.Apply(ctx, guard{k}) }
	if err := (&future{publisher: k, atEnd: true}).release(ctx, apply); err != nil {
		return err
	}
	if err := k.tellOfNewer(ctx); err != nil {
		return err
	}
	return k.giveUpAll(ctx)
}

// noteEnding notes what the links and deletions will do to the members of the roots at the destination.
func (k *publisher) noteEnding(ctx context.Context, end *engine.Ending) error {
	defer k.OnStorage()()
	if end.Deletes() || end.Links() {
		if err := k.flushNoted(ctx); err != nil {
			return err
		}
	}
	err := end.EachNewLink(ctx, func(e *job.Entry) error {
		if _, err := k.tree.Lstat(e.Path); err != nil {
			return nil // There is nothing to replace.
		}
		if err := k.survey(ctx, e.Path); err != nil {
			return err
		}
		holder, err := k.holderOf(e.LinkTo)
		return cmp.Or(err, k.noteChange(e.Path, holder))
	})
	if err != nil {
		return err
	}
	err = end.EachDeletion(ctx, func(e *job.Entry) error { return k.survey(ctx, e.Path) })
	if err != nil || len(k.roots) == 0 {
		return err
	}
	return end.EachDeletion(ctx, func(e *job.Entry) error {
		if r := k.rootAt[e.Path]; r != nil {
			r.doomed = true
		}
		guards, err := k.guardsOf(e.Path)
		for _, guard := range guards {
			guard.changes++
		}
		return cmp.Or(err, k.Ledger.Set(e.Path, engine.StateToDelete, 0))
	})
}

// guard is the engine.Guard that keeps deletions and links from breaking a set.
type guard struct{ k *publisher }

func (g guard) Keeps(path string) (why, err error) {
	kept, err := g.k.keptForItsSet(path)
	if kept {
		why = heldBack(nil, false)
	}
	return why, err
}

// Deleting removes a root that is withdrawn, as its directory may be deleted next.
func (g guard) Deleting(ctx context.Context, path string) { g.k.dropWithdrawn(ctx, path) }

func (g guard) IsAway(path string) (bool, error) {
	state, _, err := g.k.Ledger.Get(path)
	r := g.k.rootAt[path]
	return state == engine.StateHeld || r != nil && r.withdrawn.Name != "", err
}

// NeedsDurableLinks is true if a root may be about to appear, since a link may be its member.
func (g guard) NeedsDurableLinks() bool { return len(g.k.roots) > 0 }
