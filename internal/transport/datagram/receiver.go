package datagram

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/transport"
	"haul/pipeline"
)

const (
	// The receiver acknowledges after ackEvery packets, even if the packet that asked for that was lost.
	ackEvery = 2 * maxBatch
	// plentyOfRoom is in blocks.
	plentyOfRoom = 16
)

// Receiver is the receiving end of a lane.
type Receiver struct {
	config   Config
	port     Port
	group    *Group
	ctx      context.Context
	fail     context.CancelCauseFunc
	received atomic.Int64
	// emptied wakes takeSlots.
	emptied async.Signal

	mu sync.Mutex
	// open has each block below the limit that is not whole yet. For each that has not begun to arrive, there is
	// a spare slot. These are used from the top, so that those which only stand in reserve never become resident.
	open     map[uint64]*inBlock
	spare    []*pipeline.Slot
	complete []*pipeline.Slot
	state    ack
	// wanted is how many blocks the sender is known to have.
	wanted  uint64
	unacked int
	ackDue  bool
}

type inBlock struct {
	// slot is nil until the first fragment has come.
	slot    *pipeline.Slot
	missing int // bytes
	has     [maxFragments/64 + 1]uint64
}

// NewReceiver owns the port. The caller must call Close.
func (g *Group) NewReceiver(port Port, config Config) *Receiver {
	r := &Receiver{config: config, port: port, group: g, emptied: async.NewSignal(), open: make(map[uint64]*inBlock)}
	r.ctx, r.fail = context.WithCancelCause(context.Background())
	return r
}

// Context returns a context that ends, with the cause, when the lane has failed or is closed.
func (r *Receiver) Context() context.Context { return r.ctx }

// Receive reassembles blocks in slots that another goroutine takes in advance, so that a full inbox never
// keeps it from acknowledging.
func (r *Receiver) Receive(inbox transport.Inbox) error {
	r.group.budget.addLanes(1)
	defer r.group.budget.addLanes(-1)
	var supplier sync.WaitGroup
	supplier.Go(func() { r.fail(r.takeSlots(inbox)); r.port.Close() })
	r.fail(r.assemble(inbox))
	r.mu.Lock()
	r.releaseSlots() // takeSlots may be waiting for one of them.
	r.mu.Unlock()
	supplier.Wait()
	return context.Cause(r.ctx)
}

func (r *Receiver) releaseSlots() {
	for _, b := range r.open {
		if b.slot != nil {
			b.slot.Release()
		}
	}
	for _, slot := range r.spare {
		slot.Release()
	}
	r.group.budget.dropSpare(len(r.spare))
	clear(r.open)
	r.spare = nil
}

func (r *Receiver) assemble(inbox transport.Inbox) error {
	var answer acknowledger
	for handle := r.handlePacket; ; {
		err := r.port.Receive(handle)
		if err == nil {
			err = answer.send(r, false)
		}
		for _, slot := range r.complete { // Only this goroutine uses the list.
			inbox.Put(slot)
			r.group.budget.noteBlock(r.group.now())
			r.emptied.Raise()
		}
		r.complete = r.complete[:0]
		if err != nil {
			return err
		}
	}
}

func (r *Receiver) takeSlots(inbox transport.Inbox) error {
	var update acknowledger
	var lastUpdate time.Time
	for {
		r.mu.Lock()
		open, wanted := len(r.open), r.wanted > r.state.limit
		r.mu.Unlock()
		depth, mostSpare := r.limits(inbox, wanted)
		// While the sender has plenty of room, the next regular acknowledgement reports the new limit soon enough.
		if open > 0 && (open < plentyOfRoom || time.Since(lastUpdate) > maxPingDelay) {
			if err := update.send(r, true); err != nil {
				return err
			}
			lastUpdate = time.Now()
		}
		claimed := open < depth && r.group.budget.claimSpare(mostSpare)
		if !claimed {
			select {
			case <-r.emptied:
				continue
			case <-r.ctx.Done():
				return nil
			}
		}
		slot, err := inbox.Take()
		if err != nil {
			r.group.budget.dropSpare(1)
			return err
		}
		r.mu.Lock()
		if r.ctx.Err() != nil {
			r.mu.Unlock()
			r.group.budget.dropSpare(1)
			slot.Release()
			return nil
		}
		place := len(r.spare)
		if slot.Ring().Recalled() {
			place = 0 // A borrowed slot at the bottom would never be used, and so never come back.
		}
		r.open[r.state.limit], r.spare = new(inBlock), slices.Insert(r.spare, place, slot)
		r.state.limit++
		r.mu.Unlock()
	}
}

