package rdma

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"sync"

	"haul/internal/transport"
	"haul/internal/transport/datagram"
	"haul/zerocopy"
)

// ackDatagrams is the room of a sender's receive queue, and the least of a receiver's.
const ackDatagrams = 192

// udChannel is a set of datagram queue pairs. Package datagram makes a reliable lane of each.
type udChannel struct {
	Config
	queues []*zerocopy.UD
	ctx    context.Context
	fail   context.CancelCauseFunc

	mu    sync.Mutex
	lanes []datagramLane
}

type datagramLane interface {
	transport.Lane
	Context() context.Context
}

func openUD(link *zerocopy.Link, config Config) (Channel, error) {
	c := &udChannel{Config: config}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	depth := max(c.Datagrams/c.Lanes, ackDatagrams)
	if c.Sending {
		depth = ackDatagrams
	}
	for range c.Lanes {
		queue, err := link.NewUD(binary.BigEndian.Uint32(c.Key[:]), c.MTU, depth)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.queues = append(c.queues, queue)
	}
	return c, nil
}

func (c *udChannel) End() (end End) {
	for _, queue := range c.queues {
		end.Pairs = append(end.Pairs, zerocopy.Pair{Number: queue.Number})
	}
	return end
}

func (c *udChannel) Connect(peer zerocopy.Address, end End) (lanes []transport.Lane, err error) {
	if len(end.Pairs) != len(c.queues) {
		return nil, fmt.Errorf("the peer has %d queue pairs instead of %d", len(end.Pairs), len(c.queues))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	group := datagram.NewGroup(c.RTT)
	for i, queue := range c.queues {
		if err := queue.SetPeer(peer, end.Pairs[i].Number); err != nil {
			return nil, err
		}
		config := datagram.Config{MTU: c.MTU, Depth: max(c.Depth/c.Lanes, 2), Seed: binary.BigEndian.Uint64(c.Key[8:])}
		var lane datagramLane
		if c.Sending {
			lane = group.NewSender(queue, config)
		} else {
			lane = group.NewReceiver(queue, config)
		}
		context.AfterFunc(lane.Context(), func() { c.fail(context.Cause(lane.Context())) })
		c.lanes, lanes = append(c.lanes, lane), append(lanes, udLane{c.Seal(i, lane), c})
	}
	return lanes, nil
}

// Grant does nothing, as acknowledgements carry a datagram lane's credit.
func (c *udChannel) Grant(int64) {}

// GrantByPair does nothing either.
func (c *udChannel) GrantByPair([]int64) {}

func (c *udChannel) Context() context.Context { return c.ctx }

// Registered is zero at the receiver, which reassembles by copying.
func (c *udChannel) Registered() int {
	if c.Sending {
		return c.Depth
	}
	return 0
}

func (c *udChannel) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, lane := range c.lanes {
		if cause := context.Cause(lane.Context()); cause != nil {
			c.fail(cause)
		}
	}
	c.fail(net.ErrClosed)
	for _, lane := range c.lanes {
		lane.Close()
	}
	for _, queue := range c.queues {
		queue.Close()
	}
}

type udLane struct {
	transport.Lane
	channel *udChannel
}

func (l udLane) Close() error {
	l.channel.Close()
	return nil
}

// DetectsStalls is a marker: a datagram sender fails when acknowledgements stop.
func (udLane) DetectsStalls() {}
