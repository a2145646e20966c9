package swap

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/retry"
	"haul/internal/storage"
)

const (
	// heartbeatEvery is how often a job that holds locks shows that it is alive.
	heartbeatEvery = 2 * time.Second
	// A lock is broken once it has shown no life for lockTimeout, or for stoppedLockTimeout
	// if its process is known to exist. That of a process which is known to be dead is broken at once.
	lockTimeout        = 10 * time.Second
	stoppedLockTimeout = time.Minute
	// noticeAfter is how long a job waits for a lock before it tells the user.
	noticeAfter = 3 * time.Second
	// maxTickets bounds the tickets that a job keeps in directories which it does not hold.
	maxTickets = 1024
)

// dirLocks keeps jobs from changing the sets of one directory at the same time. It needs
// no more of storage than making, listing and removing names, and compares no clocks.
//
// A job makes a lock name of its own and then lists the directory. If it sees another job's,
// it removes its own and tries again later. If not, it has the lock.
//
// It also leaves a second name there, its ticket, and removes the tickets of other jobs. So a job
// whose ticket is still there knows that nobody has had the lock since it had, and need not list.
// A directory that takes no names or cannot be listed goes unlocked.
//
// One goroutine at a time may use it.
type dirLocks struct {
	storage     storage.Locker
	parallelism int
	notice      func(path, text string)
	// tickets are this job's, by directory. contended has the directories where another job has shown itself.
	tickets   map[string]string
	contended map[string]bool
	// ineffective has the directories that have gone unlocked.
	ineffective map[string]bool
}

// dirLock is one attempt at a directory.
type dirLock struct {
	dir string
	// name is empty while the directory has none of this attempt's. heartbeat is the latest sign of life.
	name, heartbeat, ticket string
	// stale says that another job may have changed the directory's sets since this one last had the lock.
	stale, contended bool
	// hidden says that a listing did not show this attempt's name, and so would not show another job's.
	hidden bool
	// others are the lock names of other jobs that may be alive.
	others []storage.Lock
}

// heldLocks are those of one call of acquire. They must be released.
type heldLocks struct {
	owner      *dirLocks
	locks      []*dirLock
	since      time.Time
	stop       context.CancelFunc
	heartbeats sync.WaitGroup
}

func newDirLocks(locker storage.Locker, parallelism int, notice func(path, text string)) *dirLocks {
	return &dirLocks{
		storage: locker, parallelism: parallelism, notice: notice,
		tickets: make(map[string]string), contended: make(map[string]bool), ineffective: make(map[string]bool),
	}
}

// acquire waits until it has the locks of all the directories. It holds none while it waits, so jobs cannot deadlock.
func (l *dirLocks) acquire(ctx context.Context, dirs []string) (*heldLocks, error) {
	held := &heldLocks{owner: l}
	for _, dir := range dirs {
		held.locks = append(held.locks, &dirLock{dir: dir, ticket: l.tickets[dir]})
	}
	var silent silentLocks
	began, notified := time.Now(), false
	var contention retry.Contention
	for {
		started := time.Now()
		held.each(func(lock *dirLock) { l.try(ctx, lock) })
		for _, lock := range held.locks {
			l.record(lock)
		}
		blocked := slices.IndexFunc(held.locks, func(lock *dirLock) bool { return len(lock.others) > 0 })
		if blocked < 0 && ctx.Err() == nil { // An interrupted listing may have missed another job.
			held.since = started
			held.startHeartbeat(ctx)
			return held, nil
		}
		held.each(func(lock *dirLock) { l.unlock(ctx, lock) })
		if err := ctx.Err(); err != nil {
			l.dropTickets(ctx) // A ticket would vouch for that listing to a later attempt.
			return nil, err
		}
		if !notified && time.Since(began) > noticeAfter {
			notified = true
			l.notice(held.locks[blocked].dir, "waiting for another job that is replacing a set here; one that has stopped is waited for a minute at most")
		}
		silent = silent.breakDead(ctx, l.storage, held.locks)
		if err := async.Sleep(ctx, contention.Next(time.Since(started))); err != nil {
			return nil, err
		}
	}
}

func (l *dirLocks) record(lock *dirLock) {
	if lock.contended {
		l.contended[lock.dir] = true
	}
	if lock.name == "" || lock.hidden {
		l.ineffective[lock.dir] = true
	}
	if lock.ticket == "" {
		delete(l.tickets, lock.dir)
	} else {
		l.tickets[lock.dir] = lock.ticket
	}
}

// try makes one attempt at a directory, and leaves the names that stand in the way in lock.others.
func (l *dirLocks) try(ctx context.Context, lock *dirLock) {
	lock.others = nil
	lock.name = l.create(ctx, lock.dir, storage.LockHeld)
	if lock.name == "" {
		return
	}
	if lock.ticket == "" {
		lock.ticket = l.create(ctx, lock.dir, storage.LockTicket)
	} else {
		existed, err := l.storage.MakeLock(ctx, lock.dir, lock.ticket)
		if existed {
			return
		}
		lock.contended = lock.contended || err == nil
	}
	lock.stale = true
	tickets := l.findOthers(ctx, lock)
	if len(lock.others) == 0 && len(tickets) > 0 {
		for _, ticket := range tickets {
			l.storage.RemoveLock(ctx, lock.dir, ticket)
		}
		l.findOthers(ctx, lock) // One of those jobs may have taken the lock since the first listing.
	}
	if len(lock.others) > 0 && lock.ticket != "" {
		l.storage.RemoveLock(ctx, lock.dir, lock.ticket)
		lock.ticket = ""
	}
}

