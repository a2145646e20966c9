package swap

import (
	"cmp"
	"context"
	"time"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

const changedAtDest = "has been replaced or removed at the destination, perhaps by another job"

// destCheck fails the roots of which a file is no longer the job's version at the destination,
// as when another job writes the same set. A swap calls it before, between and after its steps.
type destCheck struct {
	env     *engine.Receiving
	roots   *rootTable
	held    *heldFiles
	copies  *knownCopies
	assumed *assumedFiles
	source  *sourceCheck
	// began is a moment before the first file was compared.
	began time.Time
	// keepsTimes says that a file at the destination was seen to have its source's time. Until then another time proves nothing.
	keepsTimes bool
	// timeSampled says that sampleTime has looked at a file.
	timeSampled bool
}

// statNow describes what is at each path now, whoever has put it there. An item is nil where nothing can be seen.
func statNow(ctx context.Context, env *engine.Receiving, paths ...string) ([]*storage.Info, error) {
	if env.Refresher != nil {
		if err := env.Refresher.Refresh(ctx, paths); err != nil {
			return nil, err
		}
	}
	items, errs := make([]*storage.Info, len(paths)), make([]error, len(paths))
	async.Each(len(paths), env.Dest.Caps().Metadata, func(i int) {
		item, err := env.Dest.Stat(ctx, paths[i])
		// A lookup that was interrupted must not pass for a missing file.
		if storage.IsFatal(err) || ctx.Err() != nil {
			errs[i] = err
		}
		items[i] = item
	})
	return items, cmp.Or(errs...)
}

// sampleTime finds out, from the first file that the job has committed, whether the destination keeps times.
func (c *destCheck) sampleTime(ctx context.Context, committed []*engine.File) error {
	if c.timeSampled || len(committed) == 0 {
		return nil
	}
	c.timeSampled = true
	e := &committed[0].Entry
	items, err := statNow(ctx, c.env, e.Path)
	if err == nil && items[0] != nil && hasTime(ctx, c.env, items[0], e.ModTime) {
		c.keepsTimes = true
	}
	return err
}

// refreshRoots notes which of some roots exist now, and whether another job has written them since this one first looked.
func (c *destCheck) refreshRoots(ctx context.Context, roots []*root) error {
	paths := make([]string, len(roots))
	for i, r := range roots {
		paths[i] = r.path
	}
	items, err := statNow(ctx, c.env, paths...)
	if err != nil {
		return err
	}
	for i, r := range roots {
		r.exists = items[i] != nil && items[i].Kind != job.Dir
		r.replacedByOther = r.replacedByOther || r.exists && items[i].Version() != r.firstVersion
	}
	return nil
}

// beforeSwap checks sets before any name is changed for them.
func (c *destCheck) beforeSwap(ctx context.Context, locks *heldLocks, roots []*root) error {
	scan := c.newScan()
	for _, r := range roots {
		contended, err := c.isContended(r, locks.owner)
		if err != nil {
			return err
		}
		scan.contended[r] = contended
	}
	failIfLocksLost(ctx, locks, roots)
	return scan.run(ctx, roots)
}

// isContended reports whether another job has shown itself at a root, in its directory or at one of its members.
func (c *destCheck) isContended(r *root, locks *dirLocks) (contended bool, err error) {
	contended = r.replacedByOther || locks.contended[r.dir()]
	if contended || !c.copies.anyIsContended() {
		return contended, nil
	}
	err = c.roots.eachListed(r, func(path string, _ listedFile) error {
		found, err := c.copies.isContended(path)
		contended = contended || found
		return err
	})
	return contended, err
}

// failIfLocksLost fails the roots if this job has stood still for so long that another has broken its locks.
func failIfLocksLost(ctx context.Context, locks *heldLocks, roots []*root) {
	if len(roots) > 0 && locks.lost(ctx) {
		for _, r := range roots {
			r.failAsChanged(r.path, "may have been written by another job while this one stood still")
		}
	}
}

// afterMembers checks sets once more after their members have been committed. If one is not whole and another
// job has put up its root meanwhile, that root stands over this job's members, and is removed.
func (c *destCheck) afterMembers(ctx context.Context, locks *heldLocks, roots []*root) error {
	failIfLocksLost(ctx, locks, roots)
	if err := c.newScan().run(ctx, roots); err != nil {
		return err
	}
	for _, r := range roots {
		if r.state != failed || r.destOnly {
			continue
		}
		if !r.isWithdrawn() && r.exists {
			continue // A single commit has turned the old set into the new one.
		}
		if _, err := statNow(ctx, c.env, r.path); err != nil { // This lets a back end that caches listings see the other root.
			return err
		}
		c.removeRoot(ctx, r)
	}
	return nil
}

// afterUnlockedRoots checks the sets whose roots have appeared in a directory that could not be locked. Another job's
// whole swap may have come between this job's last check and its root, which is then removed again. A root
// that has been replaced since is left to the job that did so, which makes the same check.
func (c *destCheck) afterUnlockedRoots(ctx context.Context, roots []*root) error {
	roots = where(roots, func(r *root) bool { return r.state == ready })
	scan := c.newScan()
	scan.mayBeGone = true
	if err := scan.run(ctx, roots); err != nil {
		return err
	}
	for _, r := range roots {
		if r.state != failed {
			continue
		}
		c.held.reportFailedRoot(ctx, r)
		replaced, err := c.isReplaced(ctx, r)
		if err != nil {
			return err
		}
		if !replaced {
			c.removeRoot(ctx, r)
		}
	}
	return nil
}

// removeRoot removes the file under a root's name, if there is one, without a backup.
func (c *destCheck) removeRoot(ctx context.Context, r *root) {
	if withdrawn, err := c.env.Swapper.Withdraw(ctx, r.path); err == nil {
		c.env.Dest.Discard(ctx, withdrawn)
	}
}

// isReplaced reports whether the file under a root's name is known not to be the one that this job has put there.
func (c *destCheck) isReplaced(ctx context.Context, r *root) (bool, error) {
	items, err := statNow(ctx, c.env, r.path)
	if err != nil || items[0] == nil {
		return true, err
	}
	known, same, err := c.copies.recognize(r.path, items[0])
	return known && !same, err
}
