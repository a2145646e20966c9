package swap

import (
	"context"
	"maps"
	"slices"

	"haul/internal/job"
	"haul/internal/listing"
)

// rootLocks decides which directories a job must lock against others that write the same sets.
//
// A job swaps a set, or replaces a file where there may be a root, only while it has the lock
// of each directory with a root at or above that file. What it has read of the existing roots
// may be out of date by then, so it reads them again if another job has had such a lock since.
type rootLocks struct {
	dirs   *dirLocks
	ledger *listing.Ledger
	listed *listedFiles
	finder *rootFinder
}

// acquire waits for the locks that some files need, which the caller must release. With refresh it
// also brings what is known of the existing roots up to date, and otherwise leaves that to a later call.
func (l *rootLocks) acquire(ctx context.Context, paths []string, refresh bool) (*heldLocks, error) {
	dirs, err := l.dirsFor(paths)
	if err != nil {
		return nil, err
	}
	locks, err := l.dirs.acquire(ctx, dirs)
	if err != nil {
		return nil, err
	}
	err = l.finder.markStale(locks)
	if err == nil && refresh {
		err = l.finder.refresh(ctx, dirs)
	}
	if err != nil {
		locks.release(ctx)
		return nil, err
	}
	return locks, nil
}

// dirsFor returns the directories whose roots may name some files.
func (l *rootLocks) dirsFor(paths []string) ([]string, error) {
	all, seen := make(map[string]bool), make(map[string]bool)
	for _, path := range paths {
		dir, _ := job.Split(path)
		if seen[dir] {
			continue
		}
		seen[dir] = true
		above, err := l.listed.rootDirsAbove(path)
		if err != nil {
			return nil, err
		}
		for _, dir := range above {
			all[dir] = true
		}
	}
	for dir := range all {
		dirState, _, err := l.ledger.Get(dir)
		if err != nil {
			return nil, err
		}
		if dirState == listing.StateToDelete { // A lock would keep it from being removed.
			delete(all, dir)
		}
	}
	return slices.Sorted(maps.Keys(all)), nil
}

// isContendedAbove reports whether another job has shown itself in a directory whose roots may name a file.
func (l *rootLocks) isContendedAbove(path string) (bool, error) {
	if len(l.dirs.contended) == 0 {
		return false, nil
	}
	dirs, err := l.listed.rootDirsAbove(path)
	return slices.ContainsFunc(dirs, func(dir string) bool { return l.dirs.contended[dir] }), err
}
