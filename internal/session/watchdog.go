package session

import (
	"time"

	"haul/internal/wire"
	"haul/negotiate"
)

const (
	// laneCountsEvery is how often a heartbeat has each lane's count.
	laneCountsEvery = time.Second
	// laneSilence, beyond some round trips, is how long a lane that has data may deliver none.
	laneSilence = 4 * time.Second
)

// laneNews is what the peer's heartbeats tell of a lane, on the peer's clock.
type laneNews struct {
	received int64
	since    time.Duration
}

func (l *laneSet) counts() (counts []wire.LaneCount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, lane := range l.open {
		if received := lane.Received(); received > 0 {
			counts = append(counts, wire.LaneCount{Lane: id, Received: received})
		}
	}
	return counts
}

// hearLanes forgets the lanes that are gone. A receiver that waits for storage is silent for a reason of its own.
func (l *laneSet) hearLanes(p *wire.Pulse) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.excused = l.excused || p.State.Occupied(); !p.HasLanes {
		return
	}
	received := make(map[uint32]int64)
	for _, count := range p.Lanes {
		received[count.Lane] = count.Received
	}
	news := make(map[uint32]laneNews)
	for id := range l.open {
		if news[id] = l.news[id]; l.excused || news[id].since == 0 || news[id].received != received[id] {
			news[id] = laneNews{received[id], p.Elapsed}
		}
	}
	l.news, l.newsAt, l.excused = news, p.Elapsed, false
}

// LaneSilence is how long a block must have been on a lane for Silent to mean that it is stuck.
func (s *Session) LaneSilence() time.Duration { return laneSilence + 10*s.rtt }

// Silent returns the lanes that have long delivered nothing while heartbeats
// came. RDMA's are left to their channel.
func (s *Session) Silent() (ids map[uint32]bool) {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, news := range l.news {
		if lane, open := l.open[id]; open && !negotiate.IsRDMA(lane.carrier.name) && l.newsAt-news.since >= s.LaneSilence() {
			if ids == nil {
				ids = make(map[uint32]bool)
			}
			ids[id] = true
		}
	}
	return ids
}

// Silence is how long the peer's heartbeat has been missing.
func (s *Session) Silence() time.Duration {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	return time.Since(s.meter.started) - s.meter.heard
}

// ArrivalRate is the most bytes that have arrived in one second.
func (s *Session) ArrivalRate() float64 {
	m := &s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peakRate
}