// limits returns how many blocks this lane may have open, and how many spare slots all lanes may have together.
// Wanted says that the sender has a block for which there is no room yet.
func (r *Receiver) limits(inbox transport.Inbox, wanted bool) (depth, mostSpare int) {
	depth, lanes := r.group.budget.depth()
	depth = cmp.Or(r.config.Depth, depth)
	inbox.Need(pipeline.ShareFor(depth * lanes))
	ahead := pipeline.Ahead(inbox.Share())
	if wanted {
		return min(depth, max(ahead, 1)), math.MaxInt
	}
	// A slot that is taken ahead may never be filled. If idle lanes held them all, one that has a block
	// would wait for ever. Equal parts alone would not prevent that, since the first lanes took theirs while there were fewer.
	return min(depth, ahead/lanes), ahead
}

// acknowledger is one goroutine's buffer for acknowledgements.
type acknowledger struct {
	packet [maxAckSize]byte
	batch  [1]Datagram
	limit  uint64
}

// send sends an acknowledgement if one is due. With ifLimitRose, it also sends one if there is room for more blocks than it last reported.
func (a *acknowledger) send(r *Receiver, ifLimitRose bool) error {
	r.mu.Lock()
	due := r.ackDue || (ifLimitRose && r.state.limit > a.limit)
	if due {
		a.batch[0].Header = r.state.encode(&a.packet, &r.config)
		r.ackDue, r.unacked, a.limit = false, 0, r.state.limit
	}
	r.mu.Unlock()
	if !due {
		return nil
	}
	return r.port.Send(nil, a.batch[:])
}

func (r *Receiver) handlePacket(packet []byte) {
	var h header
	payload, ok := h.decode(packet, &r.config)
	r.mu.Lock()
	defer r.mu.Unlock()
	if ok && len(payload) > 0 {
		ok = r.storeFragment(&h, payload)
	}
	if !ok {
		return
	}
	if len(payload) == 0 && h.block > r.wanted {
		r.wanted = h.block
		r.emptied.Raise()
	}
	s := &r.state
	if h.number > s.highest {
		for ahead := range min(h.number-s.highest, ackedRange) {
			s.arrived.unset(h.number - ahead)
		}
		s.highest, s.sent = h.number, h.sent
	}
	if s.highest-h.number < ackedRange {
		s.arrived.set(h.number)
	}
	r.unacked++
	r.ackDue = r.ackDue || h.urgent || r.unacked >= ackEvery
}

// storeFragment copies a fragment into its block, and reports whether the block now has it.
func (r *Receiver) storeFragment(h *header, payload []byte) bool {
	b := r.open[h.block]
	if b == nil {
		return h.block < r.state.limit
	}
	start, end := r.config.span(h.fragment, h.size)
	if h.size > pipeline.BodySize || end-start != len(payload) || (b.slot != nil && b.slot.Len != h.size) {
		return false
	}
	if b.slot == nil {
		b.slot, r.spare = r.spare[len(r.spare)-1], r.spare[:len(r.spare)-1]
		b.slot.Len, b.missing = h.size, h.size
		r.group.budget.dropSpare(1)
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
		r.complete = append(r.complete, b.slot)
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
