package rdma

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/transport"
	"haul/negotiate"
	"haul/pipeline"
	"haul/zerocopy"
)

// rcChannel is a set of reliable queue pairs. The sender is granted only
// the buffers that the receiver has posted, so a slow disk never causes a receiver-not-ready error.
type rcChannel struct {
	Config
	queues *zerocopy.RC
	lanes  []*rcLane
	ctx    context.Context
	fail   context.CancelCauseFunc
	// workers never wait for a ring or for the peer, so Close can wait for them.
	workers sync.WaitGroup
	close   func()

	sendState
	receiveState
}

type rcLane struct {
	*rcChannel
	pair int
	sendLane
	// arrivals wait for the lane's own goroutine, so that lanes decrypt in parallel.
	arrivals chan *pipeline.Slot
	received atomic.Int64
}

func openRC(link *zerocopy.Link, config Config) (Channel, error) {
	queues, err := link.NewRC(zerocopy.RCOptions{Pairs: config.Lanes, Depth: config.Slots(), Width: config.Width, Receiving: !config.Sending})
	if err != nil {
		return nil, err
	}
	c := &rcChannel{Config: config, queues: queues}
	c.Width = min(queues.Width, c.WidthWithin(queues.Depth))
	if queues.OwnQueues {
		c.Depth, c.own = max(c.Depth, c.Lanes), newOwnQueues(c.Lanes)
	}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	c.close = sync.OnceFunc(c.teardown)
	c.turn.L = &c.mu
	c.ranLow, c.reposted = async.NewSignal(), async.NewSignal()
	for pair := range c.Lanes {
		lane := &rcLane{rcChannel: c, pair: pair}
		if c.Sending {
			lane.posted = make(chan time.Time, queues.Depth)
		} else {
			lane.arrivals = make(chan *pipeline.Slot, queues.Depth)
		}
		c.lanes = append(c.lanes, lane)
	}
	c.workers.Go(func() { c.fail(c.handleCompletions()) })
	if c.Sending {
		c.workers.Go(c.detectStall)
	}
	return c, nil
}

func (c *rcChannel) End() End                 { return End{c.queues.Pairs, c.Width} }
func (c *rcChannel) Context() context.Context { return c.ctx }
func (c *rcChannel) Registered() int          { return min(c.Slots(), c.queues.Depth) }

func (c *rcChannel) Connect(peer zerocopy.Address, end End) (lanes []transport.Lane, err error) {
	if err := c.queues.Connect(peer, end.Pairs, c.MTU, c.Timeout); err != nil {
		return nil, err
	}
	c.Width = min(c.Width, max(end.Width, 1))
	if err := c.queues.Shrink(c.Slots()); err != nil {
		return nil, err
	}
	c.flight = negotiate.Flight{RTT: c.RTT, MTU: c.MTU, Depth: c.Registered(), Window: c.Window}
	for _, lane := range c.lanes {
		lanes = append(lanes, gatedLane{c.Seal(lane.pair, lane), lane})
	}
	return lanes, nil
}

// handleCompletions passes on the slots that the device has finished with.
func (c *rcChannel) handleCompletions() error {
	for {
		completions, err := c.queues.Next()
		for _, done := range completions {
			if lane := c.lanes[done.Pair]; c.Sending {
				lane.sent(done.Slots)
			} else {
				lane.arrive(done.Slots)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (c *rcChannel) Close() { c.close() }

func (c *rcChannel) teardown() {
	c.fail(net.ErrClosed)
	c.queues.Close()
	c.workers.Wait()
	for _, lane := range c.lanes {
		if c.Sending {
			lane.discard()
			continue
		}
		close(lane.arrivals)
		for slot := range lane.arrivals {
			slot.Release()
		}
	}
}

func (l *rcLane) Received() int64 { return l.received.Load() }

func (l *rcLane) Close() error {
	l.close()
	return nil
}
