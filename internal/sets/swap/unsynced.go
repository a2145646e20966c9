package swap

import (
	"cmp"
	"context"
	"slices"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/spill"
)

// unsyncedDirs are directories whose names may not be durable yet. A job that died may have changed
// them, or this one has made a directory or withdrawn a root there. A power loss could undo that,
// so they are synced before any file is replaced or deleted, and before a root appears.
type unsyncedDirs struct {
	env *engine.Receiving

	// Calls of sync may overlap add, but not each other or any other use of the destination's Commit.
	paths spill.Queue
	// failure is the first error of sync. The directories that it took are not tried again, so no later call may succeed.
	failure error
}

func (u *unsyncedDirs) close() { u.paths.Close() }

func (u *unsyncedDirs) add(dir string) error {
	if u.env.Spec.NoFsync {
		return nil
	}
	return u.paths.Add(dir)
}

// sync makes these directories durable, and all else that the destination has put off until its Sync.
// It is not interrupted, since that would count as a failure for good.
func (u *unsyncedDirs) sync(ctx context.Context) error {
	if u.failure != nil {
		return u.failure
	}
	ctx = context.WithoutCancel(ctx)
	dest := u.env.Dest
	err := u.paths.Drain(engine.MaxBatch, func(dirs []string) error {
		slices.Sort(dirs)
		dirs = slices.Compact(dirs)
		errs := make([]error, len(dirs))
		async.Each(len(dirs), dest.Caps().Metadata, func(i int) { errs[i] = dest.SyncDir(ctx, dirs[i]) })
		return cmp.Or(errs...)
	})
	u.failure = cmp.Or(err, dest.Sync(ctx))
	return u.failure
}
