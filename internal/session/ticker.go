package session

import (
	"context"
	"math"
	"time"
)

const (
	// A session ticks at its usual rates for its first briskSpan.
	briskSpan = 250 * time.Millisecond
	// After that it ticks about once for each bytesPerTick that it moves, but at least every quietTick.
	bytesPerTick, quietTick = 64 << 10, 250 * time.Millisecond
	// One that is still that quiet after idleSpan ticks half as often.
	idleSpan = 1500 * time.Millisecond
	// queuedTick applies while its login waits for an answer.
	queuedTick = time.Second
	// rateMemory is the time over which a session's rate is averaged.
	rateMemory = time.Second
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
	next, age := t.last.Add(t.usual), now.Sub(s.meter.started)
	tick := tickFor(s.meter.recentRate(now), age)
	switch {
	case age < briskSpan && !s.crowded:
	case !s.Welcomed():
		next, welcomed = now.Add(queuedTick), s.welcomed
	case t.usual < tick:
		next = now.Truncate(tick).Add(tick) // So all slow tickers of a process wake together.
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

// tickFor returns the time between ticks that is enough for a session of some age, which moves so many bytes a second.
func tickFor(rate float64, age time.Duration) time.Duration {
	tick := quietTick
	if age > idleSpan {
		tick *= 2
	}
	for tick > 0 && rate*tick.Seconds() > bytesPerTick {
		tick /= 2
	}
	return tick
}

// movingAverage turns a running total into its rate over the last rateMemory or so.
type movingAverage struct {
	total int64
	at    time.Time
	rate  float64
}

func (a *movingAverage) update(total int64, now time.Time) (rate float64) {
	faded := math.Exp(-max(now.Sub(a.at).Seconds(), 0) / rateMemory.Seconds())
	a.rate = a.rate*faded + float64(total-a.total)/rateMemory.Seconds()
	a.total, a.at = total, now
	return a.rate
}

// recentRate is in bytes a second.
func (m *meter) recentRate(now time.Time) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recent.update(m.own.Received+m.peer.Received, now)
}
