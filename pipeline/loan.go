package pipeline

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// loanStep is the slots that a ring asks for at least, so that a growing need makes few requests.
	loanStep = 128
	// maxNeed bounds a ring's need to 16 GiB of data.
	maxNeed = 1 << 16
	// askAgainAfter is how long a ring that was refused does not ask.
	askAgainAfter = time.Second
	// stageSlots are the most that a transport leaves to the stages and to the other transports.
	stageSlots = 512
)

// Ahead returns how many slots of a ring's share a transport may hold for blocks that are on their way.
func Ahead(share int) int { return share - min((share+1)/2, stageSlots) }

// ShareFor returns the share that lets a transport hold so many slots.
func ShareFor(ahead int) int { return ahead + min(ahead, stageSlots) }

// Lender is a budget that rings borrow from when their paths need more than their pool has. It is safe for concurrent use.
type Lender interface {
	// Borrow returns how many of so many bytes it has lent. It does not wait for others to give memory back.
	Borrow(bytes int64) int64
	// Repay takes back bytes that are no longer in use.
	Repay(bytes int64)
}

// budget is the Lender of a process that answers to no server.
type budget struct {
	mu   sync.Mutex
	left int64
}

func (b *budget) Borrow(bytes int64) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	bytes = min(bytes, b.left)
	b.left -= bytes
	return bytes
}

func (b *budget) Repay(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left += bytes
}

// loan is the memory that one ring has borrowed. No other ring uses it, so it
// can all be unmapped when that ring is done. The ring's lock guards it.
type loan struct {
	regions [][]byte
	slots   int
	free    []*Slot
	// forgetters are told of each region before it is unmapped.
	forgetters []func(memory []byte)
	// recalled says that the loan is to end as soon as all its slots are free.
	recalled bool

	// needed is the largest share that has been asked for.
	needed int
	// asking says that the goroutine which calls the Lender is running. It signals answered when it ends.
	asking    bool
	answered  sync.Cond
	refusedAt time.Time
}

// Need says that the ring's path needs a Share of so many slots. It never waits, and may be called often.
// Share rises when the memory has been lent, and the loan ends when the ring is closed or the loan recalled.
// After a refusal or a recall, a later call asks again.
func (r *Ring) Need(slots int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := &r.loan
	l.needed = max(l.needed, min(slots, maxNeed))
	if r.pool.Lender != nil && !l.asking && r.shouldAsk() {
		l.asking = true
		go r.ask() // Close waits for it.
	}
}

// AwaitLoan waits until what Need has asked for is lent or refused.
func (r *Ring) AwaitLoan() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.loan.asking {
		r.loan.answered.Wait()
	}
}

// BeforeUnmap has forget called for borrowed memory that is about to go back to the system.
// Whoever registers the ring's slots with a device needs this, since other memory may get the same address.
func (r *Ring) BeforeUnmap(forget func(memory []byte)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loan.forgetters = append(r.loan.forgetters, forget)
}

// Recall has the rings give back what they have borrowed. Their shares fall at once, and each
// loan is repaid when its last slot has been released. It may call the Lender.
func (p *Pool) Recall() {
	p.mu.Lock()
	rings := p.rings
	p.mu.Unlock()
	for _, r := range rings {
		r.mu.Lock()
		r.loan.recalled = r.loan.slots > 0 || r.loan.asking
		r.mu.Unlock()
		r.AwaitLoan()
		r.repay()
	}
}

// Recalled reports whether the ring waits for its borrowed slots. Whoever keeps slots in reserve should then use the oldest.
func (r *Ring) Recalled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.loan.recalled
}

func (r *Ring) shouldAsk() bool {
	return !r.stopped && !r.loan.recalled && r.loan.needed > r.share() && time.Since(r.loan.refusedAt) >= askAgainAfter
}

// ask borrows until the ring has what it needs, or is refused.
func (r *Ring) ask() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.shouldAsk() {
		wanted := max(r.loan.needed-r.share(), loanStep)
		r.mu.Unlock()
		region := borrowSlots(r.pool.Lender, wanted)
		r.mu.Lock()
		if len(region) < wanted*slotSize {
			r.loan.refusedAt = time.Now()
		}
		if len(region) > 0 {
			r.enlarge(region)
		}
	}
	r.loan.asking = false
	r.loan.answered.Broadcast()
}

// borrowSlots maps as many of the wanted slots as it can borrow. A system that refuses them counts as a lender that does.
func borrowSlots(from Lender, wanted int) (region []byte) {
	lent := from.Borrow(int64(wanted) * slotSize)
	if lent >= slotSize {
		region, _ = mapSlots(int(lent / slotSize))
	}
	if unused := lent - int64(len(region)); unused > 0 {
		from.Repay(unused)
	}
	return region
}

// enlarge adds a region's slots to the ring. They go under those that have been used, which are resident already.
func (r *Ring) enlarge(region []byte) {
	l, added := &r.loan, slotsOf(region)
	for _, s := range added {
		s.borrowed = true
	}
	l.regions, l.slots, l.free = append(l.regions, region), l.slots+len(added), append(added, l.free...)
	more := max(ReservedSlots+r.pool.lendable+l.slots-len(r.queue), 0)
	r.queue, r.head = slices.Concat(r.queue[r.head:], r.queue[:r.head], make([]*Slot, more)), 0
	r.canTake.Signal()
}

// take returns nil if all slots are in use.
func (l *loan) take() *Slot {
	if len(l.free) == 0 {
		return nil
	}
	s := l.free[len(l.free)-1]
	l.free = l.free[:len(l.free)-1]
	return s
}

// repay ends a loan that is recalled, or whose ring is closed, unless a slot is still out. A device may hold one until after the stages have ended.
func (r *Ring) repay() {
	r.mu.Lock()
	l := &r.loan
	var regions [][]byte
	if (r.closed || l.recalled) && !l.asking && len(l.free) == l.slots {
		regions, l.recalled, l.refusedAt = l.regions, false, time.Now()
		l.regions, l.slots, l.free = nil, 0, nil
	}
	forgetters := l.forgetters
	r.mu.Unlock()
	for _, region := range regions {
		for _, forget := range forgetters {
			forget(region)
		}
		_ = unix.Munmap(region) // It fails only on wrong arguments.
		r.pool.Lender.Repay(int64(len(region)))
	}
}
