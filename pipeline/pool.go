package pipeline

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

const (
	// PageSize is the alignment of a slot's body.
	PageSize = 4096
	// Payload is the most file data that a slot holds.
	Payload = 256 << 10
	// BodySize is the payload and the room behind it for describing it.
	BodySize = Payload + PageSize
	// A page of headroom lets a transport frame the body in place, and keeps
	// the payload page-aligned.
	slotSize = PageSize + BodySize

	// ReservedSlots are a ring's own, so that no job can starve another.
	ReservedSlots = 4
	// MinPoolBytes is the smallest pool, which admits two rings.
	MinPoolBytes = 4 * ReservedSlots * slotSize
)

// Slot is a buffer for one block.
type Slot struct {
	// Len is how much of Body is in use.
	Len int
	// Tag is free for a producer to tell the consumer what the slot holds.
	Tag uint64

	memory []byte
	ring   *Ring
	// borrowed says that the memory is of the ring's loan, and not of the pool.
	borrowed bool
	// The ring's lock guards the rest. batch numbers the batch in which the slot was queued.
	batch uint64
	// reserved says that the slot is kept for the lane that takes the start of its batch.
	// passed counts how often other lanes have passed it over for that reason.
	reserved bool
	passed   int
}

// Body returns all BodySize bytes of the slot.
func (s *Slot) Body() []byte { return s.memory[PageSize:] }

// Framed returns the used part of Body behind header bytes of headroom.
func (s *Slot) Framed(header int) []byte { return s.memory[PageSize-header : PageSize+s.Len] }

// MoveTo gives the used part of Body to another slot, and leaves this one's undefined. The caller owns both.
// Slots of one pool exchange their memory, so that nothing is copied.
func (s *Slot) MoveTo(other *Slot) {
	other.Len = s.Len
	if s.ring.pool == other.ring.pool && !s.borrowed && !other.borrowed {
		s.memory, other.memory = other.memory, s.memory
	} else {
		copy(other.Body(), s.Body()[:s.Len])
	}
}

// Ring returns the ring that the slot was taken from. Only the slot's owner calls it.
func (s *Slot) Ring() *Ring { return s.ring }

// Release gives the slot back. Its owner calls it once.
func (s *Slot) Release() { s.ring.release(s) }

// Pool is the memory budget of all rings in a process: one mapped region, cut
// into slots. Half of them are reserved for rings, a few each, which bounds how
// many run at once. The other half is lent to them in equal shares.
type Pool struct {
	// Lender, unless nil, is where rings borrow more. It is set before the first ring is made.
	Lender Lender

	region    []byte
	admission *semaphore.Weighted

	mu sync.Mutex
	// free is a stack, so that the slots in use stay few and warm in the
	// cache, and those that are never needed never become resident.
	free     []*Slot
	lendable int
	lent     int
	// rings is replaced, never changed, so that it can be walked without mu.
	rings []*Ring
}

// NewPool maps a pool of at most the given size.
func NewPool(bytes int64) (*Pool, error) {
	if bytes < MinPoolBytes {
		return nil, fmt.Errorf("a buffer pool needs at least %d bytes, not %d", MinPoolBytes, bytes)
	}
	count := int(bytes / slotSize)
	region, err := mapSlots(count)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of buffers: %w; raise `ulimit -v`, or give a server less memory", bytes, err)
	}
	maxRings := count / 2 / ReservedSlots
	p := &Pool{
		region:    region,
		free:      slotsOf(region),
		admission: semaphore.NewWeighted(int64(maxRings)),
		lendable:  count - maxRings*ReservedSlots,
	}
	return p, nil
}

