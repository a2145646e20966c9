package session

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/transport"
	"haul/negotiate"
	"haul/pipeline"
)

// maxAttached leaves room for a second transport, and for lanes that have been
// replaced and whose death this end has yet to notice.
const maxAttached = 3 * negotiate.MaxLanes

// Lane is a lane with the id that both ends know it by. Ids are never reused.
type Lane struct {
	transport.Lane
	ID uint32

	carrier *carrier
}

// Send counts the block for its transport.
func (l Lane) Send(slot *pipeline.Slot) error {
	l.carrier.sent.Add(int64(slot.Len))
	return l.Lane.Send(slot)
}

// mainPath is the control connection's.
const mainPath = ""

// carrier is a session's account of one transport on one path.
type carrier struct {
	name, path string
	sent       atomic.Int64
	// The set's mu guards these. Departed is what lanes that are gone received.
	open, most int
	// wanted, unless 0, is how many the tuner last asked for.
	wanted   int
	departed int64
}

// laneSet is a session's lanes. Those of TCP on the main path stand by while that
// has others, or while others are expected, and so take over at once if those fail.
// One through ssh stands by for any other.
type laneSet struct {
	// fresh holds attached lanes until UseLanes takes them.
	fresh chan Lane

	mu      sync.Mutex
	changed sync.Cond
	open    map[uint32]Lane
	// retiring lanes take no more blocks, and the sender closes each when it has none left.
	retiring map[uint32]bool
	// parks keeps those open instead, as ParkRetired says.
	parks    bool
	carriers []*carrier
	// hold is running while other lanes are expected.
	hold   *time.Timer
	closed bool

	// news is as of newsAt. Excused says that the peer has waited for storage since.
	news    map[uint32]laneNews
	newsAt  time.Duration
	excused bool
}

func (l *laneSet) init() {
	l.fresh = make(chan Lane, maxAttached)
	l.open = make(map[uint32]Lane)
	l.retiring = make(map[uint32]bool)
	l.changed.L = &l.mu
}

// carrierOf makes one that is new. The caller holds mu.
func (l *laneSet) carrierOf(name, path string) *carrier {
	i := slices.IndexFunc(l.carriers, func(c *carrier) bool { return c.name == name && c.path == path })
	if i < 0 {
		i, l.carriers = len(l.carriers), append(l.carriers, &carrier{name: name, path: path})
	}
	return l.carriers[i]
}

// Attach adds a lane of the named transport that has proved the session's secret. The session owns it.
func (s *Session) Attach(name, path string, id uint32, lane transport.Lane) {
	l := &s.lanes
	l.mu.Lock()
	_, taken := l.open[id]
	refused := taken || l.closed || len(l.open) == maxAttached || len(l.fresh) == maxAttached
	if !refused {
		c := l.carrierOf(name, path)
		l.open[id] = Lane{lane, id, c}
		c.open++
		c.most = max(c.most, c.open)
		l.fresh <- l.open[id]
	}
	l.mu.Unlock()
	if refused {
		lane.Close()
	}
}

// Stage is the end of a job that uses the lanes.
type Stage struct {
	Ring    *pipeline.Ring
	Sending bool
	// Workers is how many goroutines read or write the ring's slots on storage.
	Workers int
}

