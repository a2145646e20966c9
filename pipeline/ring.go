package pipeline

import (
	"context"
	"errors"
	"io"
	"sync"
)

// ErrStopped is what a ring returns once its context has ended.
var ErrStopped = errors.New("the pipeline has stopped")

// Marks are a ring's water marks, in queued slots. Producers go to sleep when
// the queue reaches High and wake when it has shrunk to Low, so that storage
// sees long runs of requests instead of one for each slot that comes free.
type Marks struct{ Low, High int }

// Level is the state of a ring at one moment.
type Level struct {
	// Queued slots are full and wait for a consumer.
	Queued int
	// Blocked says that producers are asleep or have no slot to fill.
	Blocked bool
}

// Ring is a circular queue of full slots between two stages. Any number of
// goroutines may produce and consume.
//
// Slots that are queued together form a batch: neighbouring blocks of one
// file, which storage reads or writes in a single request.
type Ring struct {
	pool   *Pool
	marks  Marks
	detach func() bool

	mu         sync.Mutex
	canTake    sync.Cond
	canConsume sync.Cond
	queue      []*Slot
	head       int
	queued     int
	batches    uint64
	held       int // slots out of the pool: being filled, queued or being consumed
	waiting    int // producers
	asleep     bool
	ended      bool // EndInput has been called
	stopped    bool
	closed     bool
	loan       loan
}

func newRing(ctx context.Context, pool *Pool, marks Marks) *Ring {
	r := &Ring{pool: pool, marks: marks, queue: make([]*Slot, ReservedSlots+pool.lendable)}
	r.canTake.L, r.canConsume.L, r.loan.answered.L = &r.mu, &r.mu, &r.mu
	r.detach = context.AfterFunc(ctx, r.stop)
	return r
}

// Take returns an empty slot, which the caller must Put or Release.
func (r *Ring) Take() (*Slot, error) { return r.take(false) }

// take uses the slots of a recalled loan only for a receiving transport. That keeps to the ring's Share by
// itself, but its idle lanes may hold all of the pool's slots while another lane needs one.
func (r *Ring) take(receiving bool) (*Slot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.stopped {
		if !r.asleep {
			s := r.takeFree(receiving)
			if s != nil {
				if r.waiting > 0 {
					r.canTake.Signal() // the pool may have room for the next one too
				}
				return s, nil
			}
		}
		r.waiting++
		r.canTake.Wait()
		r.waiting--
	}
	return nil, ErrStopped
}

// takeAnother returns a further slot for a batch, or nil if the pool has none to spare.
// It ignores the water marks, since the batch has been begun.
func (r *Ring) takeAnother() *Slot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.takeFree(false)
}

// takeFree prefers the pool's slots to borrowed ones, since they stay resident and registered from one job to the next.
func (r *Ring) takeFree(receiving bool) *Slot {
	s := r.pool.take(r.held)
	if s != nil {
		r.held++
	} else if receiving || !r.loan.recalled {
		s = r.loan.take()
	}
	if s != nil {
		s.ring, s.Len = r, 0
	}
	return s
}

// Put queues a slot that Take returned.
func (r *Ring) Put(s *Slot) { r.putBatch(s) }

func (r *Ring) putBatch(batch ...*Slot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches++
	for i, s := range batch {
		s.batch, s.reserved, s.passed = r.batches, i > 0, 0
		*r.at(r.queued) = s
		r.queued++
	}
	if r.queued >= r.marks.High {
		r.asleep = true
	}
	r.canConsume.Signal()
}

// Next returns the oldest full slot, which the caller must Release.
// After EndInput it returns io.EOF once the ring is empty.
func (r *Ring) Next() (*Slot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.awaitQueued(); err != nil {
		return nil, err
	}
	defer r.noteConsumed()
	return r.remove(0), nil
}

// nextBatch is Next for all slots of the oldest batch, which it appends to into.
func (r *Ring) nextBatch(into []*Slot) ([]*Slot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.awaitQueued(); err != nil {
		return into, err
	}
	defer r.noteConsumed()
	oldest := (*r.at(0)).batch
	for r.queued > 0 && (*r.at(0)).batch == oldest {
		into = append(into, r.remove(0))
	}
	return into, nil
}

