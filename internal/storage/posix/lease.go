package posix

import (
	"context"
	"errors"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage/staging"
)

// renewLeaseEvery keeps a lease's change time fresh, for hosts that cannot see its lock.
const renewLeaseEvery = time.Minute

var errNoLease = errors.New("no lease could be made")

// lease is a livenessLock in the top of the destination, by which other hosts and containers tell whether
// the job that owns a staged file runs. A job holds it from its first staged file until it has released them all.
type lease struct {
	taking sync.Once
	lock   livenessLock
	// stopRenewing returns once the goroutine that renews the lease has ended. It is nil without a lease.
	stopRenewing func()
}

// take comes before anything is staged. A job that cannot have a lease goes on without, and its death is never proved.
func (l *lease) take(t *destTree) {
	l.taking.Do(func() {
		_ = t.dirs.with(".", func(top *directory) error {
			return preservingDir(top.fd, func() (err error) {
				l.lock, err = holdLivenessLock(top.fd, func(scope lockScope) string {
					return staging.NewLease(top.id, staging.Lease{Target: uint16(t.target()), Scope: uint32(scope)})
				})
				if err != nil {
					return errNoLease // No cause is a reason to make the directory writable.
				}
				return nil
			})
		})
		if l.lock.name == "" {
			return
		}
		// The lease outlasts the job's context, as an interrupted job still has files to release.
		ctx, cancel := context.WithCancel(context.Background())
		var renewing sync.WaitGroup
		renewing.Go(func() { renewLease(ctx, t, l.lock.name) })
		l.stopRenewing = func() {
			cancel()
			renewing.Wait()
		}
	})
}

// forgo keeps the job from taking a lease. It suits one whose files have no names, and so need no owner.
func (l *lease) forgo() { l.taking.Do(func() {}) }

func renewLease(ctx context.Context, t *destTree, name string) {
	for async.Sleep(ctx, renewLeaseEvery) == nil {
		// If this fails, the lock still shows that the job runs.
		_ = t.dirs.with(".", func(top *directory) error { return setModTime(top.fd, name, job.Time{Sec: time.Now().Unix()}) })
	}
}

// end removes the lease, if there is one. If the job leaves files below the top, the lease
// stays without an owner, so that the rerun looks for them even if the source has changed.
func (l *lease) end(t *destTree, leavesFilesBelow func() bool) {
	if l.stopRenewing == nil {
		return
	}
	l.stopRenewing()
	l.stopRenewing = nil
	stays := leavesFilesBelow()
	l.lock.release(func(name string) error {
		return t.dirs.with(".", func(top *directory) error {
			if stays {
				rename := func() error { return renameAt(top.fd, name, staging.WithoutOwner(top.id, name)) }
				if err := preservingDir(top.fd, rename); err == nil {
					return nil
				}
			}
			return removeHidden(top.fd, name)
		})
	})
}
