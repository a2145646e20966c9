package queue

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/async"
)

// A runner may work on jobs for as long as it has a lease: a directory with one empty file, the beat, which it keeps renaming.
// Another process revokes the lease by removing a beat that it has seen under one name for leaseTime. That fails if the runner
// has renamed it after all. The runner stops its jobs well before then, so no two clocks are ever compared.
const (
	beatEvery = 2 * time.Second
	// leaseHeldFor is how long a runner works on after its last beat.
	leaseHeldFor = 30 * time.Second
	leaseTime    = 60 * time.Second

	beatPrefix = "beat."
	// lockFile is locked for as long as the runner lives. Only processes on the same host trust it, since locks may be local to a host.
	lockFile = "lock"
)

var errLeaseLost = errors.New("the running jobs were stopped, because their lease in the directory for jobs could not be renewed")

// hostKey tells hosts apart, even two that have the same name.
func hostKey(node string) string {
	machine, _ := os.ReadFile("/etc/machine-id")
	return hashKey(node, string(machine))
}

// lease is a runner's own lease.
type lease struct {
	store store
	// runner is the name of the lease's directory.
	runner string
	// lock is nil if the file system has no locks.
	lock  *os.File
	beats int
	taken time.Time
}

func (q *Queue) takeLease() (*lease, error) {
	l := &lease{store: q.store, runner: q.host + "." + NewID(), taken: time.Now()}
	scratch := q.store.scratchPath()
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := os.Mkdir(scratch, dirMode); err != nil {
		return nil, err
	}
	if err := touch(filepath.Join(scratch, beatName(0))); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(scratch, lockFile), os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		l.lock = lock
	} else if err := errors.Join(lock.Close(), os.Remove(lock.Name())); err != nil {
		return nil, err
	}
	if err := renameDir(scratch, l.dir()); err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

func beatName(n int) string { return fmt.Sprint(beatPrefix, n) }

func (l *lease) dir() string { return l.store.path(runnersDir, l.runner) }

// keep renews the lease until ctx ends. It calls lost if that has failed for too long, even while a renewal hangs.
func (l *lease) keep(ctx context.Context, lost func()) {
	watchdog := time.AfterFunc(leaseHeldFor-time.Since(l.taken), lost)
	defer watchdog.Stop()
	for async.Sleep(ctx, beatEvery) == nil {
		began := time.Now()
		next := beatName(l.beats + 1)
		err := os.Rename(filepath.Join(l.dir(), beatName(l.beats)), filepath.Join(l.dir(), next))
		if isGone(err) {
			var isRenamed bool
			isRenamed, err = exists(l.dir(), next) // NFS may have repeated the request.
			if err == nil && !isRenamed {
				lost()
				return
			}
		}
		if err == nil {
			l.beats++
			watchdog.Reset(leaseHeldFor - time.Since(began))
		}
	}
}

// release gives the lease up. All work under it must have stopped.
func (l *lease) release() {
	if l.lock != nil {
		_ = unix.Flock(int(l.lock.Fd()), unix.LOCK_UN) // A child between fork and exec would keep the lock.
		l.lock.Close()
	}
	_ = l.store.removeDir(l.dir()) // If this fails, the lease runs out.
}

// probeLock tests the lock of a runner on this host. isKnown is false for other runners, and where there are no locks.
func (q *Queue) probeLock(runner string) (isAlive, isKnown bool) {
	if !strings.HasPrefix(runner, q.host+".") {
		return false, false
	}
	lock, err := os.Open(q.store.path(runnersDir, runner, lockFile))
	if err != nil {
		return false, false
	}
	defer lock.Close()
	err = unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	isAlive = errors.Is(err, unix.EWOULDBLOCK)
	return isAlive, isAlive || err == nil
}

// HasRunner reports whether a process on this host is known to run the queue. If so, that process will see every job
// that was submitted, retried or cancelled before the call. If not, the caller starts one: a second does no harm.
func (q *Queue) HasRunner() bool {
	runners, _ := readNames(q.store.path(runnersDir))
	return slices.ContainsFunc(runners, func(runner string) bool {
		isAlive, _ := q.probeLock(runner)
		return isAlive
	})
}

// leaseWatch finds out which runners are dead. It belongs to one goroutine.
type leaseWatch struct {
	queue *Queue
	seen  map[string]sighting
}

// sighting says since when a runner's beat has had one name.
type sighting struct {
	beat  string
	since time.Time
}

func (q *Queue) newLeaseWatch() *leaseWatch { return &leaseWatch{q, map[string]sighting{}} }

// isDead reports whether a runner has surely stopped working. It revokes a lease that has run out.
func (w *leaseWatch) isDead(runner string) bool {
	st := w.queue.store
	dir := st.path(runnersDir, runner)
	names, err := readNames(dir)
	if isGone(err) {
		delete(w.seen, runner)
		return true
	}
	if err != nil {
		return false
	}
	var beat string
	if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, beatPrefix) }); i >= 0 {
		beat = names[i]
	}
	last, ok := w.seen[runner]
	if !ok || last.beat != beat {
		last = sighting{beat, time.Now()}
		w.seen[runner] = last
	}
	isAlive, isKnown := w.queue.probeLock(runner)
	// A runner on this host that is alive keeps its jobs, even if it has been stopped for long.
	if isAlive || !isKnown && time.Since(last.since) < leaseTime {
		return false
	}
	if beat != "" && os.Remove(filepath.Join(dir, beat)) != nil {
		return false
	}
	delete(w.seen, runner)
	err = st.removeDir(dir)
	return err == nil || isGone(err)
}

// living returns the runners that may still be at work, and revokes the leases of the others.
func (w *leaseWatch) living() (map[string]bool, error) {
	runners, err := readNames(w.queue.store.path(runnersDir))
	living := map[string]bool{}
	for _, runner := range runners {
		living[runner] = !w.isDead(runner)
	}
	for runner := range w.seen {
		if !living[runner] && err == nil {
			delete(w.seen, runner)
		}
	}
	return living, err
}

// takeFrom frees a job of a runner that no longer works on it.
func (q *Queue) takeFrom(id, runner string) (*stored, error) {
	return q.update(id, func(s *stored) error {
		if s.Holder != runner {
			return errUnchanged
		}
		s.orphan(q.store.readLive(s))
		return nil
	})
}
