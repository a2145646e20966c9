package ftp

import (
	"context"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// locker is the storage.Locker of a Dest.
type locker struct {
	dest   *Dest
	client *Client
}

// NewLockName returns a name for a directory that no other job has.
func (k *locker) NewLockName(ctx context.Context, _ string, kind storage.LockKind) (string, error) {
	return staging.NewLock(noInode, kind, staging.DataSuffix), nil
}

// MakeLock gives a directory a name, and reports whether it had that already.
func (k *locker) MakeLock(ctx context.Context, dir string, name string) (existed bool, err error) {
	file := k.dest.locate(dir) + "/" + name
	if err := k.client.checkName(file); err != nil {
		return false, err
	}
	// Some servers let MKD succeed for a directory that exists.
	replies, err := k.client.exchange(k.client.cleanupCtx, "CWD "+file, "CWD "+k.dest.top, "MKD "+file)
	if err != nil || replies[0].ok() {
		return err == nil, err
	}
	return false, replies[2].err()
}

// RemoveLock removes a name from a directory, or else leaves that to the next job.
func (k *locker) RemoveLock(ctx context.Context, dir string, name string) {
	file := k.dest.locate(dir) + "/" + name
	if k.client.checkName(file) != nil {
		return
	}
	if err := k.client.removeOwn("RMD", file); err != nil {
		staging.Release(name)
	}
}

// Locks returns all the lock names that a directory has now. The roots that
// another job has put there since it was first listed join the catalog.
func (k *locker) Locks(ctx context.Context, dir string) (locks []storage.Lock, err error) {
	l, err := k.client.list(ctx, k.dest.locate(dir), "")
	if err != nil {
		return nil, err
	}
	defer l.close()
	err = l.batches(func(batch []*node) error {
		var unknown []string
		for _, n := range batch {
			if lock, ok := staging.ParseLock(n.name()); ok {
				locks = append(locks, lock)
			} else if known, _ := k.dest.catalog.get(dir, n.name()); known == nil && fileset.NamedLikeRoot(n.name()) {
				unknown = append(unknown, job.Join(dir, n.name()))
			}
		}
		return k.dest.dirs.Refresh(ctx, unknown)
	})
	return locks, err
}
