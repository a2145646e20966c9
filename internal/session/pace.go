package session

import (
	"cmp"
	"context"
	"time"

	"haul/internal/transport"
	"haul/negotiate"
)

// Pace caps the lanes that this end sends on, so that they do not overrun their paths. It also records
// when loss shrinks a lane's window, for the tuner and for trials. It returns when ctx ends.
func (s *Session) Pace(ctx context.Context) {
	ticker := s.NewTicker(negotiate.PacePeriod(s.rtt))
	pacers := make(map[*laneGroup]*negotiate.Pacer)
	var losses negotiate.LossWatch
	var before map[uint32]negotiate.Traffic
	for last := time.Now(); ticker.Wait(ctx); {
		totals, now, retiring := make(map[uint32]negotiate.Traffic), time.Now(), s.Retiring()
		var capped, yielded, queued bool
		for path, lanes := range s.lanes.watched() {
			var period []negotiate.Traffic
			for id, lane := range lanes {
				totals[id] = lane.Traffic()
				// An idle retired lane is left out, since its share of the path would go unused.
				if traffic := totals[id].Since(before[id]); !retiring[id] || traffic.Sent > 0 {
					period = append(period, traffic)
					yielded = yielded || traffic.Yields && traffic.Resent > 0
					queued = queued || traffic.Sent+traffic.Delivered > 0 && traffic.Queueing > ticker.usual
				}
			}
			if path.groupKey == mainTCP && losses.Observe(period) {
				s.noteHindered(now.Sub(last))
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
		ticker.urgent = queued // A long queue is likeliest on a slow path, and slow ticks would let it grow.
		before, last = totals, now
	}
}

// noteHindered counts a span in which random loss held TCP back, if blocks are waiting for the lanes.
func (s *Session) noteHindered(span time.Duration) {
	select {
	case <-s.stageSet:
	default:
		return
	}
	if s.stage.Ring.Level().Queued == 0 {
		return
	}
	first := s.meter.addHindered(span)
	if first && !s.dialed {
		_ = s.SendHeartbeat() // The client decides, and each round trip counts in a short job. This cannot be too long.
	}
}

func (l *laneSet) watched() map[*laneGroup]map[uint32]transport.TrafficReporter {
	l.mu.Lock()
	defer l.mu.Unlock()
	paths := make(map[*laneGroup]map[uint32]transport.TrafficReporter)
	for id, lane := range l.open {
		if watched, ok := lane.Lane.(transport.TrafficReporter); ok {
			if paths[lane.group] == nil {
				paths[lane.group] = make(map[uint32]transport.TrafficReporter)
			}
			paths[lane.group][id] = watched
		}
	}
	return paths
}
