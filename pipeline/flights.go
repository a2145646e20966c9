package pipeline

import (
	"slices"
	"sync"
	"time"
)

// Flights is a sender's account of the blocks that have been read and not yet acknowledged.
// It keeps no data. For each block it keeps the pieces, of the user's type P, from which the
// block can be read again. It is safe for concurrent use.
type Flights[P any] struct {
	// Delivered, unless nil, is lent the pieces of each block that is acknowledged, under the lock. It is set before the first Add.
	Delivered func([]P)
	readAgain func(*Repeat[P])

	mu      sync.Mutex
	stopped bool
	unacked map[uint64]*flight[P]
	// spare are records for reuse, so that a block costs no allocation.
	spare []*flight[P]
	// spent counts the transmissions that have used credit, and credit is how many may have.
	spent, credit int64
	hasCredit     sync.Cond
	// latency is the usual time from sending a block to its acknowledgement.
	latency time.Duration
}

// flight is one transmission of a block.
type flight[P any] struct {
	pieces []P
	// lane is 0 until the block is sent.
	lane uint32
	sent time.Time
	// origin is the request that this transmission answers, and is nil for a block's first.
	// successor is the request for a further transmission, if there has been one.
	origin, successor *Repeat[P]
}

// Repeat asks for a block to be read and sent again, under a new sequence number.
type Repeat[P any] struct {
	Pieces []P

	// earlier counts the block's earlier transmissions, and arrived says that the last
	// of them was acknowledged after all. The mutex of Flights guards arrived.
	earlier int
	arrived bool
}

// NewFlights returns an account without credit. It calls readAgain for each
// block that is lost or overdue, and holds its lock meanwhile.
func NewFlights[P any](readAgain func(*Repeat[P])) *Flights[P] {
	f := &Flights[P]{readAgain: readAgain, unacked: make(map[uint64]*flight[P])}
	f.hasCredit.L = &f.mu
	return f
}

// Add notes a block that is about to be queued in a slot whose Tag is seq. It copies the pieces.
// The origin is nil unless the block was read in answer to a Repeat.
func (f *Flights[P]) Add(seq uint64, pieces []P, origin *Repeat[P]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var b *flight[P]
	if last := len(f.spare) - 1; last >= 0 {
		b, f.spare = f.spare[last], f.spare[:last]
	} else {
		b = new(flight[P])
	}
	b.pieces, b.origin = append(b.pieces, pieces...), origin
	f.unacked[seq] = b
}

// Spend waits for credit, and notes which lane takes a block that has been added.
func (f *Flights[P]) Spend(seq uint64, lane uint32) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for !f.stopped && f.spent >= f.credit {
		f.hasCredit.Wait()
	}
	if f.stopped {
		return ErrStopped
	}
	f.spent++
	b := f.unacked[seq]
	b.lane, b.sent = lane, time.Now()
	return nil
}

// Acknowledge forgets the blocks that the receiver has written.
// Credit is how many blocks the receiver allows in all. It never shrinks.
func (f *Flights[P]) Acknowledge(blocks []uint64, credit int64) {
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, seq := range blocks {
		b := f.unacked[seq]
		if b == nil || b.lane == 0 {
			f.spent++ // LaneLost gave this block's credit back, but the block has used it after all.
			continue
		}
		if b.successor != nil {
			b.successor.arrived = true
		}
		if f.Delivered != nil {
			f.Delivered(b.pieces)
		}
		took := now.Sub(b.sent)
		if f.latency == 0 {
			f.latency = took
		} else {
			f.latency += (took - f.latency) / 16
		}
		f.remove(seq, b)
	}
	f.credit = max(f.credit, credit)
	f.hasCredit.Broadcast()
}

// LaneLost has the unacknowledged blocks of a dead lane read again, and takes back their credit.
func (f *Flights[P]) LaneLost(lane uint32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for seq, b := range f.unacked {
		if b.lane != lane || lane == 0 {
			continue
		}
		if !b.isCovered() {
			f.repeat(b)
		}
		f.spent--
		f.remove(seq, b)
	}
	f.hasCredit.Broadcast()
}

const (
	// firstPatience is how long a block may take while none has been acknowledged.
	firstPatience = 5 * time.Second
	// maxDoublings bounds the patience with a block, which doubles with each transmission.
	maxDoublings = 6
)

// RepeatOverdue has the oldest overdue blocks read again, one for each of so many lanes
// that has no block in flight. Thus one slow or silent lane cannot hold up the end of a transfer.
// A block is overdue once it has taken a quarter longer than usual, and at least minPatience.
func (f *Flights[P]) RepeatOverdue(lanes int, minPatience time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	patience, now := f.patience(minPatience), time.Now()
	var overdue []*flight[P]
	busy := make(map[uint32]bool)
	for _, b := range f.unacked {
		if b.lane == 0 {
			return // An idle lane is about to take this block.
		}
		busy[b.lane] = true
		if !b.isCovered() && now.Sub(b.sent) > patience<<min(b.earlier(), maxDoublings) {
			overdue = append(overdue, b)
		}
	}
	slices.SortFunc(overdue, func(a, b *flight[P]) int { return a.sent.Compare(b.sent) })
	idle := max(lanes-len(busy), 0)
	for _, b := range overdue[:min(len(overdue), idle)] {
		f.repeat(b)
	}
}

// RepeatStranded has all overdue blocks of some lanes read again. It is for lanes that faster ones have replaced.
func (f *Flights[P]) RepeatStranded(lanes map[uint32]bool, minPatience time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	patience, now := f.patience(minPatience), time.Now()
	for _, b := range f.unacked {
		if lanes[b.lane] && !b.isCovered() && now.Sub(b.sent) > patience {
			f.repeat(b)
		}
	}
}

// patience is how long a block may take before it is overdue. The caller holds mu.
func (f *Flights[P]) patience(least time.Duration) time.Duration {
	if f.latency == 0 {
		return firstPatience
	}
	return max(f.latency*5/4, least)
}

// Oldest returns, for each lane with blocks in flight, when it took the oldest of them.
func (f *Flights[P]) Oldest() map[uint32]time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	oldest := make(map[uint32]time.Time)
	for _, b := range f.unacked {
		earliest, found := oldest[b.lane]
		if b.lane != 0 && (!found || b.sent.Before(earliest)) {
			oldest[b.lane] = b.sent
		}
	}
	return oldest
}

// Len returns how many blocks are unacknowledged.
func (f *Flights[P]) Len() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.unacked)
}

// Stop makes Spend return ErrStopped, now and from now on.
func (f *Flights[P]) Stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	f.hasCredit.Broadcast()
}

func (f *Flights[P]) repeat(b *flight[P]) {
	b.successor = &Repeat[P]{Pieces: slices.Clone(b.pieces), earlier: b.earlier() + 1}
	f.readAgain(b.successor)
}

func (f *Flights[P]) remove(seq uint64, b *flight[P]) {
	delete(f.unacked, seq)
	clear(b.pieces)
	*b = flight[P]{pieces: b.pieces[:0]}
	f.spare = append(f.spare, b)
}

// isCovered reports whether another transmission has delivered the same data, or will.
func (b *flight[P]) isCovered() bool {
	return b.successor != nil || b.origin != nil && b.origin.arrived
}

// earlier counts the block's transmissions before this one.
func (b *flight[P]) earlier() int {
	if b.origin == nil {
		return 0
	}
	return b.origin.earlier
}
