package session

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
)

// maxAttached leaves room for a second transport, and for lanes that the client has
// replaced before this end has noticed their failure.
const maxAttached = 3 * negotiate.MaxLanes

// Lane is a lane with the id that both ends know it by. Ids are never reused.
type Lane struct {
	transport.Lane
	ID uint32

	group *laneGroup
}

// Send counts the block for its transport and path, and sends it.
func (l Lane) Send(slot *pipeline.Slot) error {
	l.group.sent.Add(int64(slot.Len))
	return l.Lane.Send(slot)
}

// mainPath is the path of the control connection.
const mainPath = ""

// groupKey names the lanes of one transport on one path.
type groupKey struct{ transport, path string }

var mainTCP = groupKey{negotiate.TCP, mainPath}

// laneGroup counts the lanes of one transport on one path, and their bytes.
type laneGroup struct {
	groupKey
	sent atomic.Int64

	// The mutex of the laneSet guards the rest.
	open, mostOpen int
	// wanted, unless 0, is how many lanes the tuner last asked for.
	wanted int
	// receivedByClosed is what the lanes that are gone had received.
	receivedByClosed int64
}

// laneSet holds a session's lanes.
//
// A lane that stands by is open but takes no blocks, so it can take over at once. TCP lanes on the main path
// stand by while lanes of another transport are open or expected, unless a trial has named the carriers.
// A lane in the tunnel stands by for any other lane.
type laneSet struct {
	// fresh holds attached lanes until UseLanes takes them.
	fresh chan Lane

	mu      sync.Mutex
	changed sync.Cond
	open    map[uint32]Lane
	groups  []*laneGroup
	// A retiring lane takes no more blocks. The sender closes it when its blocks have been acknowledged,
	// unless keepRetired is set.
	retiring    map[uint32]bool
	keepRetired bool
	// hold is not nil while lanes of another transport are expected.
	hold   *time.Timer
	closed bool
	// carriers is empty until the client begins a trial.
	carriers []string
	// recent follows what all lanes have carried.
	recent movingAverage

	// progress is what the peer had reported of each lane at progressAt, on its own clock.
	// peerWasBusy says that the peer has waited for its storage or its bandwidth limit since then.
	progress    map[uint32]laneProgress
	progressAt  time.Duration
	peerWasBusy bool
}

func (l *laneSet) init() {
	l.fresh = make(chan Lane, maxAttached)
	l.open = make(map[uint32]Lane)
	l.retiring = make(map[uint32]bool)
	l.changed.L = &l.mu
}

// group returns the group with that key, and creates it if need be. The caller holds mu.
func (l *laneSet) group(key groupKey) *laneGroup {
	for _, g := range l.groups {
		if g.groupKey == key {
			return g
		}
	}
	g := &laneGroup{groupKey: key}
	l.groups = append(l.groups, g)
	return g
}

// Attach hands a lane over to the session. The lane must have proved the session's secret.
func (s *Session) Attach(name, path string, id uint32, lane transport.Lane) {
	l := &s.lanes
	l.mu.Lock()
	_, taken := l.open[id]
	refused := taken || l.closed || len(l.open) == maxAttached || len(l.fresh) == maxAttached
	if !refused {
		g := l.group(groupKey{name, path})
		l.open[id] = Lane{lane, id, g}
		g.open++
		g.mostOpen = max(g.mostOpen, g.open)
		l.fresh <- l.open[id]
	}
	l.mu.Unlock()
	if refused {
		lane.Close()
	}
}

// Stage describes the end of a job that uses the lanes.
type Stage struct {
	Ring    *pipeline.Ring
	Sending bool
	// Workers is how many goroutines read or write the ring's slots on storage.
	Workers int
}

// UseLanes calls use in a goroutine for each lane, including those that are attached later, and closes
// the lane when use returns. It returns when the session has ended and no lane holds a slot any more.
// It may be called only once.
func (s *Session) UseLanes(ctx context.Context, stage Stage, use func(Lane)) {
	s.stage = stage
	close(s.stageSet)
	var users sync.WaitGroup
	for {
		select {
		case lane := <-s.lanes.fresh:
			users.Go(func() {
				use(lane)
				s.CloseLane(lane.ID)
				lane.Close() // Another goroutine may have begun to close the lane, and not yet finished.
			})
		case <-ctx.Done():
			users.Wait()
			return
		}
	}
}

// CloseLane makes a lane fail. The client replaces it.
func (s *Session) CloseLane(id uint32) {
	l := &s.lanes
	l.mu.Lock()
	lane, ok := l.open[id]
	if ok {
		delete(l.open, id)
		delete(l.retiring, id)
		lane.group.open--
		lane.group.receivedByClosed += lane.Received()
		l.changed.Broadcast()
	}
	l.mu.Unlock()
	if ok {
		lane.Close()
	}
}

// count returns how many of a group's lanes are open, and whether they stand by. Retired lanes that are kept open do not count.
func (l *laneSet) count(key groupKey) (open int, standingBy bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.group(key)
	open = g.open
	for id := range l.retiring {
		if l.keepRetired && l.open[id].group == g {
			open--
		}
	}
	return open, l.standsBy(g)
}

func (l *laneSet) everOpened(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.group(groupKey{name, mainPath}).mostOpen > 0
}

// openTransports returns the transports that have a lane on the main path.
func (l *laneSet) openTransports() (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.groups {
		if g.path == mainPath && g.open > 0 {
			names = append(names, g.transport)
		}
	}
	return names
}

func (l *laneSet) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.open)
}

// carried returns the bytes that a group has sent or received.
func (l *laneSet) carried(key groupKey) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.carriedBy(l.group(key))
}

// carriedBy is carried for a caller that holds mu.
func (l *laneSet) carriedBy(g *laneGroup) int64 { return g.sent.Load() + l.receivedOn(g) }

func (l *laneSet) receivedOn(g *laneGroup) int64 {
	total := g.receivedByClosed
	for _, lane := range l.open {
		if lane.group == g {
			total += lane.Received()
		}
	}
	return total
}

// received returns the bytes that have arrived in all, and over each transport on the main path.
func (l *laneSet) received() (total int64, each []wire.TransportCount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.groups {
		received := l.receivedOn(g)
		total += received
		if g.path == mainPath && received > 0 {
			each = append(each, wire.TransportCount{Transport: g.transport, Received: received})
		}
	}
	return total, each
}

func (l *laneSet) close() {
	l.mu.Lock()
	l.closed = true
	lanes := slices.Collect(maps.Values(l.open))
	l.mu.Unlock()
	l.holdTCP(0)
	for _, lane := range lanes {
		lane.Close()
	}
}
