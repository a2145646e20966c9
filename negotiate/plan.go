package negotiate

import (
	"cmp"
	"math"
	"time"
)

const (
	minPairs, maxPairs = 4, 64
	// There is a queue pair for each rttPerPair at least, since a loss stalls a pair for a round trip.
	rttPerPair = 1500 * time.Microsecond
	// pairRate, in bytes a second, is what one lane's goroutine is expected to seal or open.
	pairRate = 12.5e9 / 8

	// maxUDLanes are enough for 100 Gb/s at an MTU of 4096.
	maxUDLanes = 16
	// blocksPerUDLane keeps the lanes' own buffers, which take locked memory too, to a small part of it.
	blocksPerUDLane = 128
	// A receive queue holds the datagrams that arrive while its goroutine is off the processor.
	// There is room for minDatagrams in all, and for laneDatagrams in each lane that the rate needs.
	minDatagrams, laneDatagrams = 2048, 512

	blockBytes = 256 << 10
	// maxDepth is 4 GiB of blocks, which is enough for 100 Gb/s at 170 ms.
	minDepth, maxDepth = 16, 1 << 14
	// hostDelay is what the two hosts are expected to add to the round trip of a credit.
	hostDelay = 500 * time.Microsecond

	// A message holds one block, and one more for each rttPerBlock of round trip, up to MaxWidth.
	// 120 messages then hold a round trip's data at 10 Gb/s.
	rttPerBlock = 25 * time.Millisecond
	// MaxWidth is the most blocks in one message. Every ring is guaranteed so many slots.
	MaxWidth = 3
	// Wide messages multiply the memory that a depth takes, so they are used only up to maxWideSlots.
	maxWideSlots = 1024
	// paddedBytes is what a block takes in a message.
	paddedBytes = blockBytes + 4<<10

	// minBlocks keep a device busy while completions are handled.
	minBlocks = 4
	// firstRoom is the most messages that a receiver makes room for before any has arrived.
	firstRoom = 96
)

// Limits are what an RDMA port, or the path between two, can do. A field is 0 if it sets no limit, or is unknown.
type Limits struct {
	BitsPerSecond int64
	// Window is the most packets that one reliable queue pair has in flight.
	Window int
	// Blocks is the most that memory and the device's queues let a job have in flight.
	Blocks int
}

// SoftWindow is the Window of Soft-RoCE. Cards have no such limit.
const SoftWindow = 128

// With returns the limits of a path to a port with the other limits.
func (l Limits) With(other Limits) Limits {
	return Limits{leastKnown(l.BitsPerSecond, other.BitsPerSecond), leastKnown(l.Window, other.Window), leastKnown(l.Blocks, other.Blocks)}
}

// rate is the port's, in bytes a second.
func (l Limits) rate() float64 { return cmp.Or(float64(max(l.BitsPerSecond, 0))/8, ampleRate) }

// Plan sizes an RDMA channel for a path. The two ends need not have the same: the client's proposal
// sets the lanes, the lesser width holds, and the receiver's credit keeps the sender within its depth.
type Plan struct {
	// Lanes is the number of queue pairs.
	Lanes int
	// Width is the most blocks in one message. It is 1 for UD.
	Width int
	// Depth is the most messages that the receiver makes room for, if it has the memory.
	Depth int
	// Window is that of the Limits.
	Window int
	// Datagrams is how many can wait to be received in all lanes of UD.
	Datagrams int
	// Timeout is how long a reliable queue pair waits for an acknowledgement.
	Timeout time.Duration
}

