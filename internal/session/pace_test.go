package session

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/transport"
	"haul/negotiate"
)

// queuedLane delivers at a steady rate behind a long queue.
type queuedLane struct {
	transport.Lane
	since         time.Time
	rate, limit   int64
	lossy, yields bool
}

func (l *queuedLane) Traffic() negotiate.Traffic {
	total := l.rate * time.Since(l.since).Milliseconds() / 1000
	traffic := negotiate.Traffic{Sent: total, Delivered: total, Queueing: time.Second, Yields: l.yields}
	if l.lossy {
		traffic.Resent = total / 1000
	}
	return traffic
}

func (l *queuedLane) Received() int64 { return 0 }

func (l *queuedLane) Pace(limit int64) { l.limit = limit }

func TestRetiredLanesGetNoShareOfThePath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pathRate, working = 1_000_000, 2
		s := New(nil, 0)
		s.KeepRetiredOpen()
		var lanes [16]queuedLane
		for id := range lanes {
			s.Attach(negotiate.TCP, mainPath, uint32(id), &lanes[id])
		}
		s.lanes.resize(mainTCP, working)
		for id := range lanes {
			if !s.Retiring()[uint32(id)] {
				lanes[id].since, lanes[id].rate = time.Now(), pathRate/working
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s.Pace(ctx)
		if share := float64(working*lanes[0].limit) / pathRate; share < 0.79 || share > 0.81 {
			t.Errorf("the lanes at work may send %.0f%% of what the path delivers", 100*share)
		}
	})
}

func TestBothEndsTunersHearOfWindowsThatLossShrank(t *testing.T) {
	for _, lane := range []queuedLane{{lossy: true, yields: true}, {lossy: true}, {yields: true}} {
		synctest.Test(t, func(t *testing.T) {
			sender, receiver := New(nil, 0), New(nil, 0)
			lane.since, lane.rate = time.Now(), 1_000_000
			sender.Attach(negotiate.TCP, mainPath, 1, &lane)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			sender.Pace(ctx)
			heartbeat, _ := sender.Totals()
			receiver.meter.recordPeer(&heartbeat)
			for _, s := range []*Session{sender, receiver} {
				if yielded := tunerSample(s.Totals()).Yielded; (yielded > 0) != (lane.lossy && lane.yields) {
					t.Errorf("lossy %v, yields %v: the windows shrank for %v", lane.lossy, lane.yields, yielded)
				}
			}
		})
	}
}

func TestALaneThatCannotBeCappedStillTellsOfLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lane := &queuedLane{since: time.Now(), rate: 1_000_000, lossy: true, yields: true}
		s := New(nil, 0)
		s.Attach(negotiate.QUIC, mainPath, 1, struct {
			transport.Lane
			transport.TrafficReporter
		}{lane, lane})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s.Pace(ctx)
		if sample := tunerSample(s.Totals()); sample.Yielded == 0 || sample.Capped != 0 {
			t.Errorf("its window shrank for %v, and it was capped for %v", sample.Yielded, sample.Capped)
		}
	})
}
