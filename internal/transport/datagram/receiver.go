package datagram

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/transport"
	"haul/pipeline"
)

// ackEvery packets are acknowledged even if the one that asked for it was lost.
const ackEvery = 2 * maxBatch

// Receiver is the receiving end of a lane.
type Receiver struct {
	config   Config
	port     Port
	life     context.Context
	fail     context.CancelCauseFunc
	received atomic.Int64
	// emptied wakes the supplier of slots.
	emptied async.Signal

	mu sync.Mutex
	// open holds a slot for each block below the limit that is not whole yet.
	open  map[uint64]*inBlock
	whole []*pipeline.Slot
	state ack
	// wanted is how many blocks the sender is known to have.
	wanted  uint64
	unacked int
	ackDue  bool
}

type inBlock struct {
	slot    *pipeline.Slot
	missing int // bytes, once the slot's Len is known
	has     [maxFragments/64 + 1]uint64
}

// NewReceiver owns the port. The caller must call Close.
func NewReceiver(port Port, config Config) *Receiver {
	r := &Receiver{config: config, port: port, emptied: async.NewSignal(), open: make(map[uint64]*inBlock)}
	r.life, r.fail = context.WithCancelCause(context.Background())
	return r
}

// Life ends, with the cause, when the lane has failed or is closed.
func (r *Receiver) Life() context.Context { return r.life }

// Receive reassembles blocks in slots that were taken ahead, so that a full
// inbox never keeps it from answering.
func (r *Receiver) Receive(inbox transport.Inbox) error {
	var supplier sync.WaitGroup
	supplier.Go(func() { r.fail(r.supply(inbox)); r.port.Close() })
	r.fail(r.assemble(inbox))
	r.mu.Lock()
	for _, b := range r.open { // the supplier may be waiting for one of them
		b.slot.Release()
	}
	clear(r.open)
	r.mu.Unlock()
	supplier.Wait()
	return context.Cause(r.life)
}

func (r *Receiver) assemble(inbox transport.Inbox) error {
	var answer acknowledger
	for handle := r.hear; ; {
		err := r.port.Receive(handle)
		if err == nil {
			err = answer.send(r, false)
		}
		for _, slot := range r.whole { // only this goroutine touches it
			inbox.Put(slot)
			r.emptied.Raise()
		}
		r.whole = r.whole[:0]
		if err != nil {
			return err
		}
	}
}

func (r *Receiver) supply(inbox transport.Inbox) error {
	var update acknowledger
	var told time.Time
	for {
		r.mu.Lock()
		open, wanted := len(r.open), r.wanted > r.state.limit
		r.mu.Unlock()
		// A slot that is taken ahead may never be filled. If idle lanes held
		// them all, one that has a block would wait for ever.
		room := inbox.Share() / 2 / (1 + r.config.Others)
		if wanted {
			room = max(inbox.Share()/2, 1)
		}
		depth := min(r.config.Depth, room)
		// With room in hand, the next acknowledgement tells of it soon enough.
		if open > 0 && (open < minBatch || time.Since(told) > maxPoke) {
			if err := update.send(r, true); err != nil {
				return err
			}
			told = time.Now()
		}
		if open >= depth {
			select {
			case <-r.emptied:
				continue
			case <-r.life.Done():
				return nil
			}
		}
		slot, err := inbox.Take()
		if err != nil {
			return err
		}
		r.mu.Lock()
		if r.life.Err() != nil {
			r.mu.Unlock()
			slot.Release()
			return nil
		}
		r.open[r.state.limit] = &inBlock{slot: slot}
		r.state.limit++
		r.mu.Unlock()
	}
}

// acknowledger is one goroutine's buffer for acknowledgements.
type acknowledger struct {
	packet [ackSize]byte
	batch  [1]Datagram
	limit  uint64
}

// send acknowledges if that is due, or with news if the limit has risen.
func (a *acknowledger) send(r *Receiver, news bool) error {
	r.mu.Lock()
	due := r.ackDue || (news && r.state.limit > a.limit)
	if due {
		r.state.encode(&a.packet, r.config.Seed)
		r.ackDue, r.unacked, a.limit = false, 0, r.state.limit
	}
	r.mu.Unlock()
	if !due {
		return nil
	}
	a.batch[0].Header = a.packet[:]
	return r.port.Send(nil, a.batch[:])
}

func (r *Receiver) hear(packet []byte) {
	var h header
	payload, ok := h.decode(packet, r.config.Seed)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !ok || (len(payload) > 0 && !r.place(&h, payload)) {
		return
	}
	if len(payload) == 0 && h.block > r.wanted {
		r.wanted = h.block
		r.emptied.Raise()
	}
	s := &r.state
	if h.number > s.highest {
		for ahead := range min(h.number-s.highest, remembered) {
			s.arrived.unset(h.number - ahead)
		}
		s.highest, s.sent = h.number, h.sent
	}
	if s.highest-h.number < remembered {
		s.arrived.set(h.number)
	}
	r.unacked++
	r.ackDue = r.ackDue || h.urgent || r.unacked >= ackEvery
}

// place copies a fragment into its block, and reports whether the block now has it.
func (r *Receiver) place(h *header, payload []byte) bool {
	b := r.open[h.block]
	if b == nil {
		return h.block < r.state.limit
	}
	start, end := r.config.span(h.fragment, h.size)
	if h.size > pipeline.BodySize || end-start != len(payload) || (b.slot.Len != 0 && b.slot.Len != h.size) {
		return false
	}
	if b.slot.Len == 0 {
		b.slot.Len, b.missing = h.size, h.size
	}
	word, bit := &b.has[h.fragment/64], uint64(1)<<(h.fragment%64)
	if *word&bit != 0 {
		return true
	}
	*word |= bit
	b.missing -= copy(b.slot.Body()[start:end], payload)
	r.received.Add(int64(len(payload)))
	if b.missing == 0 {
		delete(r.open, h.block)
		r.whole = append(r.whole, b.slot)
	}
	return true
}

// Send fails, as this end receives.
func (r *Receiver) Send(slot *pipeline.Slot) error {
	slot.Release()
	return errors.ErrUnsupported
}

// Received counts each fragment once.
func (r *Receiver) Received() int64 { return r.received.Load() }

// Close releases the port. Receive releases the slots as it returns.
func (r *Receiver) Close() error {
	r.fail(net.ErrClosed)
	r.port.Close()
	return nil
}
