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
	// posts counts the messages that room was ever posted for, and arrived those that used it.
	posts, arrived atomic.Int64
	// held counts the slots that have yet to reach the inbox.
	held atomic.Int64
	// runningDry is the count of held slots at which the queue is refilled without an event.
	runningDry        atomic.Int64
	drained, reposted async.Signal
}

// Receive on the first lane also keeps the shared queue filled from its inbox.
func (l *rcLane) Receive(inbox transport.Inbox) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	if !l.refilling.Swap(true) {
		helpers.Go(func() { l.fail(l.refill(inbox)) })
		helpers.Go(l.announce)
	}
	for {
		select {
		case slot, open := <-l.arrivals:
			if !open {
				return context.Cause(l.life)
			}
			inbox.Put(slot)
			if l.held.Add(-1) <= l.runningDry.Load() {
				l.drained.Raise()
			}
		case <-l.life.Done():
			return context.Cause(l.life)
		}
	}
}

// arrive queues a message's blocks, and frees the slots that it left empty.
func (l *rcLane) arrive(slots []*pipeline.Slot) {
	blocks := split(slots)
	l.arrived.Add(1)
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
// It sleeps until the limit event, which says that a quarter is used. Blocks that
// are still arriving then free no slot, so it also wakes when half are gone.
func (c *rcChannel) refill(inbox transport.Inbox) error {
	room := negotiate.Room{Plan: c.Plan, RTT: c.RTT}
	for {
		fit := max(min(c.Registered(), inbox.Share()/2)/c.Width, 1)
		messages := min(room.Messages(c.arrived.Load(), time.Now()), fit)
		depth := int64(messages * c.Width)
		c.runningDry.Store(depth / 2)
		before := c.posts.Load()
		for c.held.Load()+int64(c.Width) <= depth {
			if err := c.post(inbox); err != nil {
				return err
			}
		}
		if c.posts.Load() > before {
			_ = c.queues.Arm(messages * 3 / 4) // some devices have no such event
		}
		select {
		case <-c.queues.RunLow:
		case <-c.drained:
		case <-c.life.Done():
			return nil
		}
	}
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
	if err := c.queues.Post(m.blocks()...); err != nil {
		return err
	}
	c.posts.Add(1)
	c.reposted.Raise()
	return nil
}

// announce grants the sender what has been posted, and never more.
func (c *rcChannel) announce() {
	for {
		select {
		case <-c.reposted:
			c.OnPosted(c.posts.Load())
		case <-c.life.Done():
			return
		}
	}
}
