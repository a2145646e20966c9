package rdma

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/transport"
	"haul/negotiate"
	"haul/pipeline"
)

type receiveState struct {
	refilling atomic.Bool
	// posts counts the messages that buffers were ever posted for, and arrived counts those that have come.
	posts, arrived atomic.Int64
	// held counts the slots that have yet to reach the inbox.
	held atomic.Int64
	// refillAt is the count of held slots at which the queue is refilled without an event.
	refillAt         atomic.Int64
	ranLow, reposted async.Signal
	// own is nil if the pairs share a receive queue.
	own *ownQueues
}

// Receive, on the first lane for which it is called, also keeps the receive queues filled from the inbox.
func (l *rcLane) Receive(inbox transport.Inbox) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	wasRefilling := l.refilling.Swap(true)
	if !wasRefilling {
		helpers.Go(func() { l.fail(l.refill(inbox)) })
		helpers.Go(l.sendCredits)
		if l.own != nil {
			helpers.Go(func() { l.fail(l.detectStarvation(inbox)) })
		}
	}
	for {
		select {
		case slot, open := <-l.arrivals:
			if !open {
				return context.Cause(l.ctx)
			}
			inbox.Put(slot)
			held := l.held.Add(-1)
			if held <= l.refillAt.Load() || l.own != nil {
				l.ranLow.Raise()
			}
		case <-l.ctx.Done():
			return context.Cause(l.ctx)
		}
	}
}

// arrive queues a message's blocks, and frees the slots that it left empty.
func (l *rcLane) arrive(slots []*pipeline.Slot) {
	blocks := split(slots)
	l.arrived.Add(1)
	if l.own != nil {
		l.own.noteArrival(l.pair)
	}
	for _, unused := range slots[len(blocks):] {
		unused.Release()
		l.held.Add(-1)
	}
	for _, slot := range blocks {
		l.received.Add(int64(slot.Len))
		l.arrivals <- slot
	}
}

// refill posts slots as the inbox has them, so that a slow disk withholds credit.
// It sleeps until the device's limit event, which comes when a quarter of the buffers are used. Blocks that are
// still arriving at that moment have freed no slot yet, so it also wakes when half of the slots have reached the inbox.
// Queues that are not shared have no event, and one may run dry while the others are full. So they are refilled at each block.
func (c *rcChannel) refill(inbox transport.Inbox) error {
	room := negotiate.Room{Plan: c.Plan, RTT: c.RTT}
	for {
		wanted := min(room.Messages(c.arrived.Load(), time.Now())*c.Width, c.Registered())
		inbox.Need(pipeline.ShareFor(wanted))
		messages := max(min(wanted, pipeline.Ahead(inbox.Share()))/c.Width, 1)
		depth := int64(messages * c.Width)
		c.refillAt.Store(depth / 2)
		before := c.posts.Load()
		for c.held.Load()+int64(c.Width) <= depth || c.needsBuffer() {
			if err := c.post(inbox); err != nil {
				return err
			}
		}
		if c.posts.Load() > before {
			_ = c.queues.Arm(messages * 3 / 4) // Some devices have no limit event.
		}
		select {
		case <-c.queues.RunLow:
		case <-c.ranLow:
		case <-c.ctx.Done():
			return nil
		}
	}
}

// needsBuffer reports whether a pair's own queue is empty, and the device could take a slot for it.
func (c *rcChannel) needsBuffer() bool {
	return c.own != nil && c.own.state().least == 0 && c.held.Load() < int64(c.Registered())
}

// post makes room for one message.
func (c *rcChannel) post(inbox transport.Inbox) error {
	var m message
	for m.count < c.Width {
		slot, err := inbox.Take()
		if err != nil {
			m.release()
			return err
		}
		m.add(slot)
	}
	c.held.Add(int64(m.count))
	var pair int
	if c.own != nil {
		pair = c.own.state().emptiest
	}
	if err := c.queues.Post(pair, m.blocks()...); err != nil {
		return err
	}
	if c.own != nil {
		c.own.notePost(pair)
	}
	c.posts.Add(1)
	c.reposted.Raise()
	return nil
}

// sendCredits grants the sender what has been posted, and never more.
func (c *rcChannel) sendCredits() {
	for {
		select {
		case <-c.reposted:
		case <-c.ctx.Done():
			return
		}
		switch {
		case c.own == nil:
			c.OnPosted(c.posts.Load())
		case c.OnPostedByPair != nil:
			c.OnPostedByPair(c.own.totals())
		default:
			if credit := c.own.state().credit(); credit > 0 {
				c.OnPosted(credit)
			}
		}
	}
}