// create makes a new lock name in a directory. It returns an empty name if the directory takes none.
func (l *dirLocks) create(ctx context.Context, dir string, kind storage.LockKind) string {
	name, err := l.storage.NewLockName(ctx, dir, kind)
	if err == nil {
		_, err = l.storage.MakeLock(ctx, dir, name)
	}
	if err != nil {
		return ""
	}
	return name
}

// findOthers sets lock.others, and returns the tickets of other jobs that may be alive.
func (l *dirLocks) findOthers(ctx context.Context, lock *dirLock) (tickets []string) {
	found, _ := l.storage.Locks(ctx, lock.dir) // A directory that cannot be listed goes unlocked.
	lock.hidden = !slices.ContainsFunc(found, func(other storage.Lock) bool { return other.Name == lock.name })
	for _, other := range found {
		switch {
		case other.Name == lock.name || other.Name == lock.ticket:
		case other.Dead:
			l.storage.RemoveLock(ctx, lock.dir, other.Name)
		case other.Kind == storage.LockTicket:
			tickets, lock.contended = append(tickets, other.Name), true
		default:
			lock.others, lock.contended = append(lock.others, other), true
		}
	}
	return tickets
}

func (l *dirLocks) unlock(ctx context.Context, lock *dirLock) {
	for _, name := range []string{lock.name, lock.heartbeat} {
		if name != "" {
			l.storage.RemoveLock(ctx, lock.dir, name)
		}
	}
	lock.name, lock.heartbeat = "", ""
}

// dropTickets removes all that this job has left in the directories.
func (l *dirLocks) dropTickets(ctx context.Context) {
	dirs := slices.Collect(maps.Keys(l.tickets))
	async.Each(len(dirs), l.parallelism, func(i int) { l.storage.RemoveLock(ctx, dirs[i], l.tickets[dirs[i]]) })
	clear(l.tickets)
}

func (h *heldLocks) each(do func(*dirLock)) {
	async.Each(len(h.locks), h.owner.parallelism, func(i int) { do(h.locks[i]) })
}

// startHeartbeat keeps a further name in each directory, and changes that at intervals until release.
// An interruption does not end that, since it does not end a swap either.
func (h *heldLocks) startHeartbeat(ctx context.Context) {
	ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	h.heartbeats.Go(func() {
		for async.Sleep(ctx, heartbeatEvery) == nil {
			h.each(func(lock *dirLock) {
				earlier := lock.heartbeat
				lock.heartbeat = h.owner.create(ctx, lock.dir, storage.LockHeld)
				if earlier != "" {
					h.owner.storage.RemoveLock(ctx, lock.dir, earlier)
				}
			})
		}
	})
}

// lost reports whether another job has taken this one for dead, and has removed one of its locks.
func (h *heldLocks) lost(ctx context.Context) bool {
	if time.Since(h.since) < lockTimeout/2 {
		return false
	}
	var lost atomic.Bool
	h.each(func(lock *dirLock) {
		if lock.name == "" {
			return
		}
		existed, err := h.owner.storage.MakeLock(ctx, lock.dir, lock.name)
		if !existed && err == nil {
			lost.Store(true)
		}
	})
	return lost.Load()
}

func (h *heldLocks) release(ctx context.Context) {
	h.stop()
	h.heartbeats.Wait()
	h.each(func(lock *dirLock) { h.owner.unlock(ctx, lock) })
	if len(h.owner.tickets) > maxTickets {
		h.owner.dropTickets(ctx)
	}
}

// silentLocks says since when each process has had just the same lock names in a directory.
type silentLocks map[silentLock]time.Time

type silentLock struct{ dir, names string }

// breakDead removes the locks of the jobs that have been silent for too long, and returns what to remember of the rest.
func (before silentLocks) breakDead(ctx context.Context, locker storage.Locker, locks []*dirLock) silentLocks {
	now := make(silentLocks)
	for _, lock := range locks {
		byOwner := make(map[string][]string)
		isLocal := make(map[string]bool)
		for _, other := range lock.others {
			byOwner[other.Owner] = append(byOwner[other.Owner], other.Name)
			isLocal[other.Owner] = other.Local
		}
		for owner, names := range byOwner {
			slices.Sort(names)
			key := silentLock{lock.dir, fmt.Sprint(names)}
			now[key] = cmp.Or(before[key], time.Now())
			timeout := lockTimeout
			if isLocal[owner] {
				timeout = stoppedLockTimeout
			}
			if time.Since(now[key]) < timeout {
				continue
			}
			for _, name := range names {
				locker.RemoveLock(ctx, lock.dir, name)
			}
		}
	}
	return now
}
