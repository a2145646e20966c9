package swap

import (
	"context"
	"sync/atomic"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// dryRunPublisher makes a dry run report what a real job would leave alone for the sake of its sets.
type dryRunPublisher struct {
	movedSetChecker
	// oldDirs has the directories of the job that the destination has. Only the planner uses it.
	oldDirs spill.Queue
	// copiesRoot says that a likely root is listed as copied, and skipsFile that a file is skipped.
	copiesRoot, skipsFile atomic.Bool
}

// deletesExcluded reports whether a job may delete a file that the source still has.
func deletesExcluded(spec *job.Spec) bool { return spec.DeleteExcluded || spec.HasOneSidedRules() }

func (d *dryRunPublisher) Entered(dir *job.Entry, old *storage.Info) error {
	if old == nil || old.Kind != job.Dir || !deletesExcluded(d.Spec) {
		return nil
	}
	return d.oldDirs.Add(dir.Path)
}

func (d *dryRunPublisher) Ended(e *job.Entry, outcome engine.Outcome, _ string) bool {
	switch {
	case outcome == engine.Spared && skipsFiles(d.Spec):
		d.skipsFile.Store(true)
	case outcome == engine.Copied && e.Kind == job.File && mayBeRoot(e):
		d.copiesRoot.Store(true)
	}
	return true
}

func (d *dryRunPublisher) Finish(ctx context.Context, end *engine.Ending) error {
	if d.copiesRoot.Load() && d.skipsFile.Load() { // The members of a new root are known only once it has been sent.
		d.Results.Notice("", "a real run may copy less than is listed: it leaves a set as it is if one of its files is skipped")
	}
	if err := end.Plan(ctx); err != nil {
		return err
	}
	if end.Deletes() && deletesExcluded(d.Spec) {
		if err := d.spareMembers(ctx, end); err != nil {
			return err
		}
	}
	return d.movedSetChecker.Finish(ctx, end)
}

// spareMembers reads the roots that may name an extra, and keeps their excluded members.
func (d *dryRunPublisher) spareMembers(ctx context.Context, end *engine.Ending) error {
	defer d.OnStorage()()
	tree := d.Swapper.Tree(ctx)
	defer tree.Close()
	listed := new(listedFiles)
	defer listed.close()
	roots := &rootTable{ledger: d.Ledger, listed: listed, byPath: make(map[string]*root)}
	defer roots.close()
	finder := newRootFinder(d.Receiving, tree, listed, roots)
	defer finder.close()

	err := d.oldDirs.Drain(1, func(dirs []string) error { return finder.oldDirs.Add(dirs[0]) })
	if err != nil {
		return err
	}
	if err := end.EachDeletion(ctx, func(e *job.Entry) error { return finder.findFor(ctx, e.Path) }); err != nil {
		return err
	}
	return spareExcludedMembers(ctx, d.Receiving, roots, end)
}

func (d *dryRunPublisher) Close(context.Context) { d.oldDirs.Close() }
