package zerocopy

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"haul/pipeline"
	"haul/zerocopy/internal/verbs"
)

const (
	// routeHeader is written ahead of each datagram that arrives.
	routeHeader = 40
	// sendLimit is how long the device may take to put a batch on the wire.
	sendLimit = 10 * time.Second
)

// Datagram is a header, which is copied, and a part of a slot's body, which is
// not. The header is not empty, and together they fit the MTU.
type Datagram = struct{ Header, Payload []byte }

// UD is a queue pair that exchanges datagrams with one peer, and may lose them.
//
// One goroutine calls Receive and Poll. The other methods are safe for concurrent use.
type UD struct {
	// Number is for the peer's SetPeer.
	Number uint32
	// Depth is how many datagrams can wait to be received.
	Depth int

	link           *Link
	sendCQ, recvCQ *verbs.CQ

	// inUse is held for reading during each call into the library, and for writing by Close.
	inUse   sync.RWMutex
	release undo // nil once closed
	qp      *verbs.QP

	inbox    []datagramBuffer // by work request id
	receives verbs.Receives

	sending sync.Mutex
	outbox  []datagramBuffer
	sends   verbs.Sends
}

type datagramBuffer struct {
	bytes  []byte
	memory *registration
}

// NewUD makes a queue pair for datagrams of up to mtu bytes, with room for about
// depth of them. Both ends must use the same key.
func (l *Link) NewUD(key uint32, mtu, depth int) (_ *UD, err error) {
	q := &UD{link: l}
	defer func() {
		if err = l.explain(err); err != nil {
			q.release.run()
		}
	}()
	depths, err := l.device.Depths()
	if err != nil {
		return nil, err
	}
	depth = min(depth, depths.Pair, depths.Shared/2)
	const forSending = 2 // the headers, and the slot that a batch is cut from
	size := routeHeader + mtu
	units, err := l.host.cache.reserve(forSending+1, forSending+(depth-1)/(unit/size)+1)
	if err != nil {
		return nil, err
	}
	q.release.add(func() { l.host.cache.unreserve(units) })
	q.outbox, err = q.addBuffers(1, size)
	if err != nil {
		return nil, err
	}
	q.inbox, err = q.addBuffers(units-forSending, size)
	if err != nil {
		return nil, err
	}
	q.outbox, q.Depth = q.outbox[:min(len(q.outbox), verbs.MaxBatch)], len(q.inbox)
	q.sendCQ, err = q.addCQ(verbs.MaxBatch)
	if err != nil {
		return nil, err
	}
	q.recvCQ, err = q.addCQ(q.Depth)
	if err != nil {
		return nil, err
	}
	q.qp, err = l.device.NewUD(l.Port.Number, l.Partition.Index, key, q.sendCQ, q.recvCQ, q.Depth)
	if err != nil {
		return nil, err
	}
	q.release.add(q.qp.Close)
	q.Number = q.qp.Number
	for id := range q.inbox {
		if err := q.repost(uint64(id)); err != nil {
			return nil, err
		}
	}
	if err := q.qp.Post(&q.receives); err != nil {
		return nil, err
	}
	return q, nil
}

func (q *UD) addBuffers(chunks, size int) (buffers []datagramBuffer, err error) {
	c := &q.link.host.cache
	for range chunks {
		chunk, err := c.getChunk()
		if err != nil {
			return nil, err
		}
		q.release.add(func() { c.putChunk(chunk) })
		memory, err := c.pin(q.link.device, chunk)
		if err != nil {
			return nil, err
		}
		q.release.add(func() { c.unpin(memory) })
		for bytes := range slices.Chunk(chunk[:unit/size*size], size) {
			buffers = append(buffers, datagramBuffer{bytes, memory})
		}
	}
	return buffers, nil
}

