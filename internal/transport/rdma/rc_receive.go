package rdma

import (
	"context"
	"sync"
	"sync/atomic"

	"haul/internal/transport"
)

type receiveState struct {
	refilling atomic.Bool
	// posts counts the slots that were ever posted, and held those that have yet to reach the inbox.
	posts, held atomic.Int64
	// runningDry is the count of held slots at which the queue is refilled without an event.
	runningDry        atomic.Int64
	drained, reposted transport.Signal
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

// refill posts slots as the inbox has them, so that a slow disk withholds credit.
// It sleeps until the limit event, which says that a quarter is used. Blocks that
// are still arriving then free no slot, so it also wakes when half are gone.
func (c *rcChannel) refill(inbox transport.Inbox) error {
	for {
		depth := int64(min(c.Depth, max(inbox.Share()/2, 1)))
		c.runningDry.Store(depth / 2)
		before := c.posts.Load()
		for c.held.Load() < depth {
			slot, err := inbox.Take()
			if err != nil {
				return err
			}
			c.held.Add(1)
			if err := c.queues.Post(slot); err != nil {
				return err
			}
			c.posts.Add(1)
			c.reposted.Raise()
		}
		if c.posts.Load() > before {
			_ = c.queues.Arm(int(depth * 3 / 4)) // some devices have no such event
		}
		select {
		case <-c.queues.RunLow:
		case <-c.drained:
		case <-c.life.Done():
			return nil
		}
	}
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
