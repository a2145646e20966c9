package swap

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
)

// This file has what the publisher does about other jobs that write the same sets.
//
// A job swaps a set, or replaces a file where there may be a root, only while it has the lock
// of each directory with a root at or above that file. What it has read of the standing roots
// may be out of date by then, so it reads them again if another job has had such a lock since.

// dirsToLock returns the directories whose roots may name some files.
func (k *publisher) dirsToLock(paths []string) ([]string, error) {
	all, seen := make(map[string]bool), make(map[string]bool)
	for _, path := range paths {
		dir, _ := job.Split(path)
		if seen[dir] {
			continue
		}
		seen[dir] = true
		above, err := k.listedFiles.rootDirsAbove(path)
		if err != nil {
			return nil, err
		}
		for _, dir := range above {
			all[dir] = true
		}
	}
	for dir := range all {
		standing, _, err := k.Ledger.Get(dir)
		if err != nil {
			return nil, err
		}
		if standing == engine.StateToDelete { // a lock would keep it from being removed
			delete(all, dir)
		}
	}
	return slices.Sorted(maps.Keys(all)), nil
}

// lock waits for the locks that some files need, which the caller must release. With resurvey it
// also brings what is known of the standing roots up to date, and else leaves that to a later call.
func (k *publisher) lock(ctx context.Context, paths []string, resurvey bool) (*heldLocks, error) {
	dirs, err := k.dirsToLock(paths)
	if err != nil {
		return nil, err
	}
	held, err := k.locks.acquire(ctx, dirs)
	if err != nil {
		return nil, err
	}
	for _, dir := range held.disturbed() {
		if err == nil {
			err = k.outdated.Put(dir, spill.Value{1})
		}
	}
	if err == nil && resurvey {
		err = k.surveyAgain(ctx, dirs)
	}
	if err != nil {
		held.release(ctx)
		return nil, err
	}
	return held, nil
}

// nearRoots returns those of some files that lie at or below a directory which may have a root.
func (k *publisher) nearRoots(files []*engine.File) (near []*engine.File, err error) {
	var lastDir string
	var above []string
	for _, f := range files {
		if dir, _ := job.Split(f.Entry.Path); dir != lastDir {
			lastDir = dir
			above, err = k.listedFiles.rootDirsAbove(f.Entry.Path)
		}
		if err != nil {
			return nil, err
		}
		if len(above) > 0 {
			near = append(near, f)
		}
	}
	return near, nil
}

func pathsOf(files []*engine.File) []string {
	paths := make([]string, len(files))
	for i, f := range files {
		paths[i] = f.Entry.Path
	}
	return paths
}

// noteTaken finds the new files whose names another job has taken since they were compared.
// Such a file replaces that job's, which a root may name by now.
func (k *publisher) noteTaken(ctx context.Context, files []*engine.File) error {
	taken, err := FindTaken(ctx, k.Receiving, files)
	for _, f := range taken {
		err = cmp.Or(err, k.copies.noteRival(f.Entry.Path))
	}
	return err
}

// FindTaken returns the new files of a batch whose names are in use by now, and marks them as replacing.
func FindTaken(ctx context.Context, r *engine.Receiving, files []*engine.File) (taken []*engine.File, err error) {
	fresh := filtered(files, func(f *engine.File) bool { return !f.Replaces && f.Entry.Part == nil })
	if len(fresh) == 0 {
		return nil, nil
	}
	items, err := statNow(ctx, r, pathsOf(fresh))
	for i, have := range items {
		if have != nil && have.Kind != job.Dir {
			fresh[i].Replaces = true
			fresh[i].Flags |= flagTaken
			taken = append(taken, fresh[i])
		}
	}
	return taken, err
}

// hasRival reports whether a file would replace what another job may be making a set of.
// If both jobs replaced each other's files as they came, neither would ever have a whole set.
func (k *publisher) hasRival(f *engine.File) (bool, error) {
	if isTaken(f) || len(k.locks.contended) == 0 {
		return isTaken(f), nil
	}
	dirs, err := k.listedFiles.rootDirsAbove(f.Entry.Path)
	return slices.ContainsFunc(dirs, func(dir string) bool { return k.locks.contended[dir] }), err
}