// UseLanes calls use in a goroutine for each lane, present or to come, and drops
// the lane when use returns. It returns when the session has ended, and no lane
// holds a slot any more. It is called once.
func (s *Session) UseLanes(ctx context.Context, stage Stage, use func(Lane)) {
	s.staged <- stage
	var group errgroup.Group
	for {
		select {
		case lane := <-s.lanes.fresh:
			group.Go(func() error {
				use(lane)
				s.CloseLane(lane.ID)
				lane.Close() // another goroutine may have only begun to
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
	l := &s.lanes
	l.mu.Lock()
	lane, ok := l.open[id]
	if ok {
		delete(l.open, id)
		delete(l.retiring, id)
		lane.carrier.open--
		lane.carrier.departed += lane.Received()
		l.changed.Broadcast()
	}
	l.mu.Unlock()
	if ok {
		lane.Close()
	}
}

// AwaitTurn waits while a lane is to stand by, and reports whether it is still open.
func (s *Session) AwaitTurn(lane Lane) bool {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.alive(lane) && (l.standsBy(lane.carrier) || l.retiring[lane.ID]) {
		l.changed.Wait()
	}
	return l.alive(lane)
}

// HasTurn is AwaitTurn without the waiting.
func (s *Session) HasTurn(lane Lane) bool {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.alive(lane) && !l.standsBy(lane.carrier) && !l.retiring[lane.ID]
}

func (l *laneSet) alive(lane Lane) bool {
	_, open := l.open[lane.ID]
	return open && !l.closed
}

func (l *laneSet) standsBy(c *carrier) bool {
	if c.name != negotiate.SSH && (c.name != negotiate.TCP || c.path != mainPath) {
		return false
	}
	return l.hold != nil || slices.ContainsFunc(l.carriers, func(other *carrier) bool {
		return other.name != c.name && other.name != negotiate.SSH && other.open > 0
	})
}

// holdBack makes TCP stand by for so long from now, and no longer. Zero ends a hold.
func (l *laneSet) holdBack(limit time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hold != nil {
		l.hold.Stop()
	}
	if l.hold = nil; limit > 0 && !l.closed {
		l.hold = time.AfterFunc(limit, func() { l.holdBack(0) })
	}
	l.changed.Broadcast()
}

// Lanes returns how many are open and do not stand by for another transport.
func (s *Session) Lanes() int {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.carrierOf(negotiate.TCP, mainPath); l.standsBy(c) && len(l.open) > c.open {
		return len(l.open) - c.open
	}
	return len(l.open) - len(l.retiring)
}

// count returns how many lanes of a transport are open on a path and not parked, and whether they stand by.
func (l *laneSet) count(name, path string) (open int, standingBy bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.carrierOf(name, path)
	open = c.open
	for id := range l.retiring {
		if l.parks && l.open[id].carrier == c {
			open--
		}
	}
	return open, l.standsBy(c)
}

func (l *laneSet) everOpen(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.carrierOf(name, mainPath).most > 0
}

func (l *laneSet) carried(name, path string) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.carrierOf(name, path)
	return c.sent.Load() + l.receivedOn(c)
}

// Carrier names the transport that carried most, or else the best that was
// ready, and the lanes that it came to use.
func (s *Session) Carrier() (name string, lanes int) {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	name, most := negotiate.TCP, int64(-1)
	if s.client != nil {
		name = cmp.Or(s.client.Transport, name)
		if s.client.tunnel != nil && len(s.client.tcp) == 0 && name == negotiate.TCP {
			name = negotiate.SSH
		}
	}
	for _, candidate := range append(negotiate.Transports(), negotiate.SSH) {
		carried, had := int64(0), 0
		for _, c := range l.carriers {
			if c.name == candidate {
				carried, had = carried+c.sent.Load()+l.receivedOn(c), had+min(c.most, cmp.Or(c.wanted, c.most))
			}
		}
		if carried > most && had > 0 {
			name, lanes, most = candidate, had, carried
		}
	}
	return name, lanes
}

// Shares is what each of a client's paths has carried.
func (s *Session) Shares() (shares []job.PathShare) {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.carriers {
		if carried := c.sent.Load() + l.receivedOn(c); carried > 0 {
			shares = append(shares, job.PathShare{Name: cmp.Or(c.path, s.client.Routes[0].String()), Transport: c.name, Bytes: carried})
		}
	}
	return shares
}

func (l *laneSet) receivedOn(c *carrier) int64 {
	total := c.departed
	for _, lane := range l.open {
		if lane.carrier == c {
			total += lane.Received()
		}
	}
	return total
}

func (l *laneSet) received() (total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.carriers {
		total += l.receivedOn(c)
	}
	return total
}

func (l *laneSet) close() {
	l.mu.Lock()
	l.closed = true
	lanes := slices.Collect(maps.Values(l.open))
	l.mu.Unlock()
	l.holdBack(0)
	for _, lane := range lanes {
		lane.Close()
	}
}
