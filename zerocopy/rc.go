package zerocopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"haul/pipeline"
	"haul/zerocopy/internal/verbs"
)

// leastDepth lets one slot be filled while another is in use.
const leastDepth = 2

// unevenSends is how many messages a pair may have in flight beyond an even part of the depth.
const unevenSends = 4

// Pair is one end of a reliable connection: its number, and the sequence number of its first packet.
type Pair struct{ Number, PSN uint32 }

// RC is a group of reliable queue pairs that carry slots one way. At the receiving end they share one receive queue,
// if the device has such a thing.
// The device reads and writes the slots' memory directly. A message consists of one or more slots.
//
// One goroutine calls Next. The other methods are safe for concurrent use.
type RC struct {
	// Pairs are for the peer's Connect.
	Pairs []Pair
	// Depth is the most slots that may be with the device at once. It is less
	// than was asked for where locked memory or the device's queues are short.
	Depth int
	// Width is the most slots of a message. It is less than was asked for where the device takes fewer.
	Width int
	// OwnQueues says that each pair receives through a queue of its own. Width is then 1, and Depth at least the number
	// of pairs. A queue has room for little more than its equal part of Depth.
	OwnQueues bool
	// RunLow is signalled at the limit event that Arm asks for.
	RunLow <-chan struct{}

	link      *Link
	receiving bool
	cq        *verbs.CQ
	pairOf    map[uint32]int
	// Only Next uses these.
	completed      []Completion
	completedSlots []*pipeline.Slot

	// arming keeps srq open during Arm. On a real card that is a command to the firmware, for which completions must not wait.
	// Close takes it before mu.
	arming sync.Mutex
	srq    *verbs.SRQ

	mu       sync.Mutex
	release  undo // nil once closed, which takes both locks
	qps      []*verbs.QP
	posted   []postedMessage // by work request id
	free     []uint64
	pinned   int
	sends    verbs.Sends
	receives verbs.Receives
}

type postedMessage struct {
	count   int
	slots   [verbs.MaxParts]*pipeline.Slot
	memory  [verbs.MaxParts]*registration
	buffers [verbs.MaxParts]verbs.Buffer
}

// Completion hands back the slots of a message that was sent or received on a pair.
// One that was received fills each slot before the next, and may leave the last ones empty.
type Completion struct {
	Pair  int
	Slots []*pipeline.Slot
}

// RCOptions are what one end of RC asks for.
type RCOptions struct {
	Pairs, Depth, Width int
	Receiving           bool
}

// NewRC makes one end's queue pairs.
func (l *Link) NewRC(o RCOptions) (_ *RC, err error) {
	q := &RC{link: l, receiving: o.Receiving, OwnQueues: o.Receiving && !l.SharesReceiveQueue(), pairOf: make(map[uint32]int)}
	defer func() {
		if err = l.explain(err); err != nil {
			q.release.run()
		}
	}()
	depths, err := l.device.Depths()
	if err != nil {
		return nil, err
	}
	fits := min(o.Depth, depths.Shared, o.Pairs*(depths.Pair-unevenSends))
	least := leastDepth
	if q.OwnQueues {
		least, o.Width = max(least, o.Pairs), 1
	}
	q.Depth, err = l.host.cache.reserve(least, max(fits, least))
	if err != nil {
		return nil, err
	}
	q.release.add(func() { l.host.cache.unreserve(q.Depth) })
	q.Width, err = l.device.Parts(l.Port.Number, pipeline.BodySize)
	if err != nil {
		return nil, err
	}
	q.Width = max(min(q.Width, o.Width, q.Depth), 1)
	q.posted, q.completedSlots = make([]postedMessage, q.Depth), make([]*pipeline.Slot, 0, q.Depth)
	for id := range q.posted {
		q.free = append(q.free, uint64(id))
	}
	q.release.add(q.releaseSlots)
	q.cq, err = l.device.NewCQ(q.Depth)
	if err != nil {
		return nil, err
	}
	q.release.add(q.cq.Close)
	detach := context.AfterFunc(l.device.alive, q.cq.Stop)
	q.release.add(func() { detach() })
	sends, receives := min(q.Depth, q.Depth/o.Pairs+unevenSends), 1
	if q.OwnQueues {
		sends, receives = 1, q.Depth/o.Pairs+1
	} else if o.Receiving {
		if err := q.addSRQ(); err != nil {
			return nil, err
		}
		sends = 1
	}
	for i := range o.Pairs {
		qp, err := l.device.NewRC(q.cq, q.srq, sends, receives, q.Width)
		if err != nil {
			return nil, err
		}
		q.release.add(qp.Close)
		q.qps, q.pairOf[qp.Number] = append(q.qps, qp), i
		q.Pairs = append(q.Pairs, Pair{qp.Number, rand.Uint32N(1 << 24)})
	}
	return q, nil
}

func (q *RC) addSRQ() (err error) {
	d := q.link.device
	q.srq, err = d.NewSRQ(q.Depth, q.Width)
	if err != nil {
		return err
	}
	q.release.add(q.srq.Close)
	low := make(chan struct{}, 1)
	d.runLow.Store(q.srq.ID, low)
	q.release.add(func() { d.runLow.Delete(q.srq.ID) })
	q.RunLow = low
	return nil
}

// ifOpen calls do with the lock held, unless the queues are closed.
func (q *RC) ifOpen(do func() error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.release == nil {
		return net.ErrClosed
	}
	return q.link.explain(do())
}

