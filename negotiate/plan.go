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

	// minBlocks keep a device busy while completions are handled.
	minBlocks = 4
)

// Plan sizes an RDMA channel for a path.
type Plan struct {
	// Lanes is the number of queue pairs.
	Lanes int
	// Depth is how many blocks the receiver has room for.
	Depth int
	// Timeout is how long a reliable queue pair waits for an acknowledgement.
	Timeout time.Duration
}

// PlanRDMA returns the plan for RDMA or RDMAUD. Lanes, unless 0, is the user's choice.
func PlanRDMA(transport string, rtt time.Duration, mtu, lanes int) Plan {
	inFlight := min(enough, udPackets*float64(mtu)) * rtt.Seconds()
	if transport == RDMA {
		if lanes == 0 {
			lanes = min(max(int(rtt/rttPerPair), minPairs), maxPairs)
		}
		inFlight = min(enough*rtt.Seconds(), float64(lanes*rcWindow*mtu))
	}
	lanes = max(lanes, 1)
	// One round trip's blocks are on the wire, and another's credits are.
	depth := min(minDepth+int(math.Ceil(2*inFlight/blockBytes))-1, maxDepth)
	return Plan{Lanes: lanes, Depth: max(depth, minDepth), Timeout: 500*time.Millisecond + 4*rtt}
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

// Observe takes the time from posting a block of that size to its completion.
func (f *Flight) Observe(bytes int, took time.Duration) {
	const slack = 10 * time.Millisecond
	step := 1.0
	if explained := f.RTT * time.Duration(1+bytes/(rcWindow*f.MTU)); took > 2*explained+slack {
		step = -0.5
	}
	f.blocks = min(max(f.blocks, minBlocks)+step, float64(f.Depth))
}

// QUICWindow is the bytes that one QUIC lane may have unread or in flight. Two
// lanes' windows carry what quic-go can.
func QUICWindow(rtt time.Duration) int64 {
	return int64(min(max(quicRate/2*rtt.Seconds(), 2<<20), quicWindow))
}
