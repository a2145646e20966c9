package session

import (
	"cmp"
	"context"
	"time"

	"haul/internal/transport"
	"haul/negotiate"
)

// Pace keeps the TCP lanes that this end sends on from overrunning their paths, and
// tells the tuner when loss shrinks any lane's window, until ctx ends.
func (s *Session) Pace(ctx context.Context) {
	ticker := s.NewTicker(negotiate.PacePeriod(s.rtt))
	pacers := make(map[*carrier]*negotiate.Pacer)
	var before map[uint32]negotiate.Traffic
	for last := time.Now(); ticker.Wait(ctx); {
		totals, now, retiring := make(map[uint32]negotiate.Traffic), time.Now(), s.Retiring()
		var capped, yielded bool
		for path, lanes := range s.lanes.watched() {
			var period []negotiate.Traffic
			for id, lane := range lanes {
				totals[id] = lane.Traffic()
				// A parked lane would leave its share of the path unused.
				if traffic := totals[id].Since(before[id]); !retiring[id] || traffic.Sent > 0 {
					period = append(period, traffic)
					yielded = yielded || traffic.Yields && traffic.Resent > 0
				}
			}
			pacers[path] = cmp.Or(pacers[path], new(negotiate.Pacer))
			limit := pacers[path].Observe(period, now.Sub(last))
			for _, lane := range lanes {
				if pacable, ok := lane.(transport.Pacable); ok {
					pacable.Pace(limit)
					capped = capped || limit > 0
				}
			}
		}
		s.meter.addSending(now.Sub(last), capped, yielded)
		before, last = totals, now
	}
}

func (l *laneSet) watched() map[*carrier]map[uint32]transport.Watched {
	l.mu.Lock()
	defer l.mu.Unlock()
	paths := make(map[*carrier]map[uint32]transport.Watched)
	for id, lane := range l.open {
		if watched, ok := lane.Lane.(transport.Watched); ok {
			if paths[lane.carrier] == nil {
				paths[lane.carrier] = make(map[uint32]transport.Watched)
			}
			paths[lane.carrier][id] = watched
		}
	}
	return paths
}
