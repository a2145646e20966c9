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

// Pair is one end of a reliable connection: its number, and the sequence number of its first packet.
type Pair struct{ Number, PSN uint32 }

// RC is reliable queue pairs that carry slots one way. At the receiving end they
// share one receive queue. The device reads and writes the slots themselves.
//
// One goroutine calls Next. The other methods are safe for concurrent use.
type RC struct {
	// Pairs are for the peer's Connect.
	Pairs []Pair
	// Depth is the most slots that may be with the device at once. It is less
	// than was asked for where locked memory is short.
	Depth int
	// RunLow is signalled at the limit event that Arm asks for.
	RunLow <-chan struct{}

	link   *Link
	cq     *verbs.CQ
	pairOf map[uint32]int
	ended  []Completion // Next's

	mu       sync.Mutex
	release  undo // nil once closed
	srq      *verbs.SRQ
	qps      []*verbs.QP
	lent     []lentSlot // by work request id
	free     []uint64
	sends    verbs.Sends
	receives verbs.Receives
}

type lentSlot struct {
	slot   *pipeline.Slot
	memory *registration
}

// Completion hands back a slot that was sent, or that has been filled, on a pair.
type Completion struct {
	Pair int
	Slot *pipeline.Slot
}

// NewRC makes one end's queue pairs.
func (l *Link) NewRC(pairs, depth int, receiving bool) (_ *RC, err error) {
	q := &RC{link: l, pairOf: make(map[uint32]int)}
	defer func() {
		if err = l.failure(err); err != nil {
			q.release.run()
		}
	}()
	if q.Depth, err = l.host.cache.reserve(leastDepth, max(depth, leastDepth)); err != nil {
		return nil, err
	}
	q.release.add(func() { l.host.cache.unreserve(q.Depth) })
	q.lent = make([]lentSlot, q.Depth)
	for id := range q.lent {
		q.free = append(q.free, uint64(id))
	}
	q.release.add(q.releaseSlots)
	if q.cq, err = l.device.NewCQ(q.Depth); err != nil {
		return nil, err
	}
	q.release.add(q.cq.Close)
	detach := context.AfterFunc(l.device.life, q.cq.Stop)
	q.release.add(func() { detach() })
	sends := q.Depth
	if receiving {
		if err := q.addSRQ(); err != nil {
			return nil, err
		}
		sends = 1
	}
	for i := range pairs {
		qp, err := l.device.NewRC(q.cq, q.srq, sends)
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
	if q.srq, err = d.NewSRQ(q.Depth); err != nil {
		return err
	}
	q.release.add(q.srq.Close)
	low := make(chan struct{}, 1)
	d.runLow.Store(q.srq.ID, low)
	q.release.add(func() { d.runLow.Delete(q.srq.ID) })
	q.RunLow = low
	return nil
}

// use calls into the library unless the queues are closed.
func (q *RC) use(do func() error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.release == nil {
		return net.ErrClosed
	}
	return q.link.failure(do())
}

// Connect joins each pair to the peer's. Seven timeouts in a row break a connection.
func (q *RC) Connect(peer Address, pairs []Pair, mtu int, timeout time.Duration) error {
	return q.use(func() error {
		if len(pairs) != len(q.qps) {
			return fmt.Errorf("the peer has %d queue pairs instead of %d", len(pairs), len(q.qps))
		}
		for i, qp := range q.qps {
			err := qp.Connect(verbs.Connection{
				Route: q.link.route(peer), MTU: mtu, Timeout: timeout,
				PeerQP: pairs[i].Number, PeerPSN: pairs[i].PSN, PSN: q.Pairs[i].PSN,
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Send posts the used part of a slot, which must not be empty. The peer must have
// a buffer posted for it. Next hands the slot back, or else it is released.
func (q *RC) Send(pair int, slot *pipeline.Slot) error {
	return q.lend(slot, func(id uint64, memory *registration) error {
		q.sends.Add(id, memory.Buffer(slot.Body()[:slot.Len]))
		return q.qps[pair].Send(&q.sends)
	})
}

// Post is Send for an empty slot that is to be filled.
func (q *RC) Post(slot *pipeline.Slot) error {
	return q.lend(slot, func(id uint64, memory *registration) error {
		q.receives.Add(id, memory.Buffer(slot.Body()))
		return q.srq.Post(&q.receives)
	})
}

func (q *RC) lend(slot *pipeline.Slot, post func(id uint64, memory *registration) error) error {
	lent := false
	err := q.use(func() error {
		if len(q.free) == 0 {
			return errors.New("more slots are posted than the queue's depth")
		}
		memory, err := q.link.host.cache.pin(q.link.device, slot.Body())
		if err != nil {
			return err
		}
		id := q.free[len(q.free)-1]
		q.free, q.lent[id], lent = q.free[:len(q.free)-1], lentSlot{slot, memory}, true
		return post(id, memory)
	})
	if !lent {
		slot.Release()
	}
	return err
}

// Arm asks for a signal on RunLow when fewer than limit slots are posted.
func (q *RC) Arm(limit int) error { return q.use(func() error { return q.srq.Arm(limit) }) }

// Next waits for slots that the device has finished with. They are the caller's,
// also if there is an error, after which the queues are broken. The slice is
// valid until the next call.
func (q *RC) Next() ([]Completion, error) {
	q.ended = q.ended[:0]
	completions, err := q.cq.Wait()
	if err != nil {
		return nil, q.link.failure(err)
	}
	err = q.use(func() error {
		for i := range completions {
			c := &completions[i]
			if err := c.Err(); err != nil {
				return err
			}
			slot := q.reclaim(c.ID)
			if q.srq != nil {
				slot.Len = int(c.Length)
			}
			q.ended = append(q.ended, Completion{q.pairOf[c.QP], slot})
		}
		return nil
	})
	return q.ended, cmp.Or(err, context.Cause(q.link.device.life))
}

func (q *RC) reclaim(id uint64) *pipeline.Slot {
	lent := q.lent[id]
	q.link.host.cache.unpin(lent.memory)
	q.lent[id], q.free = lentSlot{}, append(q.free, id)
	return lent.slot
}

func (q *RC) releaseSlots() {
	for id, lent := range q.lent {
		if lent.slot != nil {
			q.reclaim(uint64(id)).Release()
		}
	}
}

// Close ends Next, and releases the queues and then the slots that they held.
// It may be called again.
func (q *RC) Close() {
	q.cq.Stop()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.release.run()
}
