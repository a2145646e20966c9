package rdma

import (
	"context"
	"fmt"
	"sync"
	"time"

	"haul/internal/transport"
	"haul/negotiate"
	"haul/pipeline"
)

// stallLimit, plus the device's own timeouts, is how long nothing may complete.
// A device that has lost its link may never say so.
const stallLimit = 4 * time.Second

type sendState struct {
	mu   sync.Mutex
	turn sync.Cond
	// Lanes begin messages in the order of their tickets, and each spends one of
	// the credits that the receiver has granted.
	tickets, spent, granted int64
	// byPair says that the receiver grants each pair its own credits, of which granted is the sum.
	byPair bool
	// inFlight counts the blocks that are posted, and the places in messages that have been begun.
	inFlight int
	// messages counts the messages in flight.
	messages     int
	flight       negotiate.Flight
	lastProgress time.Time
}

// sendLane is the sending state of one queue pair. The channel's mu guards it.
type sendLane struct {
	// posted holds the time of each message in flight, as they complete in order.
	posted chan time.Time
	// pairSpent and pairGranted are this pair's part of the channel's credits.
	pairSpent, pairGranted int64
	// blocks counts this pair's blocks in flight.
	blocks int
	// next is the message that is being gathered, with room for so many blocks as places says. It waits for more
	// blocks only while another message is in flight, and is posted when that completes at the latest.
	next   message
	places int
	// sealing says that a block for next is on its way to Send.
	sealing bool
}

func (c *rcChannel) Grant(total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.granted = max(c.granted, total)
	c.turn.Broadcast()
}

func (c *rcChannel) GrantByPair(totals []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byPair = true
	for pair, total := range totals[:min(len(totals), len(c.lanes))] {
		lane := c.lanes[pair]
		more := max(total-lane.pairGranted, 0)
		lane.pairGranted += more
		c.granted += more
	}
	c.turn.Broadcast()
}

// lacksOwnCredit reports whether this pair must wait although others may go on. The caller holds mu.
func (l *rcLane) lacksOwnCredit() bool { return l.byPair && l.pairSpent >= l.pairGranted }

// gatedLane waits for its turn before it seals a block. Otherwise all lanes would
// seal one at once, while completions waited for a processor and the path was idle.
type gatedLane struct {
	transport.Lane
	pair *rcLane
}

func (l gatedLane) Send(slot *pipeline.Slot) error {
	hasTurn := l.pair.awaitTurn()
	if !hasTurn {
		slot.Release()
		return context.Cause(l.pair.ctx)
	}
	return l.Lane.Send(slot)
}

// awaitTurn reserves a place in a message for a block. It returns false if the channel ends first.
func (l *rcLane) awaitTurn() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sealing = l.places > 0 || l.begin()
	return l.sealing
}

// begin starts a message, once there is a credit for it and room among the blocks in flight. The caller holds mu.
func (l *rcLane) begin() bool {
	// A lane without credit takes no ticket, which would hold up the others. The first grant says whether that can be.
	for l.ctx.Err() == nil && (l.granted == 0 || l.lacksOwnCredit()) {
		l.turn.Wait()
	}
	l.pairSpent++
	ticket := l.tickets
	l.tickets++
	for l.ctx.Err() == nil && (ticket != l.spent || l.spent >= l.granted || l.inFlight+l.width() > l.flight.Blocks()) {
		l.turn.Wait()
	}
	if l.ctx.Err() != nil {
		return false
	}
	if l.inFlight == 0 {
		l.lastProgress = time.Now()
	}
	l.spent++
	l.places = l.width()
	l.inFlight += l.places
	l.turn.Broadcast()
	return true
}

func (c *rcChannel) width() int { return c.flight.Width(c.Plan) }

// Send returns once this lane's share of the blocks in flight has room for a
// message, so that the next block goes to a queue pair whose window is open and that has credit.
func (l *rcLane) Send(slot *pipeline.Slot) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	slot.Ring().Need(pipeline.ShareFor(min(2*l.inFlight, l.flight.Depth))) // The flight may double in a round trip.
	l.next.add(slot)
	l.sealing = false
	// An idle pair waits for more blocks only if credits have run out, since a small message would waste one.
	mayWait := l.blocks > 0 || l.messages > 0 && l.tickets >= l.granted
	if l.next.count < l.places && joinable(slot) && mayWait && l.ctx.Err() == nil {
		return nil
	}
	l.postNext()
	for l.ctx.Err() == nil && ((l.blocks+l.width()-1)*l.Lanes >= l.flight.Blocks()+l.Lanes/2 || l.lacksOwnCredit()) {
		l.turn.Wait()
	}
	return context.Cause(l.ctx)
}

// postNext posts the next message. The caller holds mu, which is released meanwhile.
func (l *rcLane) postNext() {
	m := l.next
	if m.count < l.places {
		l.inFlight -= l.places - m.count
		l.turn.Broadcast()
	}
	l.next, l.places, l.blocks = message{}, 0, l.blocks+m.count
	l.messages++
	l.posted <- time.Now()
	l.mu.Unlock()
	defer l.mu.Lock()
	join(m.blocks())
	if err := l.queues.Send(l.pair, m.blocks()...); err != nil {
		l.fail(err)
	}
}

func (l *rcLane) sent(slots []*pipeline.Slot) {
	bytes := slots[0].Len
	for _, slot := range slots {
		slot.Release()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight, l.blocks = l.inFlight-len(slots), l.blocks-len(slots)
	l.messages--
	l.lastProgress = time.Now()
	took := l.lastProgress.Sub(<-l.posted)
	for range slots {
		l.flight.Observe(bytes, took)
	}
	l.turn.Broadcast()
	for _, lane := range l.lanes {
		if lane.blocks == 0 && lane.next.count > 0 && !lane.sealing {
			lane.postNext()
		}
	}
}

// discard frees the blocks that were never posted, after the channel has ended.
func (l *rcLane) discard() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.release()
}

// detectStall fails a channel that has stalled, and wakes the lanes of one that has ended.
func (c *rcChannel) detectStall() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	limit := stallLimit + 8*c.Timeout
	for c.ctx.Err() == nil {
		select {
		case <-ticker.C:
		case <-c.ctx.Done():
		}
		c.mu.Lock()
		if c.inFlight > 0 && time.Since(c.lastProgress) > limit {
			c.fail(fmt.Errorf("no block got through for %v", limit.Round(time.Second)))
		}
		c.mu.Unlock()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.turn.Broadcast()
}

// DetectsStalls is a marker: detectStall fails a channel on which nothing completes.
func (gatedLane) DetectsStalls() {}
