package session

import (
	"context"
	"time"
)

const (
	// A session ticks at its usual rates for its first briskSpan, and once it has moved briskBytes.
	briskSpan, briskBytes = 250 * time.Millisecond, 1 << 20
	// Otherwise it ticks every quietTick, and every queuedTick while its login waits for an answer.
	quietTick, queuedTick = 250 * time.Millisecond, time.Second
	// One that is still quiet after idleSpan ticks half as often.
	idleSpan = 1500 * time.Millisecond
)

// Ticker times a session's periodic work, such as sampling what its stages wait for.
// It slows down while the session has little to do. With hundreds of
// sessions on a host, their timers would otherwise use up the processors.
type Ticker struct {
	session *Session
	usual   time.Duration
	timer   *time.Timer
	last    time.Time
}

// NewTicker returns a ticker for one goroutine. It needs no stopping.
func (s *Session) NewTicker(usual time.Duration) *Ticker {
	return &Ticker{session: s, usual: usual, timer: time.NewTimer(usual), last: time.Now()}
}

// Wait returns at the next tick, or returns false when ctx ends.
func (t *Ticker) Wait(ctx context.Context) bool {
	s, now := t.session, time.Now()
	var welcomed <-chan struct{}
	next := t.last.Add(t.usual)
	switch {
	case s.meter.moving(), s.inProcess, now.Sub(s.meter.started) < briskSpan && !s.crowded:
	case !s.Welcomed():
		next, welcomed = now.Add(queuedTick), s.welcomed
	case t.usual < quietTick:
		// All quiet sessions of a process wake together.
		tick := quietTick
		if now.Sub(s.meter.started) > idleSpan {
			tick *= 2
		}
		next = now.Truncate(tick).Add(tick)
	}
	t.timer.Reset(next.Sub(now))
	select {
	case <-ctx.Done():
		return false
	case <-welcomed:
	case <-t.timer.C:
	}
	t.last = time.Now()
	return true
}

func (m *meter) moving() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.own.Received+m.peer.Received >= briskBytes
}
