package session

import (
	"context"
	"time"

	"haul/internal/transport"
	"haul/negotiate"
)

// Pace keeps the lanes that this end sends on from overrunning the path, until ctx ends.
func (s *Session) Pace(ctx context.Context) {
	ticker := time.NewTicker(negotiate.PacePeriod(s.rtt))
	defer ticker.Stop()
	var pacer negotiate.Pacer
	var before map[uint32]negotiate.Traffic
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		lanes := s.lanes.pacable()
		totals := make(map[uint32]negotiate.Traffic, len(lanes))
		var period []negotiate.Traffic
		for id, lane := range lanes {
			totals[id] = lane.Traffic()
			period = append(period, totals[id].Since(before[id]))
		}
		now := time.Now()
		limit := pacer.Observe(period, now.Sub(last))
		for _, lane := range lanes {
			lane.Pace(limit)
		}
		if limit > 0 {
			s.meter.addCapped(now.Sub(last))
		}
		before, last = totals, now
	}
}

func (l *laneSet) pacable() map[uint32]transport.Pacable {
	l.mu.Lock()
	defer l.mu.Unlock()
	lanes := make(map[uint32]transport.Pacable, len(l.open))
	for id, lane := range l.open {
		if pacable, ok := lane.Lane.(transport.Pacable); ok {
			lanes[id] = pacable
		}
	}
	return lanes
}
