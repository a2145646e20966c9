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

// stallLimit, beyond the device's own timeouts, is how long nothing may complete.
// A device that has lost its link may never say so.
const stallLimit = 4 * time.Second

type sendState struct {
	mu   sync.Mutex
	turn sync.Cond
	// Lanes post in the order of their tickets, and each post spends one of the
	// buffers that the receiver has granted.
	tickets, spent, granted int64
	inFlight                int
	flight                  negotiate.Flight
	lastProgress            time.Time
}

func (c *rcChannel) Grant(total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.granted = max(c.granted, total)
	c.turn.Broadcast()
}

// gatedLane waits for its turn before it seals a block. Otherwise all lanes would
// seal one at once, while completions waited for a processor and the path was idle.
type gatedLane struct {
	transport.Lane
	channel *rcChannel
}

func (l gatedLane) Send(slot *pipeline.Slot) error {
	if !l.channel.awaitTurn() {
		slot.Release()
		return context.Cause(l.channel.life)
	}
	return l.Lane.Send(slot)
}

// Send returns once this lane has less than its share of the blocks in flight,
// so that the next goes to a queue pair whose window is open.
func (l *rcLane) Send(slot *pipeline.Slot) error {
	l.posted <- time.Now()
	if err := l.queues.Send(l.pair, slot); err != nil {
		l.fail(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.life.Err() == nil && len(l.posted)*len(l.lanes) >= l.flight.Blocks()+len(l.lanes)/2 {
		l.turn.Wait()
	}
	return context.Cause(l.life)
}

// awaitTurn spends a credit and a place in the flight, unless the channel ends first.
func (c *rcChannel) awaitTurn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	ticket := c.tickets
	c.tickets++
	for c.life.Err() == nil && (ticket != c.spent || c.spent >= c.granted || c.inFlight >= c.flight.Blocks()) {
		c.turn.Wait()
	}
	if c.life.Err() != nil {
		return false
	}
	if c.inFlight == 0 {
		c.lastProgress = time.Now()
	}
	c.spent++
	c.inFlight++
	c.turn.Broadcast()
	return true
}

func (l *rcLane) sent(slot *pipeline.Slot) {
	bytes := slot.Len
	slot.Release()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight--
	l.lastProgress = time.Now()
	l.flight.Observe(bytes, l.lastProgress.Sub(<-l.posted))
	l.turn.Broadcast()
}

// watch fails a channel that has stalled, and wakes the lanes of one that has ended.
func (c *rcChannel) watch() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	limit := stallLimit + 8*c.Timeout
	for c.life.Err() == nil {
		select {
		case <-ticker.C:
		case <-c.life.Done():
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
