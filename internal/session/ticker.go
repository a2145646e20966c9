package session

import (
	"context"
	"math"
	"time"

	"haul/pipeline"
)

const (
	// A session ticks at its usual rates for its first briskSpan.
	briskSpan = 250 * time.Millisecond
	// After that it ticks about once for each bytesPerTick that it moves, but at least every quietTick.
	bytesPerTick, quietTick = pipeline.Payload, 250 * time.Millisecond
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
	// urgent keeps the usual rate, however little the session moves.
	urgent bool
	timer  *time.Timer
	last   time.Time
}

// NewTicker returns a ticker for one goroutine. It needs no stopping.
func (s *Session) NewTicker(usual time.Duration) *Ticker {
	return &Ticker{session: s, usual: usual, timer: time.NewTimer(usual), last: time.Now()}
}

// Wait returns at the next tick, or returns false when ctx ends. The answer to the login counts as a tick.
func (t *Ticker) Wait(ctx context.Context) bool {
	var welcomed <-chan struct{}
	if !t.session.Welcomed() {
		welcomed = t.session.welcomed
	}
	select {
	case <-ctx.Done():
		return false
	case <-welcomed:
		t.last = time.Now()
	case <-t.Next():
	}
	return true
}

// Next returns a channel that gets the next tick, for a caller that waits for other things too. It gives up any earlier tick.
func (t *Ticker) Next() <-chan time.Time {
	now := time.Now()
	t.last = t.due(now)
	t.timer.Reset(t.last.Sub(now))
	return t.timer.C
}

func (t *Ticker) due(now time.Time) time.Time {
	s := t.session
	age := now.Sub(s.meter.started)
	tick := tickFor(s.recentRate(now), age)
	switch {
	case t.urgent, age < briskSpan && !s.crowded:
	case !s.Welcomed():
		return now.Add(queuedTick)
	case t.usual < tick:
		// All slow tickers of a process wake together. The result keeps the monotonic clock, which Truncate drops.
		return now.Add(tick - now.Sub(now.Truncate(tick)))
	}
	if next := t.last.Add(t.usual); next.After(now) {
		return next
	}
	return now.Add(t.usual) // Ticks that were missed are not made up for.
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

// recentRate is the bytes a second that this end gives to its lanes or gets from them.
// Heartbeats would tell of a rise too late, since a quiet peer sends few.
func (s *Session) recentRate(now time.Time) float64 {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	var total int64
	for _, g := range l.groups {
		total += l.carriedBy(g)
	}
	return l.recent.update(total, now)
}