// nextForLane is Next for a lane whose last slot was of the given batch. It keeps a batch on one lane
// where it can, so that its blocks arrive together and the receiver can write them in one request.
// No lane is ever left idle for that, and no slot waits for long for a lane that is slow or dead.
func (r *Ring) nextForLane(batch uint64) (*Slot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.awaitQueued(); err != nil {
		return nil, err
	}
	defer r.noteConsumed()
	for i := range r.queued {
		s := *r.at(i)
		if s.batch == batch || !s.reserved || s.passed >= r.marks.High {
			return r.remove(i), nil
		}
		s.passed++
	}
	return r.remove(0), nil
}

func (r *Ring) awaitQueued() error {
	for r.queued == 0 && !r.stopped && !r.ended {
		r.canConsume.Wait()
	}
	if r.stopped {
		return ErrStopped
	}
	if r.queued == 0 {
		return io.EOF
	}
	return nil
}

// noteConsumed wakes a consumer for what is left, since Put wakes only one, and the producers at the low mark.
func (r *Ring) noteConsumed() {
	if r.queued > 0 {
		r.canConsume.Signal()
	}
	if r.asleep && r.queued <= r.marks.Low {
		r.asleep = false
		r.canTake.Signal()
	}
}

// EndInput says that the producers have ended. The consumers then end when they have emptied the ring.
func (r *Ring) EndInput() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	r.canConsume.Broadcast()
}

// at returns the place of the slot that has i slots ahead of it.
func (r *Ring) at(i int) **Slot { return &r.queue[(r.head+i)%len(r.queue)] }

// remove takes out the slot that has i slots ahead of it, and keeps the order of the others.
func (r *Ring) remove(i int) *Slot {
	s := *r.at(i)
	for ; i > 0; i-- {
		*r.at(i) = *r.at(i - 1)
	}
	r.head = (r.head + 1) % len(r.queue)
	r.queued--
	return s
}

// Level tells which of the two stages waits for the other.
func (r *Ring) Level() Level {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Level{Queued: r.queued, Blocked: r.asleep || r.waiting > 0}
}

func (r *Ring) release(s *Slot) {
	r.mu.Lock()
	refused := r.giveBack(s)
	if !r.asleep {
		r.canTake.Signal()
	}
	due := r.closed || r.loan.recalled
	r.mu.Unlock()
	wake(refused)
	if due {
		r.repay()
	}
}

func (r *Ring) giveBack(s *Slot) (refused []*Ring) {
	s.ring = nil
	if s.borrowed {
		r.loan.free = append(r.loan.free, s)
		return nil
	}
	refused = r.pool.give(s, r.held)
	r.held--
	return refused
}

// wake makes the producers of these rings ask the pool again. They cannot wait for a release
// in their own ring, since a transport may hold all of that ring's slots for blocks that are yet to come.
func wake(rings []*Ring) {
	for _, r := range rings {
		r.mu.Lock()
		if !r.asleep {
			r.canTake.Signal()
		}
		r.mu.Unlock()
	}
}

func (r *Ring) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	r.canTake.Broadcast()
	r.canConsume.Broadcast()
}

// Close returns the ring to its pool, and what it has borrowed to the system and the Lender. Both stages must have ended.
func (r *Ring) Close() {
	r.detach()
	r.stop()
	r.AwaitLoan()
	r.mu.Lock()
	r.closed = true
	for r.queued > 0 {
		r.giveBack(r.remove(0))
	}
	r.mu.Unlock()
	r.pool.retire(r)
	r.repay()
}

// Share is the most slots that the ring can hold while the pool has as many rings as now.
func (r *Ring) Share() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.share()
}

func (r *Ring) share() int {
	if r.loan.recalled {
		return r.poolShare()
	}
	return r.poolShare() + r.loan.slots
}

func (r *Ring) poolShare() int { return ReservedSlots + int(r.pool.Share(int64(r.pool.lendable))) }

// Bodies returns the memory that the ring uses when it is alone and fills to its high
// mark while its stages hold so many slots more. A device can register it ahead.
func (r *Ring) Bodies(more int) [][]byte { return r.pool.bodies(min(r.marks.High+more, r.poolShare())) }
