package session

import (
	"maps"

	"haul/internal/wire"
)

// shed retires a carrier's lanes beyond the number that is wanted, at both ends.
func (s *Session) shed(name, path string, want int) {
	l := &s.lanes
	l.mu.Lock()
	var surplus []uint32
	c, kept := l.carrierOf(name, path), 0
	for id, lane := range l.open {
		if lane.carrier != c || l.retiring[id] {
			continue
		} else if kept++; kept > want {
			surplus = append(surplus, id)
		}
	}
	c.wanted = want
	if l.mu.Unlock(); len(surplus) > 0 {
		l.retire(surplus)
		_ = s.SendUrgent(&wire.Message{Retire: surplus}) // it is far below a frame's limit
	}
}

func (l *laneSet) retire(ids []uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		if _, open := l.open[id]; open {
			l.retiring[id] = true
		}
	}
}

// Retiring returns the lanes that take no more blocks, in a map that the caller owns.
func (s *Session) Retiring() map[uint32]bool {
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	return maps.Clone(s.lanes.retiring)
}
