package session

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/transport"
	"haul/negotiate"
)

// steadyLane receives at a rate from a time on.
type steadyLane struct {
	transport.Lane
	since time.Time
	rate  float64
}

func (l *steadyLane) Received() int64 { return int64(l.rate * time.Since(l.since).Seconds()) }

func countTicks(t *testing.T, ticker *Ticker, span time.Duration) (ticks int) {
	ctx, cancel := context.WithTimeout(t.Context(), span)
	defer cancel()
	for ticker.Wait(ctx) {
		ticks++
	}
	return ticks
}

func TestTicksFollowTheRateOfTheLanes(t *testing.T) {
	for _, c := range []struct {
		rate         float64
		fewest, most int
	}{{0, 2, 2}, {300e3, 2, 2}, {3e6, 12, 24}, {100e6, 99, 100}} {
		synctest.Test(t, func(t *testing.T) {
			s := New(nil, 0)
			s.Attach(negotiate.TCP, mainPath, 1, &steadyLane{since: time.Now(), rate: c.rate})
			ticker := s.NewTicker(10 * time.Millisecond)
			if ticks := countTicks(t, ticker, briskSpan+time.Millisecond); ticks != 25 {
				t.Errorf("at %g bytes a second, a new session ticked %d times", c.rate, ticks)
			}
			countTicks(t, ticker, 5*time.Second)
			if ticks := countTicks(t, ticker, time.Second); ticks < c.fewest || ticks > c.most {
				t.Errorf("at %g bytes a second, it ticked %d times a second", c.rate, ticks)
			}
		})
	}
}

func TestTicksQuickenWithoutAHeartbeatAndSlowDownAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(nil, 0)
		ticker := s.NewTicker(10 * time.Millisecond)
		countTicks(t, ticker, time.Minute+time.Millisecond)
		lane := &steadyLane{since: time.Now(), rate: 100e6}
		s.Attach(negotiate.TCP, mainPath, 1, lane)
		if ticks := countTicks(t, ticker, time.Second); ticks < 50 {
			t.Errorf("it ticked %d times in the first second of data", ticks)
		}
		s.lanes.group(mainTCP).receivedByClosed, lane.rate = lane.Received(), 0
		countTicks(t, ticker, 10*time.Second)
		if ticks := countTicks(t, ticker, time.Second); ticks != 2 {
			t.Errorf("it ticked %d times a second after the data", ticks)
		}
	})
}

func TestASlowPathWithALongQueueIsPacedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(nil, 0)
		time.Sleep(time.Minute)
		lane := &queuedLane{since: time.Now(), rate: 100_000}
		s.Attach(negotiate.TCP, mainPath, 1, lane)
		ctx, cancel := context.WithTimeout(t.Context(), 700*time.Millisecond)
		defer cancel()
		s.Pace(ctx)
		if lane.limit == 0 {
			t.Error("the lane has no cap")
		}
	})
}
