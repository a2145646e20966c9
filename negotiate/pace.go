package negotiate

import (
	"slices"
	"time"
)

const (
	// Loss this far above the path's own sets a cap, and lowers one that is set.
	lossToCap  = 0.10
	lossToCut  = 0.02
	maxOwnLoss = 0.5
	// firstStep is the cap's first rise after a cut. Each further one doubles.
	firstStep = 0.004
	// minTraffic, in bytes a period, is too little to tell loss from chance.
	minTraffic = 256 << 10
)

// Traffic is what one lane did in a period, in bytes.
type Traffic struct {
	// Sent includes Resent. Delivered is what the peer confirmed, in any order.
	Sent, Resent, Delivered int64
	// Queueing is how far its round trip is now above its least.
	Queueing time.Duration
}

// Since returns the traffic between earlier totals and these.
func (t Traffic) Since(earlier Traffic) Traffic {
	return Traffic{max(t.Sent-earlier.Sent, 0), max(t.Resent-earlier.Resent, 0), max(t.Delivered-earlier.Delivered, 0), t.Queueing}
}

// Pacer keeps a sender's lanes from overrunning the path together.
//
// BBR ignores loss and keeps twice the path's capacity in flight. Where a
// router's queue is shorter than that, a third or more of all packets are
// dropped and some lanes starve. So when loss is heavy, the pacer caps each lane
// such that together they send what the path has been delivering. It then
// raises the cap, ever faster, until loss returns or the cap is out of reach.
type Pacer struct {
	limit float64 // bytes a second for each lane, or 0
	step  float64
	// The last periods' rates of delivery, and their loss. The least of that is
	// the path's own, which no cap would end.
	delivered, lost [8]float64
	next            int
	// recent has the rates of delivery however small, and beforeQueue their best mean while a queue has stood.
	recent      [4]float64
	turn        int
	beforeQueue float64
	// queued counts the periods in a row that have met a long queue.
	queued int
}

// PacePeriod is how often a Pacer wants to observe.
func PacePeriod(rtt time.Duration) time.Duration { return max(rtt, 40*time.Millisecond) }

// Observe takes one period's traffic, and returns the most bytes a second that
// each lane should send, or 0 for no cap.
func (p *Pacer) Observe(lanes []Traffic, period time.Duration) int64 {
	var all Traffic
	var rates []float64
	for _, lane := range lanes {
		all = Traffic{all.Sent + lane.Sent, all.Resent + lane.Resent, all.Delivered + lane.Delivered, 0}
		if lane.Sent > 0 {
			rates = append(rates, float64(lane.Sent)/period.Seconds())
		}
	}
	p.recent[p.turn%len(p.recent)], p.turn = float64(all.Delivered)/period.Seconds(), p.turn+1
	if queueing(lanes) > max(standingQueue, period) {
		p.queued++
	} else if all.Delivered > 0 {
		p.queued, p.beforeQueue = 0, 0
	}
	if p.queued >= standingPeriods {
		return p.drain(len(lanes))
	}
	if all.Sent < minTraffic {
		return p.rise(nil)
	}
	// Resending alone may be the repair of old loss, and sending more than is
	// delivered alone may be slow start.
	loss := float64(min(all.Resent, all.Sent-all.Delivered)) / float64(all.Sent)
	p.delivered[p.next] = float64(all.Delivered) / period.Seconds()
	p.lost[p.next] = float64(all.Resent) / float64(all.Sent)
	p.next = (p.next + 1) % len(p.lost)
	own, tolerated := min(slices.Min(p.lost[:]), maxOwnLoss), lossToCap
	if p.limit > 0 {
		tolerated = lossToCut
	}
	if loss <= 1.5*own+tolerated {
		return p.rise(rates)
	}
	if level := waterLevel(rates, slices.Max(p.delivered[:])/(1-own)); p.limit == 0 || level < p.limit {
		p.limit = level
	}
	p.step = firstStep
	return int64(p.limit)
}

func (p *Pacer) rise(rates []float64) int64 {
	p.limit *= 1 + p.step
	if p.step = min(2*p.step, 1); p.step == 1 || (len(rates) > 0 && p.limit > 2*slices.Max(rates)) {
		p.limit = 0
	}
	return int64(p.limit)
}

// waterLevel is the cap under which rates add up to total. Lanes that are slower
// for reasons of their own leave their share to the others.
func waterLevel(rates []float64, total float64) float64 {
	slices.Sort(rates)
	for i, rate := range rates {
		level := total / float64(len(rates)-i)
		if rate >= level || i == len(rates)-1 {
			return level
		}
		total -= rate
	}
	return total
}
