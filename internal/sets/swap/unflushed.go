package swap

import (
	"cmp"
	"context"
	"sync"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/spill"
)

// unflushedDirs are directories whose names may not be on storage yet: a job that died
// may have changed them, or this one has made a directory or withdrawn a root there.
// A power loss could undo that, so they are flushed before the order of a set rests on it.
type unflushedDirs struct {
	// mu lets the planner add to them while the publisher is at work.
	mu    sync.Mutex
	paths spill.Log
	// taken is the offset in paths of the first that is still to be flushed.
	taken int64
	// failed is flushNoted's own. What it took is not flushed again, so no later call may succeed.
	failed error
}

func (k *publisher) noteUnflushed(dir string) error {
	if k.Spec.NoFsync {
		return nil
	}
	u := &k.unflushed
	u.mu.Lock()
	defer u.mu.Unlock()
	_, err := u.paths.Append([]byte(dir))
	return err
}

func (u *unflushedDirs) take() (batch []string, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for seen := make(map[string]bool); u.taken < u.paths.End() && len(batch) < engine.MaxBatch; {
		record, next, err := u.paths.At(u.taken)
		if err != nil {
			return nil, err
		}
		if u.taken = next; !seen[string(record)] {
			seen[string(record)], batch = true, append(batch, string(record))
		}
	}
	return batch, nil
}

// flushNoted also flushes what was left to its volume. It must not overlap with publishing.
func (k *publisher) flushNoted(ctx context.Context) error {
	u := &k.unflushed
	for more := true; more && u.failed == nil; {
		dirs, err := u.take()
		errs := make([]error, len(dirs))
		async.Each(len(dirs), k.Dest.Caps().Metadata, func(i int) { errs[i] = k.Dest.SyncDir(ctx, dirs[i]) })
		u.failed, more = cmp.Or(err, cmp.Or(errs...), k.Dest.Sync(ctx)), len(dirs) == engine.MaxBatch
	}
	return u.failed
}
