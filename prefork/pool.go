// Package prefork keeps worker processes warm, apart for each account, and hands
// sockets to them. It knows no protocol. Start with NewPool, Run and Child.
package prefork

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
)

const (
	// adjustDelay is how long after a change workers are started and retired. It keeps the start of a spare worker from
	// competing with the start of a session.
	adjustDelay = 250 * time.Millisecond
	// A crash delays the account's next start. The delay doubles with each worker that crashes before it has run for
	// stableAfter.
	firstBackOff, longestBackOff = 100 * time.Millisecond, 30 * time.Second
	stableAfter                  = 10 * time.Second
	// forgetCrashAfter keeps the record of crashes from growing with the number of accounts.
	forgetCrashAfter = 10 * time.Minute
)

// errBusy means that no worker has room, and that the queue is full or was waited in for too long.
var errBusy = errors.New("all workers are busy")

// Sizes bound a pool.
type Sizes struct {
	// Max is the most workers in all. Reserved of them are kept for accounts that have none. The worker of an account
	// that is not Warm and has no session counts among those, since it makes way whenever its place is needed.
	Max, Reserved int
	// Min workers are kept for each Warm account, and Spare idle ones for each that is warm or has sessions.
	Min, Spare int
	Warm       []string
	// Most, unless nil, returns how many workers an account may have. If that is none, its workers are retired as they
	// become idle. It is called under the pool's lock. Call Resize when its answers have changed.
	Most func(account string) int `cbor:"-"`
	// Sessions is how many may share a worker, which they do once no more can be started.
	Sessions int
	// Queue is how many may wait for room, each for up to QueueWait.
	Queue     int
	QueueWait time.Duration
	// Idle is how long a worker beyond those counts is kept, and KeepWarm an account's last.
	Idle, KeepWarm time.Duration
}

func (s Sizes) most(account string) int {
	if s.Most == nil {
		return s.Max
	}
	return s.Most(account)
}

// Worker is a pool's handle on a process.
type Worker interface {
	comparable
	// Retire asks it to end, without blocking. It has no session.
	Retire()
	// Recall asks it to give back what Lend has given it, without blocking.
	Recall()
}

// Pool places sessions on workers. It is safe for concurrent use.
type Pool[W Worker] struct {
	start func(account string) W
	// changed wakes Maintain.
	changed async.Signal

	mu      sync.Mutex
	sizes   Sizes
	workers []*member[W]
	queue   []*waiter[W]
	crashes map[string]backOff
	closed  bool
}

type member[W Worker] struct {
	worker         W
	account        string
	sessions       int
	started, idled time.Time
	// borrowed counts the places of other workers that Lend has given it.
	borrowed int
	// recalled says that it has been asked to give them back, and has not called Lend since.
	recalled bool
}

type waiter[W Worker] struct {
	account string
	placed  chan *member[W]
}

type backOff struct {
	pause time.Duration
	until time.Time
}

// NewPool returns an empty pool. Start must not block: its worker takes sessions at once,
// and serves them when it is up. Each that ends, or fails to start, must be reported to Lost.
func NewPool[W Worker](sizes Sizes, start func(account string) W) *Pool[W] {
	return &Pool[W]{sizes: sizes, start: start, changed: async.NewSignal(), crashes: make(map[string]backOff)}
}

// Maintain starts and retires workers until ctx ends. The pool then starts no more.
func (p *Pool[W]) Maintain(ctx context.Context) {
	defer p.change(func() { p.closed = true })
	for ctx.Err() == nil {
		var deadline <-chan time.Time
		p.mu.Lock()
		p.changed.Clear()
		began := time.Now()
		p.adjust()
		p.placeWaiters()
		if next, found := p.deadlineAfter(began); found {
			deadline = time.After(time.Until(next))
		}
		p.mu.Unlock()
		select {
		case <-deadline:
		case <-p.changed:
			_ = async.Sleep(ctx, adjustDelay) // The loop notices the end of ctx.
		case <-ctx.Done():
		}
	}
}

