package negotiate

import (
	"slices"
	"time"
)

const (
	// Loss that exceeds the path's own by lossToCap sets a cap. Once there is a cap, an excess of lossToCut lowers it.
	lossToCap  = 0.10
	lossToCut  = 0.02
	maxOwnLoss = 0.5
	// firstStep is the cap's first rise after a cut. Each further one is stepGrowth times the last.
	firstStep, stepGrowth = 0.004, 1.6
	// A queue that has grown by queueShare of a period shows a full path before it loses anything.
	queueShare = 1.0 / 32
	// If delivery falls below dipShare of both its best rate and the cap, the lanes have paused. The cap then does not rise.
	dipShare = 0.95
	// A growing queue and a dip hold the cap down, because each overflow idles a long path for a third of a round trip.
	// They do so only for holdPeriods after a cut, since noise produces both signs too.
	holdPeriods = 64
	// minTraffic, in bytes a period, is too little to tell loss from chance.
	minTraffic = 256 << 10
)

// Traffic is what one lane did in a period, in bytes.
type Traffic struct {
	// Sent includes Resent. Delivered is what the peer confirmed, in any order.
	Sent, Resent, Delivered int64
	// Packet is the size of a full packet.
	Packet int64
	// Queueing is how far the lane's round trip is now above its minimum, LeastRTT.
	Queueing, LeastRTT time.Duration
	// Yields says that its congestion control treats any loss as congestion, as all but BBR do.
	Yields bool
}

// Since returns the traffic between earlier totals and these.
func (t Traffic) Since(earlier Traffic) Traffic {
	t.Sent, t.Resent, t.Delivered = max(t.Sent-earlier.Sent, 0), max(t.Resent-earlier.Resent, 0), max(t.Delivered-earlier.Delivered, 0)
	return t
}

// Pacer keeps a sender's lanes from overrunning the path together.
//
// BBR ignores loss and keeps twice the path's capacity in flight. Where a
// router's queue is shorter than that, a third or more of all packets are
// dropped and some lanes starve. So when loss is heavy, the pacer caps each lane
// such that together they send what the path has been delivering. It then
// raises the cap, ever faster, until a queue grows, loss returns or the cap is out of reach.
// Lanes that yield to loss by themselves are capped only to shorten a standing queue.
type Pacer struct {
	limit float64 // bytes a second for each lane, or 0
	step  float64
	// floor is the limit that the last cut set, and holding counts the periods that are left of holdPeriods.
	floor   float64
	holding int
	// These are the rates of delivery, the loss and the queues of the last periods. The lowest
	// loss and the shortest queue belong to the path itself, and no cap would remove them.
	delivered, lost [8]float64
	queues          [8]time.Duration
	next            int
	// sent is what the last period sent. This period's totals show what became of it.
	sent sending
	// recent has the last rates of delivery, including those of periods with little traffic.
	// beforeQueue is their highest mean since a queue began to stand.
	recent      [4]float64
	turn        int
	beforeQueue float64
	// queued counts the periods in a row that have met a long queue.
	queued int
}

// sending is what lanes sent in a period: its bytes, and the rate of each that sent any.
type sending struct {
	bytes int64
	rates []float64
}

// PacePeriod is how often a Pacer wants to observe.
func PacePeriod(rtt time.Duration) time.Duration { return max(rtt, 40*time.Millisecond) }

// Observe takes one period's traffic, and returns the most bytes a second that
// each lane should send, or 0 for no cap.
func (p *Pacer) Observe(lanes []Traffic, period time.Duration) int64 {
	var all Traffic
	var rates []float64
	for _, lane := range lanes {
		all = Traffic{Sent: all.Sent + lane.Sent, Resent: all.Resent + lane.Resent, Delivered: all.Delivered + lane.Delivered, Yields: all.Yields || lane.Yields}
		if lane.Sent > 0 {
			rates = append(rates, float64(lane.Sent)/period.Seconds())
		}
	}
	p.recent[p.turn%len(p.recent)], p.turn = float64(all.Delivered)/period.Seconds(), p.turn+1
	queue := queueing(lanes)
	if queue > max(standingQueue, period) {
		p.queued++
	} else if all.Delivered > 0 {
		p.queued, p.beforeQueue = 0, 0
	}
	// Lanes that have met loss send little, so the larger period shows what they want.
	sent := p.sent
	p.sent = (sending{all.Sent, rates})
	if all.Sent > sent.bytes {
		sent = p.sent
	}
	if p.queued >= standingPeriods {
		return p.shortenQueue(len(lanes))
	}
	if all.Sent < minTraffic || all.Yields {
		return p.rise(nil)
	}
	// Resending alone may be the repair of old loss, and sending more than is
	// delivered alone may be slow start.
	loss := float64(min(all.Resent, sent.bytes-all.Delivered)) / float64(sent.bytes)
	delivered := float64(all.Delivered) / period.Seconds()
	p.delivered[p.next], p.queues[p.next] = delivered, queue
	p.lost[p.next] = float64(all.Resent) / float64(all.Sent)
	p.next = (p.next + 1) % len(p.lost)
	own, tolerated := min(slices.Min(p.lost[:]), maxOwnLoss), lossToCap
	if p.limit > 0 {
		tolerated = lossToCut
	}
	best := slices.Max(p.delivered[:])
	level := waterLevel(sent.rates, best/(1-own))
	p.holding = max(p.holding-1, 0)
	switch {
	case loss > 1.5*own+tolerated:
		if p.limit == 0 || level < p.limit {
			p.limit = level
		}
		p.step, p.floor, p.holding = firstStep, p.limit, holdPeriods
	case p.holding > 0 && float64(queue-slices.Min(p.queues[:])) > queueShare*float64(period):
		p.step, p.limit = firstStep, min(p.limit, max(level, p.floor))
	case p.holding == 0 || delivered >= dipShare*min(best, p.limit*float64(len(lanes))):
		return p.rise(rates)
	}
	return int64(p.limit)
}

func (p *Pacer) rise(rates []float64) int64 {
	p.limit *= 1 + p.step
	p.step = min(stepGrowth*p.step, 1)
	if p.step == 1 || (len(rates) > 0 && p.limit > 2*slices.Max(rates)) {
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
