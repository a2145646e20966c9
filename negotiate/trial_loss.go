package negotiate

import (
	"math"
	"math/bits"
	"time"
)

const (
	// A queue counts from queueFloor, plus one part in queueParts of the round trip. Busy hosts and bursts add that much.
	queueFloor, queueParts = time.Millisecond, 25
	// Random loss keeps windows so small that it takes a packet or two from a lane in a period. More than burstPackets is a burst.
	burstPackets = 3
	// On a path that has lost a burst, scattered loss counts once lossyPeriods of the last eight have had it, and none a burst.
	lossyPeriods = 4
	// Loss of more than lastingShare in all of the last eight periods counts whatever else shows. Jitter can look like a queue for good.
	lastingShare = 0.01
	// lossMemory is the weight that the traffic so far keeps with each new period.
	lossMemory = 0.9

	// A connection that yields to loss keeps about renoPackets in flight, divided by the root of the share that is lost.
	renoPackets = 1.22
	// Loss is harmless if MaxLanes could carry harmlessRate, in bytes a second, in spite of it.
	harmlessRate = 10e9 / 8
)

// LossWatch tells random loss from the loss that TCP causes itself.
//
// Without BBR, TCP finds a path's rate by overflowing a router's queue. A long queue shows in the round trips, and a short
// one loses packets in bursts. Scattered loss without a queue shrinks TCP's windows although the path has room.
type LossWatch struct {
	// shortest is the shortest round trip of any lane. A lane's own is too long if it opened while a queue stood.
	shortest time.Duration
	// queue is that of the last period, in which the packets that are resent in this one were lost.
	queue time.Duration
	// These have a bit for each of the last periods with any loss, with a burst, and with scattered loss, the latest lowest.
	lossy, bursts, scattered uint8
	hadBurst                 bool
	// sent and resent fade by lossMemory.
	sent, resent float64
}

// Observe takes one period's traffic, and reports whether random loss holds the lanes back.
func (w *LossWatch) Observe(lanes []Traffic) bool {
	var sent, resent, packet, losers int64
	var rtt time.Duration
	for _, lane := range lanes {
		if !lane.Yields || lane.Delivered == 0 || lane.LeastRTT == 0 {
			continue
		}
		sent, resent, packet = sent+lane.Sent, resent+lane.Resent, max(packet, lane.Packet)
		if lane.Resent > 0 {
			losers++
		}
		w.shortest = shorter(w.shortest, lane.LeastRTT)
		rtt = shorter(rtt, lane.LeastRTT+lane.Queueing) // A single lane's answers may be late.
	}
	if sent == 0 {
		return false
	}
	queued := max(w.queue, rtt-w.shortest) > queueFloor+w.shortest/queueParts
	w.queue = rtt - w.shortest
	w.sent, w.resent = w.sent*lossMemory+float64(sent), w.resent*lossMemory+float64(resent)
	w.lossy <<= 1
	if resent > 0 {
		w.lossy |= 1
	}
	isLasting := w.lossy == math.MaxUint8 && w.resent > lastingShare*w.sent
	isRandom := w.isScattered(resent > 0 && !queued, resent > losers*burstPackets*packet)
	if !isLasting && !isRandom {
		return false
	}
	window := renoPackets * float64(packet) / math.Sqrt(w.resent/w.sent)
	return MaxLanes*window/seconds(w.shortest) < harmlessRate
}

// isScattered notes the kind of a period's loss, and reports whether that can be taken for random.
func (w *LossWatch) isScattered(lostWithoutQueue, isBurst bool) bool {
	w.bursts <<= 1
	w.scattered <<= 1
	switch {
	case isBurst:
		w.bursts |= 1
		w.hadBurst = true
		return false
	case !lostWithoutQueue:
		return false
	}
	w.scattered |= 1
	return !w.hadBurst || w.bursts == 0 && bits.OnesCount8(w.scattered) >= lossyPeriods
}

// shorter returns the lesser of two times, of which the first is 0 if there is none yet.
func shorter(least, next time.Duration) time.Duration {
	if least == 0 {
		return next
	}
	return min(least, next)
}
