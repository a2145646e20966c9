package datagram

import (
	"sync"
	"time"

	"haul/pipeline"
)

const (
	// A block has its slot for about heldRoundTrips: one until it arrives, two or three for repairs, and the rest lets the rate grow.
	heldRoundTrips = 5
	// assumedRate, in bytes a second, is what the receivers have room for before they have measured any.
	assumedRate = 1e9 / 8
	// leastDepth lets a lane begin a block while others are being repaired.
	leastDepth = 4
	// leastSpan is the shortest time over which the receivers measure their rate, and allows for a busy processor on a short path.
	leastSpan = 10 * time.Millisecond
)

// budget divides slots among a group's receivers. It is safe for concurrent use.
type budget struct {
	rtt time.Duration

	mu    sync.Mutex
	lanes int
	// spare counts the slots that the lanes hold, or wait for, and that no block has begun to fill.
	spare int
	// blocks have been completed since that time, and rate is how many a second were before it.
	blocks int
	since  time.Duration
	rate   float64
}

func (b *budget) addLanes(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lanes += n
}

// claimSpare counts a further spare slot, unless there are that many already.
func (b *budget) claimSpare(most int) (claimed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spare >= most {
		return false
	}
	b.spare++
	return true
}

// dropSpare is for claimed slots that are now being filled, or have been given up.
func (b *budget) dropSpare(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spare -= n
}

func (b *budget) noteBlock(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.blocks++
	if span := now - b.since; span >= max(b.rtt, leastSpan) {
		b.rate = max(float64(b.blocks)/span.Seconds(), (b.rate+float64(b.blocks)/span.Seconds())/2)
		b.blocks, b.since = 0, now
	}
}

// depth returns how many slots each lane needs to keep the path full, and how many lanes there are.
func (b *budget) depth() (slots, lanes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lanes = max(b.lanes, 1)
	all := max(b.rate, assumedRate/pipeline.Payload) * heldRoundTrips * max(b.rtt, leastSpan).Seconds()
	return max(int(all)/lanes+1, leastDepth), lanes
}