func mapSlots(count int) ([]byte, error) {
	// Most of it is never touched, so a host with less memory than the budget must not refuse it.
	region, err := unix.Mmap(-1, 0, count*slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	useHugePages(region)
	return region, nil
}

// slotsOf cuts a region into a stack of slots, the lowest on top.
func slotsOf(region []byte) (stack []*Slot) {
	for memory := range slices.Chunk(region, slotSize) {
		stack = append(stack, &Slot{memory: memory})
	}
	slices.Reverse(stack)
	return stack
}

// NewClientPool returns a pool with room for what a long link holds in flight. It reserves address
// space, of which only the slots in use become resident. So only `ulimit -v` makes it smaller.
// For links that hold more, its rings may borrow up to a quarter of the host's memory.
func NewClientPool() (*Pool, error) {
	var space unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_AS, &space); err != nil {
		return nil, fmt.Errorf("read the limit on address space: %w", err)
	}
	p, err := NewPool(int64(min(1<<30, space.Cur/8)))
	if err != nil {
		return nil, err
	}
	p.Lender = &budget{left: int64(min(hostMemory()/4, space.Cur/8))}
	return p, nil
}

// bodies returns the bodies of the n slots that are taken first.
func (p *Pool) bodies(n int) (bodies [][]byte) {
	for slot := range slices.Chunk(p.region[:n*slotSize], slotSize) {
		bodies = append(bodies, slot[PageSize:])
	}
	return bodies
}

// Warm makes the n slots that are taken first resident, and returns their bodies. No ring may be open.
func (p *Pool) Warm(n int) [][]byte {
	n = min(n, len(p.free))
	for i := 0; i < n*slotSize; i += PageSize {
		p.region[i] = 0
	}
	return p.bodies(n)
}

// Trim gives all but the n slots that Warm took back to the system, unless a ring
// is open. It first calls forget for them, since a device that has them registered would keep the old pages.
func (p *Pool) Trim(n int, forget func(memory []byte)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.rings) == 0 && n < len(p.free) {
		forget(p.region[n*slotSize:])
		p.free = slotsOf(p.region)
		_ = unix.Madvise(p.region[(n*slotSize+unix.Getpagesize()-1)&^(unix.Getpagesize()-1):], unix.MADV_DONTNEED) // If this fails, they merely stay resident.
	}
}

// MostShare is the Share of a ring that is alone, and has borrowed so many bytes.
func (p *Pool) MostShare(borrowed int64) int {
	return ReservedSlots + p.lendable + int(min(borrowed/slotSize, maxNeed))
}

// Close unmaps the pool. All its rings must be closed.
func (p *Pool) Close() error { return unix.Munmap(p.region) }

// NewRing returns a ring that stops when ctx ends. It waits while the pool has
// as many rings as it can hold.
func (p *Pool) NewRing(ctx context.Context, marks Marks) (*Ring, error) {
	if err := p.admission.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	r := newRing(ctx, p, marks)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rings = append(slices.Clip(p.rings), r)
	return r, nil
}

// Share divides a budget of the caller's own among the open rings.
func (p *Pool) Share(total int64) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return total / int64(max(len(p.rings), 1))
}

// take returns a slot for a ring that already holds so many, or nil if that ring has its share.
func (p *Pool) take(held int) *Slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	if held >= ReservedSlots {
		if p.lent == p.lendable || held-ReservedSlots >= p.lendable/len(p.rings) {
			return nil
		}
		p.lent++
	}
	s := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return s
}

// give takes back one of the slots of a ring that holds so many. If the pool had
// none left to lend, it returns the rings, which the caller must wake.
func (p *Pool) give(s *Slot, held int) (refused []*Ring) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if held > ReservedSlots {
		if p.lent == p.lendable {
			refused = p.rings
		}
		p.lent--
	}
	p.free = append(p.free, s)
	return refused
}

// retire forgets a closed ring, which enlarges the shares of the others.
func (p *Pool) retire(r *Ring) {
	p.mu.Lock()
	others := slices.DeleteFunc(slices.Clone(p.rings), func(other *Ring) bool { return other == r })
	p.rings = others
	p.mu.Unlock()
	p.admission.Release(1)
	wake(others)
}
