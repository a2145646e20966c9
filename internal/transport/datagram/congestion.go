package datagram

import (
	"math"
	"time"
)

// This file has the part of rateControl that reacts to loss.

const (
	// Congestion cuts the rate to cutShare.
	cutShare = 0.8
	// These are CUBIC's cut and its constant of growth (RFC 9438).
	cubicCut, cubicGrowth = 0.3, 0.4
	// longestRecovery applies to paths that hold more than about 650 packets.
	longestRecovery = 10 * time.Second
	// A path that by itself loses lossyRuns in each round is of no use to CUBIC. The rate recovers there in lossyRounds.
	lossyRuns, lossyRounds = 0.5, 10
	// It takes tellingPackets to show that a path has less loss than was expected.
	tellingPackets = 10_000
	// A flow that meets loss below yieldedShare of the rate at which it last did is losing ground to another.
	yieldedShare = 0.95
	// Loss within probeRounds of a fast rise is the senders' own doing.
	probeRounds = 5
)

// verdict is what a round's loss has said of the path.
type verdict int

const (
	clearPath verdict = iota
	fullPath
	// brokenPath loses more than a sender may ignore, although it has no queue.
	brokenPath
)

// judgeLoss looks for congestion in each round's loss.
func (r *rateControl) judgeLoss(now time.Duration) {
	if now-r.judged < r.round() || r.loss.recent.packets < leastPackets {
		return
	}
	hadLongQueue, hasQueue := r.isLongQueue(r.longestQueue), r.isQueue(r.delay.queue())
	isCongested := r.loss.isHeavy() || r.loss.hasOverflowed()
	top := min(max(r.carried(r.round()), cutShare*r.rate), r.rate)
	hasNeighbour := top < yieldedShare*r.ceiling.top || hadLongQueue && now-r.lastProbe > probeRounds*r.round()
	last := r.verdict
	r.judged, r.longestQueue, r.verdict = now, 0, clearPath
	switch {
	case r.loss.isUnbearable() && !hasQueue:
		r.cut(brokenPath, top, now)
	case last == brokenPath && !hasQueue:
		r.phase, r.ceiling = startup, ceiling{}
		r.loss.relearn()
	case !isCongested:
		r.loss.accept()
		if r.ceiling.recovery > 2*lossyRounds*r.round() && r.isLossy() { // That was not known at the last cut.
			r.ceiling = ceiling{}
		}
	case last == fullPath && !hasQueue: // The cut has not helped, so the path itself has become worse.
		r.rate, r.ceiling = r.ceiling.top, ceiling{}
		r.loss.relearn()
	case hasNeighbour && top > (1-keptShare)*r.peak && !r.isLossy(): // By itself, the other flow would take long to win its half.
		r.cut(fullPath, r.peak/2, now)
	case hadLongQueue && r.rate > keptShare*r.peak: // The queue has lowered the rate already.
		r.loss.restart(r.loss.since)
	default:
		r.cut(fullPath, top, now)
	}
}

func (r *rateControl) isLossy() bool {
	if r.expectsLoss && r.loss.own.packets < tellingPackets {
		return true
	}
	return r.loss.ownRuns(r.peak*r.round().Seconds()/float64(r.mtu)) >= lossyRuns
}

func (r *rateControl) cut(why verdict, top float64, now time.Duration) {
	r.ceiling, r.verdict = r.ceilingAt(top, now), why
	r.loss.restart(now + r.round()) // The other flows take as long again to react.
}

// ceilingAt returns a ceiling that gets back to top as slowly as CUBIC would with twice the window.
func (r *rateControl) ceilingAt(top float64, now time.Duration) ceiling {
	round, mtu := r.round().Seconds(), float64(r.mtu)
	window := top * round / mtu
	recovery := min(time.Duration(math.Cbrt(2*window*cubicCut/cubicGrowth)*float64(time.Second)), longestRecovery)
	if r.isLossy() {
		recovery = lossyRounds * r.round()
	}
	// Reno's growth for this cut is halved, since a paced flow meets fewer of a queue's overflows than one that sends in bursts.
	renoPackets := 3 * (1 - cutShare) / (1 + cutShare) / 2
	return ceiling{top: top, since: now, recovery: max(recovery, minRound), slope: renoPackets * mtu / (round * round)}
}

// ceiling limits the rate after congestion has caused loss. It returns to the old rate slowly, and only
// then looks for more, so that TCP flows beside it have the time to regain their share. The zero value is no limit.
type ceiling struct {
	// top is the rate that met the loss. The ceiling is back there when recovery has passed since that time.
	top             float64
	since, recovery time.Duration
	// slope, in bytes a second each second, is the growth of Reno, which is the faster one on a short path.
	slope float64
}

func (c *ceiling) at(now time.Duration) float64 {
	if c.top == 0 {
		return math.Inf(1)
	}
	elapsed := now - c.since
	cubic := c.top * (1 + (1-cutShare)*math.Pow(float64(elapsed-c.recovery)/float64(c.recovery), 3))
	return max(cubic, cutShare*c.top+c.slope*elapsed.Seconds())
}
