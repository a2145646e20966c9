package negotiate

import (
	"math"
	"time"
)

const (
	minPairs, maxPairs = 4, 64
	// One queue pair for each rttPerPair carries 2.8 Gb/s at an MTU of 4096, up to maxPairs.
	rttPerPair = 1500 * time.Microsecond

	blockBytes         = 256 << 10
	minDepth, maxDepth = 16, 1024

	// A message holds one block, and one more for each rttPerBlock of round trip, up to MaxWidth.
	// 120 messages then hold a round trip's data at 10 Gb/s.
	rttPerBlock = 25 * time.Millisecond
	// MaxWidth is the most blocks in one message. Every ring is guaranteed so many slots.
	MaxWidth = 3
	// A message of more than two windows of packets only slows its queue pair.
	// Below an MTU of 4096 this leaves room for only one block.
	maxPackets = 2 * rcWindow
	// paddedBytes is what a block takes in a message.
	paddedBytes = blockBytes + 4<<10

	// minBlocks keep a device busy while completions are handled.
	minBlocks = 4
)

// Plan sizes an RDMA channel for a path.
type Plan struct {
	// Lanes is the number of queue pairs.
	Lanes int
	// Width is the most blocks in one message. It is 1 for UD.
	Width int
	// Depth is the most messages that the receiver makes room for.
	Depth int
	// Timeout is how long a reliable queue pair waits for an acknowledgement.
	Timeout time.Duration
}

// PlanRDMA returns the plan for RDMA or RDMAUD. Lanes, unless 0, is the user's choice.
func PlanRDMA(transport string, rtt time.Duration, mtu, lanes int) Plan {
	inFlight := min(ampleRate, udPackets*float64(mtu)) * rtt.Seconds()
	width := 1
	if transport == RDMA {
		width = max(min(1+int(rtt/rttPerBlock), maxPackets*mtu/paddedBytes, MaxWidth), 1)
		if lanes == 0 {
			lanes = min(max(int(rtt/rttPerPair), minPairs), maxPairs)
		}
		inFlight = min(ampleRate*rtt.Seconds(), float64(lanes*rcWindow*mtu))
	}
	lanes = max(lanes, 1)
	// One round trip's blocks are on the wire while the credits for as many more are on their way back.
	// Each block counts as a message, since a short block ends the message that it is in.
	depth := min(minDepth+max(int(math.Ceil(2*inFlight/blockBytes))-1, 0), maxDepth)
	return Plan{Lanes: lanes, Width: min(width, maxDepth/depth), Depth: depth, Timeout: 500*time.Millisecond + 4*rtt}
}

// Slots returns the most slots that an end has posted to its device at once.
func (p Plan) Slots() int { return p.Depth * p.Width }

// WidthWithin is the width for an end that has only so many slots. It makes messages smaller before it
// makes them fewer, since a short block takes a whole message. The width then holds for the whole job. If the job's
// share of memory shrinks later and its blocks are too short to gather, it may have only a third as many in flight.
func (p Plan) WidthWithin(slots int) int {
	return min(max(slots/p.Depth, 1), p.Width)
}

// Room decides for how many messages a receiver keeps buffers posted. Wide messages
// pin much memory, which a small job or a slow path would never fill. So it starts
// with what keeps the queue pairs busy, and grows with the rate of arrivals.
type Room struct {
	Plan Plan
	RTT  time.Duration

	wanted  int
	since   time.Time
	arrived int64
}

// Messages takes how many messages have arrived in all, and returns for how many to keep buffers posted.
func (r *Room) Messages(arrived int64, now time.Time) int {
	// One round trip's messages are on the wire, the credits for as many more are on their way back, and the rate may double.
	const roundTrips = 4
	if span := now.Sub(r.since); span > r.RTT {
		r.wanted = max(r.wanted, int(roundTrips*float64(arrived-r.arrived)*r.RTT.Seconds()/span.Seconds()))
		r.since, r.arrived = now, arrived
	}
	p := r.Plan
	return min(max(r.wanted, p.Depth/p.Width, p.Lanes+minDepth), p.Depth)
}

// Flight decides how many blocks reliable queue pairs have in flight together.
// RC has no congestion control of its own on a routed path, and a queue that
// outlasts its timeout makes it resend everything. So the flight grows only
// while blocks take about as long as the round trip explains.
type Flight struct {
	RTT    time.Duration
	MTU    int
	Depth  int
	blocks float64
}

// Blocks is the present limit.
func (f *Flight) Blocks() int { return min(max(int(f.blocks), minBlocks), f.Depth) }

// Width returns how many blocks the next message may gather, up to the plan's width. Blocks
// spread over all queue pairs first, and each pair keeps two messages in flight.
func (f *Flight) Width(p Plan) int { return min(max(f.Blocks()/(2*p.Lanes), 1), p.Width) }

// Observe takes the time from posting a block of that size to its completion.
func (f *Flight) Observe(bytes int, took time.Duration) {
	const slack = 10 * time.Millisecond
	step := 1.0
	if explained := f.RTT * time.Duration(1+bytes/(rcWindow*f.MTU)); took > 2*explained+slack {
		step = -0.5
	}
	f.blocks = min(max(f.blocks, minBlocks)+step, float64(f.Depth))
}

// QUICWindow is the bytes that one QUIC lane may have unread or in flight. The windows
// of two lanes are enough for the highest rate that quic-go reaches.
func QUICWindow(rtt time.Duration) int64 {
	return int64(min(max(quicRate/2*rtt.Seconds(), 2<<20), quicWindow))
}