// lookAtRoots notes which of some roots stand now, and whether another job has written them since this one first looked.
func (k *publisher) lookAtRoots(ctx context.Context, roots []*root) error {
	paths := make([]string, len(roots))
	for i, r := range roots {
		paths[i] = r.path
	}
	items, err := k.statNow(ctx, paths)
	for i, have := range items {
		r := roots[i]
		r.standing = have != nil && have.Kind != job.Dir
		r.overtaken = r.overtaken || r.standing && have.Version() != r.firstVersion
	}
	return err
}

// checkDest looks at sets before anything is renamed for them.
func (k *publisher) checkDest(ctx context.Context, held *heldLocks, roots []*root) error {
	c := k.newDestCheck()
	for _, r := range roots {
		contested, err := k.isContested(r)
		if err != nil {
			return err
		}
		c.contested[r] = contested
	}
	return c.runUnder(ctx, held, roots)
}

// runUnder is run for a job that holds locks, unless it has stood still so long that another has broken them.
func (c *destCheck) runUnder(ctx context.Context, held *heldLocks, roots []*root) error {
	if len(roots) > 0 && held.broken(ctx) {
		for _, r := range roots {
			r.holdBack(r.path, "may have been written by another job while this one stood still")
		}
	}
	return c.run(ctx, roots)
}

// checkPlaced looks at sets once more after their members have been renamed. If one is not whole
// and another job has put up its root meanwhile, that stands over this job's members, and is removed.
func (k *publisher) checkPlaced(ctx context.Context, held *heldLocks, roots []*root) error {
	if err := k.newDestCheck().runUnder(ctx, held, roots); err != nil {
		return err
	}
	for _, r := range roots {
		if r.own != broken || r.foreign {
			continue
		}
		if r.withdrawn.Name == "" && r.standing {
			continue // a single rename has turned the old set into the new
		}
		if _, err := k.statNow(ctx, []string{r.path}); err != nil {
			return err
		}
		if withdrawn, err := k.Swapper.Withdraw(ctx, r.path); err == nil {
			k.Dest.Discard(ctx, withdrawn)
		}
	}
	return nil
}

// unlockedRoots returns those of some roots that are about to appear in a directory whose lock keeps no other job out.
func (k *publisher) unlockedRoots(roots []*root) []*root {
	return slices.DeleteFunc(slices.Clone(roots), func(r *root) bool {
		dir, _ := job.Split(r.path)
		return !k.locks.ineffective[dir] || r.doomed || !r.fresh && r.withdrawn.Name == ""
	})
}

// checkRaised looks at sets whose roots have appeared without a lock. Another job's whole swap may have come
// between this one's last look and its root, which is then removed again. A root that has been
// replaced since is left to the job that did so, which makes the same check.
func (k *publisher) checkRaised(ctx context.Context, roots []*root) error {
	roots = slices.DeleteFunc(roots, func(r *root) bool { return r.own != ready })
	c := k.newDestCheck()
	c.mayBeGone = true
	if err := c.run(ctx, roots); err != nil {
		return err
	}
	for _, r := range roots {
		if r.own != broken {
			continue
		}
		k.recordHeld(ctx, r)
		replaced, err := k.isReplaced(ctx, r)
		if err != nil {
			return err
		}
		if replaced {
			continue
		}
		if withdrawn, err := k.Swapper.Withdraw(ctx, r.path); err == nil {
			k.Dest.Discard(ctx, withdrawn)
		}
	}
	return nil
}

// isReplaced reports whether the file under a root's name is known not to be the one that this job has put there.
func (k *publisher) isReplaced(ctx context.Context, r *root) (bool, error) {
	items, err := k.statNow(ctx, []string{r.path})
	if err != nil || items[0] == nil {
		return true, err
	}
	known, same, err := k.copies.recognise(r.path, items[0])
	return known && !same, err
}
