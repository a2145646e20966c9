package ftpd

import (
	"container/list"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// grace is how long a stranger is safe from being displaced. A client logs in well within it, even on a loaded host.
	grace = 3 * time.Second
	// floodGrace replaces it for floodSpan, once so many have overstayed that they cannot be clients.
	floodGrace, floodSpan = 250 * time.Millisecond, 5 * time.Second
)

// lobby holds the strangers: the connections that have yet to log in. While it is full, new ones wait in the
// kernel's queue, so that a burst of clients does not displace itself. Only a stranger that has had its
// time makes way, which keeps connections that never log in from locking others out.
type lobby struct {
	limit int
	// left wakes the goroutine that accepts.
	left chan struct{}

	mu        sync.Mutex
	strangers list.List // of *stranger, oldest first
	places    map[*conn]*list.Element
	// overstays runs out in a flood, which then counts until floodEnds.
	overstays *rate.Limiter
	floodEnds time.Time
}

type stranger struct {
	conn    *conn
	entered time.Time
}

func newLobby(limit int) *lobby {
	return &lobby{
		limit: limit, left: make(chan struct{}, 1), places: make(map[*conn]*list.Element),
		overstays: rate.NewLimiter(rate.Limit(limit)/16, limit/2),
	}
}

// makeRoom returns when a further stranger fits, or ctx has ended. One goroutine calls it, and then enter.
func (l *lobby) makeRoom(ctx context.Context) {
	for ctx.Err() == nil {
		wait := l.displaceOverdue(l.limit)
		if wait == 0 {
			return
		}
		select {
		case <-l.left:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// displaceOverdue drops the oldest stranger if there are at least so many. If that has yet to have its time, it returns the rest.
func (l *lobby) displaceOverdue(atLeast int) (wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.strangers.Len() < max(atLeast, 1) {
		return 0
	}
	oldest, now := l.strangers.Front().Value.(*stranger), time.Now()
	stayed, allowed := now.Sub(oldest.entered), grace
	if now.Before(l.floodEnds) {
		allowed = floodGrace
	}
	if stayed < allowed {
		return allowed - stayed
	}
	if stayed >= grace && !l.overstays.Allow() {
		l.floodEnds = now.Add(floodSpan)
	}
	l.remove(oldest.conn)
	oldest.conn.expire(errDisplaced)
	return 0
}

func (l *lobby) isFull() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.strangers.Len() >= l.limit
}

func (l *lobby) enter(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.places[c] = l.strangers.PushBack(&stranger{c, time.Now()})
}

// leave may be called again, and for a stranger that was displaced.
func (l *lobby) leave(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(c)
	select {
	case l.left <- struct{}{}:
	default:
	}
}

func (l *lobby) remove(c *conn) {
	if place := l.places[c]; place != nil {
		l.strangers.Remove(place)
		delete(l.places, c)
	}
}
