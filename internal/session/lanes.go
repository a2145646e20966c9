package session

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"haul/internal/transport"
	"haul/negotiate"
)

// maxAttached leaves room for lanes that have been replaced, and whose death
// this end has yet to notice.
const maxAttached = 2 * negotiate.MaxLanes

// Lane is a lane with the id that both ends know it by. Ids are never reused.
type Lane struct {
	transport.Lane
	ID uint32
}

type laneSet struct {
	// fresh holds attached lanes until UseLanes takes them.
	fresh chan Lane

	mu       sync.Mutex
	open     map[uint32]Lane
	most     int
	departed int64 // bytes received on lanes that are gone
	closed   bool
}

func (l *laneSet) init() {
	l.fresh = make(chan Lane, maxAttached)
	l.open = make(map[uint32]Lane)
}

// Attach adds a lane that has proved the session's secret. The session owns it.
func (s *Session) Attach(id uint32, lane transport.Lane) {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, taken := l.open[id]; taken || l.closed || len(l.open) == maxAttached {
		lane.Close()
		return
	}
	l.open[id] = Lane{lane, id}
	l.most = max(l.most, len(l.open))
	l.fresh <- l.open[id]
}

// UseLanes calls use in a goroutine for each lane, present or to come, and
// drops the lane when use returns. It returns when the session has ended.
func (s *Session) UseLanes(ctx context.Context, use func(Lane)) {
	var group errgroup.Group
	for {
		select {
		case lane := <-s.lanes.fresh:
			group.Go(func() error {
				use(lane)
				s.lanes.drop(lane)
				return nil
			})
		case <-ctx.Done():
			_ = group.Wait()
			return
		}
	}
}

// CloseLane makes a lane fail. The client replaces it.
func (s *Session) CloseLane(id uint32) {
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	if lane, ok := s.lanes.open[id]; ok {
		lane.Close()
	}
}

// Lanes returns how many lanes are open, and the most that ever were.
func (s *Session) Lanes() (open, most int) {
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	return len(s.lanes.open), s.lanes.most
}

func (l *laneSet) drop(lane Lane) {
	lane.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, lane.ID)
	l.departed += lane.Received()
}

func (l *laneSet) received() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	total := l.departed
	for _, lane := range l.open {
		total += lane.Received()
	}
	return total
}

func (l *laneSet) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, lane := range l.open {
		lane.Close()
	}
}