// PlanRDMA returns the plan for RDMA or RDMAUD. Lanes, unless 0, is the user's choice.
func PlanRDMA(transport string, limits Limits, rtt time.Duration, mtu, lanes int) Plan {
	p := Plan{Width: 1, Window: max(limits.Window, 0), Timeout: 500*time.Millisecond + 4*rtt}
	inFlight := limits.rate() * (rtt + hostDelay).Seconds()
	if p.Window > 0 {
		// A device in software is no faster than this, and may only guess the rate that it reports.
		inFlight = ampleRate * rtt.Seconds()
	}
	if transport == RDMA {
		p.Lanes = cmp.Or(lanes, limits.pairs(rtt, mtu))
		p.Width = min(1+int(rtt/rttPerBlock), MaxWidth)
		if window := float64(p.Window) * float64(mtu); window > 0 {
			inFlight = min(inFlight, float64(p.Lanes)*window)
			// A message of more than two windows only slows its queue pair.
			p.Width = int(min(float64(p.Width), 2*window/paddedBytes))
		}
	} else {
		needed := limits.udLanes(mtu)
		p.Lanes = cmp.Or(lanes, needed)
		p.Datagrams = max(needed*laneDatagrams, minDatagrams)
		inFlight = min(inFlight, float64(min(p.Lanes, needed)*udPackets*mtu)*(rtt+hostDelay).Seconds())
	}
	// One round trip's blocks are on the wire while the credits for as many more are on their way back.
	// Each block counts as a message, since a short block ends the message that it is in.
	p.Depth = within(minDepth-1+math.Ceil(2*inFlight/blockBytes), minDepth, maxDepth)
	p.Width = max(min(p.Width, maxWideSlots/p.Depth), 1)
	return p
}

// pairs returns how many reliable queue pairs fill the port.
func (l Limits) pairs(rtt time.Duration, mtu int) int {
	pairs := max(float64(rtt/rttPerPair), math.Ceil(l.rate()/pairRate))
	if l.Window > 0 && mtu > 0 {
		pairs = max(pairs, math.Ceil(min(l.rate(), ampleRate)*rtt.Seconds()/float64(l.Window)/float64(mtu)))
	}
	return within(pairs, minPairs, maxPairs)
}

// udLanes returns how many lanes of datagrams fill the port, each on a core of its own.
func (l Limits) udLanes(mtu int) int {
	if l.Window > 0 {
		return 1 // The kernel's work on each packet is the limit.
	}
	most := maxUDLanes
	if l.Blocks > 0 {
		most = min(max(l.Blocks/blocksPerUDLane, 1), most)
	}
	return within(math.Ceil(l.rate()/udPackets/float64(mtu)), 1, most)
}

func within(x float64, least, most int) int { return int(min(max(x, float64(least)), float64(most))) }

// Slots returns the most slots that an end has posted to its device at once.
func (p Plan) Slots() int { return p.Depth * p.Width }

// WidthWithin is the width for an end that has only so many slots. It makes messages smaller before it
// makes them fewer, since a short block takes a whole message. The width then holds for the whole job. If the job's
// share of memory shrinks later and its blocks are too short to gather, it may have only a third as many in flight.
func (p Plan) WidthWithin(slots int) int {
	return min(max(slots/p.Depth, 1), p.Width)
}

// Room decides for how many messages a receiver keeps buffers posted. They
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
	delay := r.RTT + hostDelay
	if span := now.Sub(r.since); span > delay {
		r.wanted = max(r.wanted, int(roundTrips*float64(arrived-r.arrived)*delay.Seconds()/span.Seconds()))
		r.since, r.arrived = now, arrived
	}
	p := r.Plan
	return min(max(r.wanted, min(p.Depth/p.Width, firstRoom), p.Lanes+minDepth), p.Depth)
}

// Flight decides how many blocks reliable queue pairs have in flight together.
// RC has no congestion control of its own on a routed path, and a queue that
// outlasts its timeout makes it resend everything. So the flight grows only
// while blocks take about as long as the round trip explains.
type Flight struct {
	RTT   time.Duration
	MTU   int
	Depth int
	// Window is the plan's.
	Window int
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
	step, explained := 1.0, f.RTT
	if f.Window > 0 {
		explained *= time.Duration(1 + bytes/f.Window/f.MTU)
	}
	if took > 2*explained+slack {
		step = -0.5
	}
	f.blocks = min(max(f.blocks, minBlocks)+step, float64(f.Depth))
}

// QUICWindow is the bytes that one QUIC lane may have unread or in flight. The windows
// of two lanes are enough for the highest rate that quic-go reaches.
func QUICWindow(rtt time.Duration) int64 {
	return int64(min(max(quicRate/2*rtt.Seconds(), 2<<20), quicWindow))
}
