package session

import (
	"time"

	"haul/internal/transport"
	"haul/internal/wire"
)

const (
	// laneCountsEvery is how often a heartbeat includes the bytes that each lane has received.
	laneCountsEvery = time.Second
	// laneSilence, plus some round trips, is how long a lane that has data may deliver none.
	laneSilence = 4 * time.Second
)

// laneProgress is how many bytes the peer has received on a lane, and since when on the peer's clock.
type laneProgress struct {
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

// recordProgress takes the lanes' counts from a heartbeat, and forgets the lanes that are gone.
// Time in which the receiver was slow for a reason of its own does not count against a lane.
func (l *laneSet) recordProgress(p *wire.Heartbeat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.peerWasBusy = l.peerWasBusy || p.State.Occupied()
	if !p.HasLanes {
		return
	}
	received := make(map[uint32]int64)
	for _, count := range p.Lanes {
		received[count.Lane] = count.Received
	}
	progress := make(map[uint32]laneProgress)
	for id := range l.open {
		progress[id] = l.progress[id]
		if l.peerWasBusy || progress[id].since == 0 || progress[id].received != received[id] {
			progress[id] = laneProgress{received[id], p.Elapsed}
		}
	}
	l.progress, l.progressAt, l.peerWasBusy = progress, p.Elapsed, false
}

// LaneSilence is how long a block must have been on a lane for Silent to mean that it is stuck.
func (s *Session) LaneSilence() time.Duration { return laneSilence + 10*s.rtt }

// Silent returns the lanes that have delivered nothing for LaneSilence while heartbeats
// kept coming. It leaves out lanes that detect their own stalls.
func (s *Session) Silent() (ids map[uint32]bool) {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, progress := range l.progress {
		lane, open := l.open[id]
		_, watchesItself := lane.Lane.(transport.StallDetector)
		if open && !watchesItself && l.progressAt-progress.since >= s.LaneSilence() {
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
	return time.Since(s.meter.started) - s.meter.lastHeartbeat
}

// ArrivalRate is the most bytes that have arrived in one second.
func (s *Session) ArrivalRate() float64 {
	m := &s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peakRate
}
