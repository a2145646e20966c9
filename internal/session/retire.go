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
	parks := l.parks
	for id := range l.retiring {
		if parks && kept < want && l.open[id].carrier == c {
			kept++
			delete(l.retiring, id)
			l.changed.Broadcast()
		}
	}
	l.mu.Unlock()
	if l.retire(surplus); len(surplus) > 0 && !parks {
		_ = s.SendUrgent(&wire.Message{Retire: surplus}) // it is far below a frame's limit
	}
}

// ParkRetired is for a client that sends, and cannot tell when a lane has delivered all.
// Its retired lanes stay open, do not count, and work again when more are wanted.
func (s *Session) ParkRetired() {
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	s.lanes.parks = true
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