// Connect joins each pair to the peer's. Seven timeouts in a row break a connection.
func (q *RC) Connect(peer Address, pairs []Pair, mtu int, timeout time.Duration) error {
	return q.ifOpen(func() error {
		if len(pairs) != len(q.qps) {
			return fmt.Errorf("the peer has %d queue pairs instead of %d", len(pairs), len(q.qps))
		}
		for i, qp := range q.qps {
			err := qp.Connect(verbs.Connection{
				Route: q.link.route(peer), MTU: mtu, PartitionIndex: q.link.Partition.Index, Timeout: timeout,
				PeerQP: pairs[i].Number, PeerPSN: pairs[i].PSN, PSN: q.Pairs[i].PSN,
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Shrink lowers Depth before any slot is posted, and leaves the locked memory to others.
func (q *RC) Shrink(depth int) error {
	return q.ifOpen(func() error {
		surplus := max(q.Depth-depth, 0)
		q.link.host.cache.unreserve(surplus)
		q.Depth -= surplus
		return nil
	})
}

// Send posts the used parts of slots, none of which may be empty, as one message. The
// peer must have posted room for it. Next hands the slots back, or else they are released.
func (q *RC) Send(pair int, slots ...*pipeline.Slot) error {
	return q.submit(slots, func(id uint64, parts []verbs.Buffer) error {
		q.sends.Add(id, parts...)
		return q.qps[pair].Send(&q.sends)
	})
}

// Post posts slots for one incoming message to fill. The pair matters only with OwnQueues.
// Next hands the slots back, or else they are released.
func (q *RC) Post(pair int, slots ...*pipeline.Slot) error {
	for _, slot := range slots {
		slot.Len = len(slot.Body())
	}
	return q.submit(slots, func(id uint64, parts []verbs.Buffer) error {
		q.receives.Add(id, parts...)
		if q.OwnQueues {
			return q.qps[pair].Post(&q.receives)
		}
		return q.srq.Post(&q.receives)
	})
}

// submit pins the slots of one message and calls post. It releases the slots that the queue did not take.
func (q *RC) submit(slots []*pipeline.Slot, post func(id uint64, parts []verbs.Buffer) error) error {
	err := q.ifOpen(func() error {
		if len(slots) == 0 || len(slots) > q.Width || q.pinned+len(slots) > q.Depth || len(q.free) == 0 {
			return fmt.Errorf("a message of %d slots does not fit a queue of width %d, with %d of %d posted", len(slots), q.Width, q.pinned, q.Depth)
		}
		id := q.free[len(q.free)-1]
		q.free = q.free[:len(q.free)-1]
		m := &q.posted[id]
		for i, slot := range slots {
			memory, err := q.link.host.cache.pin(q.link.device, slot.Body())
			if err != nil {
				return err
			}
			m.slots[i], m.memory[i], m.buffers[i] = slot, memory, memory.Buffer(slot.Body()[:slot.Len])
			m.count, q.pinned, slots = m.count+1, q.pinned+1, slots[1:]
		}
		return post(id, m.buffers[:m.count])
	})
	for _, rejected := range slots {
		rejected.Release()
	}
	return err
}

// Arm asks for a signal on RunLow when there is room for fewer than limit messages in the shared queue.
func (q *RC) Arm(limit int) error {
	q.arming.Lock()
	defer q.arming.Unlock()
	if q.release == nil {
		return net.ErrClosed
	}
	if q.srq == nil {
		return errors.ErrUnsupported
	}
	return q.link.explain(q.srq.Arm(limit))
}

// Next waits for slots that the device has finished with. They are the caller's,
// also if there is an error, after which the queues are broken. The slices are
// valid until the next call.
func (q *RC) Next() ([]Completion, error) {
	q.completed, q.completedSlots = q.completed[:0], q.completedSlots[:0]
	completions, err := q.cq.Wait()
	if err != nil {
		return nil, q.link.explain(err)
	}
	err = q.ifOpen(func() error {
		for i := range completions {
			c := &completions[i]
			if err := c.Err(); err != nil {
				return err
			}
			start := len(q.completedSlots)
			q.completedSlots = q.reclaim(c.ID, q.completedSlots)
			slots := q.completedSlots[start:]
			if q.receiving {
				scatter(int(c.Length), slots)
			}
			q.completed = append(q.completed, Completion{q.pairOf[c.QP], slots})
		}
		return nil
	})
	return q.completed, cmp.Or(err, context.Cause(q.link.device.alive))
}

// scatter sets the lengths of the slots that a message has filled.
func scatter(bytes int, slots []*pipeline.Slot) {
	for _, slot := range slots {
		slot.Len = min(bytes, len(slot.Body()))
		bytes -= slot.Len
	}
}

// reclaim unpins the slots of a posted message, frees its id, and appends the slots to slots.
func (q *RC) reclaim(id uint64, slots []*pipeline.Slot) []*pipeline.Slot {
	m := q.posted[id]
	for _, memory := range m.memory[:m.count] {
		q.link.host.cache.unpin(memory)
	}
	q.posted[id], q.free, q.pinned = postedMessage{}, append(q.free, id), q.pinned-m.count
	return append(slots, m.slots[:m.count]...)
}

func (q *RC) releaseSlots() {
	for id := range q.posted {
		for _, slot := range q.reclaim(uint64(id), nil) {
			slot.Release()
		}
	}
}

// Close ends Next, and releases the queues and then the slots that they held.
// It may be called again.
func (q *RC) Close() {
	q.cq.Stop()
	q.arming.Lock()
	defer q.arming.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.release.run()
}
