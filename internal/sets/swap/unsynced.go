package swap

import (
	"cmp"
	"context"
	"sync"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/spill"
)

// unsyncedDirs are directories whose names may not be durable yet. A job that died may have changed
// them, or this one has made a directory or withdrawn a root there. A power loss could undo that,
// so they are synced before any file is replaced or deleted, and before a root appears.
type unsyncedDirs struct {
	env *engine.Receiving

	// mu lets add overlap sync. Calls of sync do not overlap each other, or any other use of the destination's Commit.
	mu    sync.Mutex
	paths spill.Log
	// next is the offset in paths of the first directory that is still to be synced.
	next int64

	// failure is the first error of sync. The directories that it took are not tried again, so no later call may succeed.
	failure error
}

func (u *unsyncedDirs) close() { u.paths.Close() }

func (u *unsyncedDirs) add(dir string) error {
	if u.env.Spec.NoFsync {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	_, err := u.paths.Append([]byte(dir))
	return err
}

func (u *unsyncedDirs) takeBatch() (batch []string, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	seen := make(map[string]bool)
	for u.next < u.paths.End() && len(batch) < engine.MaxBatch {
		record, next, err := u.paths.At(u.next)
		if err != nil {
			return nil, err
		}
		u.next = next
		if dir := string(record); !seen[dir] {
			seen[dir] = true
			batch = append(batch, dir)
		}
	}
	return batch, nil
}

// sync makes these directories durable, and all else that the destination has put off until its Sync.
// It is not interrupted, since that would count as a failure for good.
func (u *unsyncedDirs) sync(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	dest := u.env.Dest
	for more := true; more && u.failure == nil; {
		dirs, err := u.takeBatch()
		errs := make([]error, len(dirs))
		async.Each(len(dirs), dest.Caps().Metadata, func(i int) { errs[i] = dest.SyncDir(ctx, dirs[i]) })
		u.failure = cmp.Or(err, cmp.Or(errs...), dest.Sync(ctx))
		more = len(dirs) == engine.MaxBatch
	}
	return u.failure
}
