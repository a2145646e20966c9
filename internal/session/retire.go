package session

import "maps"

// resize retires the lanes of a group beyond the number that is wanted. It returns those of which the peer must be told.
// If retired lanes are kept open, the peer is told nothing, and they go back to work when more lanes are wanted.
func (l *laneSet) resize(key groupKey, want int) (retired []uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g, working := l.group(key), 0
	g.wanted = want
	for id, lane := range l.open {
		switch {
		case lane.group != g || l.retiring[id]:
		case working < want:
			working++
		default:
			l.retiring[id] = true
			retired = append(retired, id)
		}
	}
	if !l.keepRetired {
		return retired
	}
	for id := range l.retiring {
		if working < want && l.open[id].group == g {
			working++
			delete(l.retiring, id)
			l.changed.Broadcast()
		}
	}
	return nil
}

// KeepRetiredOpen keeps retired lanes open. It is for a client that sends and cannot
// tell when a lane has delivered all its blocks, such as a relay.
func (s *Session) KeepRetiredOpen() {
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	s.lanes.keepRetired = true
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