// deadlineAfter returns the next time at which a worker may expire, or an account may start one again after a crash.
func (p *Pool[W]) deadlineAfter(now time.Time) (_ time.Time, found bool) {
	var deadlines []time.Time
	for _, crash := range p.crashes {
		deadlines = append(deadlines, crash.until)
	}
	for _, m := range p.workers {
		deadlines = append(deadlines, m.idled.Add(p.sizes.Idle), m.idled.Add(p.sizes.KeepWarm))
	}
	deadlines = slices.DeleteFunc(deadlines, func(t time.Time) bool { return !t.After(now) })
	if len(deadlines) == 0 {
		return time.Time{}, false
	}
	return slices.MinFunc(deadlines, time.Time.Compare), true
}

// Resize takes effect without disturbing a session.
func (p *Pool[W]) Resize(sizes Sizes) { p.change(func() { p.sizes = sizes }) }

// Acquire returns a worker of the account. The caller calls release once, when its session is over.
func (p *Pool[W]) Acquire(ctx context.Context, account string) (worker W, release func(), err error) {
	w := &waiter[W]{account, make(chan *member[W], 1)}
	var patience time.Duration
	p.change(func() { p.queue = append(p.queue, w) })
	p.change(func() {
		if i := slices.Index(p.queue, w); i < p.sizes.Queue {
			patience = p.sizes.QueueWait
		}
	})
	var m *member[W]
	select {
	case m = <-w.placed:
	case <-ctx.Done():
	case <-time.After(patience):
	}
	p.change(func() { p.queue = slices.DeleteFunc(p.queue, func(other *waiter[W]) bool { return other == w }) })
	if m == nil && len(w.placed) > 0 {
		m = <-w.placed
	} else if m == nil {
		return worker, nil, errors.Join(errBusy, ctx.Err())
	}
	return m.worker, func() { p.change(func() { m.sessions, m.idled = m.sessions-1, time.Now() }) }, nil
}

// Lost removes a worker that has ended, and reports whether it did so without being asked to.
func (p *Pool[W]) Lost(worker W) (crashed bool) {
	p.change(func() {
		i := slices.IndexFunc(p.workers, func(m *member[W]) bool { return m.worker == worker })
		crashed = i >= 0 && !p.closed
		if !crashed {
			return
		}
		m, pause := p.workers[i], firstBackOff
		if time.Since(m.started) < stableAfter {
			pause = min(max(2*p.crashes[m.account].pause, pause), longestBackOff)
		}
		p.crashes[m.account] = backOff{pause, time.Now().Add(pause)}
		p.workers = slices.Delete(p.workers, i, i+1)
	})
	return crashed
}

// Waiting is the length of the queue.
func (p *Pool[W]) Waiting() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.queue)
}

// change calls edit under the lock, and acts on what that has changed.
func (p *Pool[W]) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	p.placeWaiters()
	p.changed.Raise()
}

// placeWaiters gives a worker to each waiter that can have one, in their order of arrival.
func (p *Pool[W]) placeWaiters() {
	p.queue = slices.DeleteFunc(p.queue, func(w *waiter[W]) bool {
		m := p.assign(w.account)
		if m != nil {
			m.sessions++
			w.placed <- m
		}
		return m != nil
	})
}

// of returns an account's workers: the least busy first, and of those the last used.
func (p *Pool[W]) of(account string) []*member[W] {
	own := slices.DeleteFunc(slices.Clone(p.workers), func(m *member[W]) bool { return m.account != account })
	slices.SortStableFunc(own, func(a, b *member[W]) int {
		if a.sessions != b.sessions {
			return a.sessions - b.sessions
		}
		return b.idled.Compare(a.idled)
	})
	return own
}

// assign returns the worker for a new session, or nil if there is none. It prefers an unshared one, so that a crash hurts
// few sessions.
func (p *Pool[W]) assign(account string) *member[W] {
	own := p.of(account)
	if len(own) > 0 && own[0].sessions == 0 {
		return own[0]
	}
	started := p.add(account, len(own))
	if started == nil && len(own) > 0 && p.mayStart(account) && p.claimed() < p.sizes.Max-p.sizes.Reserved {
		p.makeRoom(1)
		started = p.add(account, 0)
	}
	switch {
	case started != nil:
		return started
	case len(own) > 0 && own[0].sessions < p.sizes.Sessions:
		return own[0]
	case !p.mayStart(account):
		return nil
	case len(own) == 0:
		p.evict()
		started = p.add(account, 0)
	}
	if started == nil {
		p.recallLoans()
	}
	return started
}