func (q *UD) addCQ(entries int) (*verbs.CQ, error) {
	cq, err := q.link.device.NewCQ(entries)
	if err == nil {
		detach := context.AfterFunc(q.link.device.alive, cq.Stop)
		q.release.add(func() { detach(); cq.Close() })
	}
	return cq, err
}

func (q *UD) repost(id uint64) error {
	buffer := q.inbox[id]
	q.receives.Add(id, buffer.memory.Buffer(buffer.bytes))
	if q.receives.Full() {
		return q.qp.Post(&q.receives)
	}
	return nil
}

// ifOpen calls do, unless the queue is closed. Close waits for it.
func (q *UD) ifOpen(do func() error) error {
	q.inUse.RLock()
	defer q.inUse.RUnlock()
	if q.release == nil {
		return net.ErrClosed
	}
	return q.link.explain(do())
}

// SetPeer sets the peer, once, before the first Send. It may wait for the peer's
// address to be resolved.
func (q *UD) SetPeer(peer Address, number uint32) error {
	q.sending.Lock()
	defer q.sending.Unlock()
	return q.ifOpen(func() error { return q.qp.SetPeer(q.link.route(peer), number) })
}

// Send returns when the device has read the datagrams. Their payloads lie in
// slot, which is nil if they have none.
func (q *UD) Send(slot *pipeline.Slot, datagrams []Datagram) error {
	q.sending.Lock()
	defer q.sending.Unlock()
	return q.ifOpen(func() (err error) {
		var payloads *registration
		if slot != nil {
			payloads, err = q.link.host.cache.pin(q.link.device, slot.Body())
			if err != nil {
				return err
			}
			defer q.link.host.cache.unpin(payloads)
		}
		for len(datagrams) > 0 && err == nil {
			n := min(len(datagrams), len(q.outbox))
			datagrams, err = datagrams[n:], q.sendBatch(datagrams[:n], payloads)
		}
		return err
	})
}

func (q *UD) sendBatch(batch []Datagram, payloads *registration) error {
	for i, d := range batch {
		out := q.outbox[i]
		header := out.memory.Buffer(out.bytes[:copy(out.bytes, d.Header)])
		if len(d.Payload) == 0 {
			q.sends.Add(0, header)
		} else {
			q.sends.Add(0, header, payloads.Buffer(d.Payload))
		}
	}
	if err := q.qp.Send(&q.sends); err != nil {
		return err
	}
	q.sendCQ.SetDeadline(time.Now().Add(sendLimit))
	completions, err := q.sendCQ.Wait()
	if err != nil {
		return err
	}
	return completions[0].Err()
}

// Receive waits for datagrams and passes each to handle, which must neither keep the bytes nor call the queue.
func (q *UD) Receive(handle func([]byte)) error { return q.receive(q.recvCQ.Wait, handle) }

// Poll is Receive without the waiting.
func (q *UD) Poll(handle func([]byte)) error { return q.receive(q.recvCQ.Poll, handle) }

func (q *UD) receive(next func() ([]verbs.Completion, error), handle func([]byte)) error {
	completions, err := next()
	if err != nil {
		return q.link.explain(err)
	}
	return q.ifOpen(func() error {
		for i := range completions {
			c := &completions[i]
			if err := c.Err(); err != nil {
				return err
			}
			handle(q.inbox[c.ID].bytes[routeHeader:max(c.Length, routeHeader)])
			if err := q.repost(c.ID); err != nil {
				return err
			}
		}
		return q.qp.Post(&q.receives)
	})
}

// SetDeadline makes Receive and Poll fail with os.ErrDeadlineExceeded after a time.
func (q *UD) SetDeadline(t time.Time) { q.recvCQ.SetDeadline(t) }

// Close ends Send and Receive and releases the queue. It may be called again.
func (q *UD) Close() {
	q.sendCQ.Stop()
	q.recvCQ.Stop()
	q.inUse.Lock()
	defer q.inUse.Unlock()
	q.release.run()
}
