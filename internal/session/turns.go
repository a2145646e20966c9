package session

import (
	"slices"
	"time"
)

// AwaitTurn waits while a lane stands by or is retiring, and reports whether it is still open.
func (s *Session) AwaitTurn(lane Lane) bool {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.alive(lane) && (l.standsBy(lane.group) || l.retiring[lane.ID]) {
		l.changed.Wait()
	}
	return l.alive(lane)
}

// HasTurn reports whether a lane may take a block now.
func (s *Session) HasTurn(lane Lane) bool {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.alive(lane) && !l.standsBy(lane.group) && !l.retiring[lane.ID]
}

func (l *laneSet) alive(lane Lane) bool {
	_, open := l.open[lane.ID]
	return open && !l.closed
}

// standsBy reports whether a group's lanes take no blocks for now. The caller holds mu.
func (l *laneSet) standsBy(g *laneGroup) bool {
	switch {
	case g.path == mainPath && slices.ContainsFunc(l.groups, l.carries):
		return !slices.Contains(l.carriers, g.transport)
	case g.groupKey != mainTCP && g.groupKey != tunnelGroup:
		return false
	}
	return l.hold != nil || slices.ContainsFunc(l.groups, func(other *laneGroup) bool {
		return other.transport != g.transport && other.groupKey != tunnelGroup && other.open > 0
	})
}

// carries reports whether a group has lanes of a transport that the client has named. The caller holds mu.
func (l *laneSet) carries(g *laneGroup) bool {
	return g.path == mainPath && g.open > 0 && slices.Contains(l.carriers, g.transport)
}

// setCarriers names the transports that take blocks on the main path. The others stand by while one of these has a lane.
func (l *laneSet) setCarriers(names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.carriers = names
	l.changed.Broadcast()
}

// holdTCP makes TCP stand by for at most limit from now. Zero ends a hold.
func (l *laneSet) holdTCP(limit time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hold != nil {
		l.hold.Stop()
	}
	l.hold = nil
	if limit > 0 && !l.closed {
		l.hold = time.AfterFunc(limit, func() { l.holdTCP(0) })
	}
	l.changed.Broadcast()
}

// Lanes returns how many lanes are open and do not stand by for another transport's.
func (s *Session) Lanes() int {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	working := l.working()
	if working == 0 { // All are held for lanes that are expected.
		return len(l.open) - len(l.retiring)
	}
	for id := range l.retiring {
		if !l.standsBy(l.open[id].group) {
			working--
		}
	}
	return working
}

// working counts the open lanes that do not stand by. The caller holds mu.
func (l *laneSet) working() (lanes int) {
	for _, g := range l.groups {
		if !l.standsBy(g) {
			lanes += g.open
		}
	}
	return lanes
}

// Replaced returns the lanes that stand by while others work.
func (s *Session) Replaced() (ids map[uint32]bool) {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	if working := l.working(); working == 0 || working == len(l.open) {
		return nil
	}
	ids = make(map[uint32]bool)
	for id, lane := range l.open {
		if l.standsBy(lane.group) {
			ids[id] = true
		}
	}
	return ids
}