func (p *Pool[W]) mayStart(account string) bool {
	return !p.closed && places(p.of(account)) < p.sizes.most(account) && !time.Now().Before(p.crashes[account].until)
}

func (p *Pool[W]) allowed(account string) bool { return p.sizes.most(account) > 0 }

// add starts a worker for an account that has so many. It returns nil if the account may have no more now.
func (p *Pool[W]) add(account string, has int) *member[W] {
	if !p.mayStart(account) || places(p.workers) >= p.sizes.Max-min(has, 1)*p.sizes.Reserved {
		return nil
	}
	m := &member[W]{worker: p.start(account), account: account, started: time.Now(), idled: time.Now()}
	p.workers = append(p.workers, m)
	return m
}

// dormant returns the workers of the accounts that are not warm and have no session, the longest idle first.
func (p *Pool[W]) dormant() []*member[W] {
	active := make(map[string]bool)
	for _, m := range p.workers {
		active[m.account] = active[m.account] || m.sessions > 0 || m.borrowed > 0 || slices.Contains(p.sizes.Warm, m.account)
	}
	dormant := slices.DeleteFunc(slices.Clone(p.workers), func(m *member[W]) bool { return active[m.account] })
	slices.SortStableFunc(dormant, func(a, b *member[W]) int { return a.idled.Compare(b.idled) })
	return dormant
}

// claimed counts the places that are taken by other workers than dormant ones. Where many accounts come and go, dormant
// workers fill the pool, and must not hold back the accounts that are at work.
func (p *Pool[W]) claimed() int { return places(p.workers) - len(p.dormant()) }

// makeRoom retires dormant workers until so many places are free.
func (p *Pool[W]) makeRoom(free int) {
	for _, m := range p.dormant() {
		if places(p.workers)+free > p.sizes.Max {
			p.retire(m)
		}
	}
}

// evict retires the worker that has been idle for longest, if any is.
func (p *Pool[W]) evict() {
	idle := slices.DeleteFunc(slices.Clone(p.workers), func(m *member[W]) bool { return m.sessions > 0 })
	if len(idle) > 0 {
		p.retire(slices.MinFunc(idle, func(a, b *member[W]) int { return a.idled.Compare(b.idled) }))
	}
}

func (p *Pool[W]) retire(m *member[W]) {
	p.workers = slices.DeleteFunc(p.workers, func(other *member[W]) bool { return other == m })
	m.worker.Retire()
}

// adjust starts the workers that each account lacks, and retires those that it no longer needs.
func (p *Pool[W]) adjust() {
	maps.DeleteFunc(p.crashes, func(_ string, crash backOff) bool { return time.Since(crash.until) > forgetCrashAfter })
	accounts := slices.Clone(p.sizes.Warm)
	for _, m := range p.workers {
		accounts = append(accounts, m.account)
	}
	slices.Sort(accounts)
	for _, account := range slices.Compact(accounts) {
		own := p.of(account)
		idle := slices.DeleteFunc(slices.Clone(own), func(m *member[W]) bool { return m.sessions > 0 })
		has, want := len(own), len(own)-len(idle)
		if slices.Contains(p.sizes.Warm, account) {
			want = max(want+p.sizes.Spare, p.sizes.Min)
		} else if want > 0 {
			want += p.sizes.Spare
		}
		for has < want && p.add(account, has) != nil {
			has++
		}
		for _, m := range slices.Backward(idle) {
			unused := time.Since(m.idled)
			expired := unused >= p.sizes.Idle && (has > 1 || unused >= p.sizes.KeepWarm)
			if !p.allowed(account) || has > want && expired {
				p.retire(m)
				has--
			}
		}
	}
}
