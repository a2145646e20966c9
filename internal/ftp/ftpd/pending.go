package ftpd

import (
	"container/list"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"haul/internal/async"
)

const (
	// grace is how long a new connection is safe from eviction. A client logs in well within it, even on a loaded host.
	grace = 3 * time.Second
	// floodGrace replaces grace for floodSpan, once so many connections have outlasted it that they cannot be real clients.
	floodGrace, floodSpan = 250 * time.Millisecond, 5 * time.Second
)

// pendingConns holds the connections that have yet to log in. While it is full, new ones wait in the kernel's queue, so
// that the clients of a burst do not evict each other. A connection is evicted once its grace is over, so that connections
// that never log in cannot lock others out.
type pendingConns struct {
	limit int
	// left wakes the goroutine that accepts.
	left async.Signal

	mu       sync.Mutex
	order    list.List // of *pendingConn, oldest first
	elements map[*conn]*list.Element
	// evictions allows the usual rate of evictions. A higher rate is a flood, which counts until floodEnds.
	evictions *rate.Limiter
	floodEnds time.Time
}

type pendingConn struct {
	conn    *conn
	entered time.Time
}

func newPendingConns(limit int) *pendingConns {
	return &pendingConns{
		limit: limit, left: async.NewSignal(), elements: make(map[*conn]*list.Element),
		evictions: rate.NewLimiter(rate.Limit(limit)/16, limit/2),
	}
}

// makeRoom returns when a further connection fits, or ctx has ended. One goroutine calls it, and then add.
func (p *pendingConns) makeRoom(ctx context.Context) {
	for ctx.Err() == nil {
		wait := p.evictOldest(p.limit)
		if wait == 0 {
			return
		}
		select {
		case <-p.left:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// evictOldest drops the oldest connection if there are at least so many. If that connection's grace is not over, it
// returns how much is left instead.
func (p *pendingConns) evictOldest(atLeast int) (wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.order.Len() < max(atLeast, 1) {
		return 0
	}
	oldest, now := p.order.Front().Value.(*pendingConn), time.Now()
	stayed, allowed := now.Sub(oldest.entered), grace
	if now.Before(p.floodEnds) {
		allowed = floodGrace
	}
	if stayed < allowed {
		return allowed - stayed
	}
	flooded := stayed >= grace && !p.evictions.Allow()
	if flooded {
		p.floodEnds = now.Add(floodSpan)
	}
	p.remove(oldest.conn)
	oldest.conn.expire(errEvicted)
	return 0
}

func (p *pendingConns) isFull() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.order.Len() >= p.limit
}

func (p *pendingConns) add(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.elements[c] = p.order.PushBack(&pendingConn{c, time.Now()})
}

// leave may be called more than once, and for a connection that was evicted.
func (p *pendingConns) leave(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(c)
	p.left.Raise()
}

func (p *pendingConns) remove(c *conn) {
	if element := p.elements[c]; element != nil {
		p.order.Remove(element)
		delete(p.elements, c)
	}
}
