package datagram

import (
	"math"
	"time"
)

const (
	// The first round trip carries firstPackets, about as many as a session's TCP lanes begin with. No later one carries fewer than fewestPackets.
	firstPackets, fewestPackets = 160, 8
	// In startup, the rate is startupGain times what gets through.
	startupGain = 2.9
	// Startup ends at a queue of startupQueue, even where a longer one is the aim.
	startupQueue = 4 * time.Millisecond

	// At 1 Gb/s the senders keep a queue of gigabitQueue, which covers their own short pauses.
	gigabitQueue = 2 * time.Millisecond
	// A queue that is too long or too short is corrected within settlingRounds. Fewer would make the rate swing.
	settlingRounds = 2
	// While there is no queue, the rate rises by a further firstProbe, and that doubles each round.
	// From the second round on, the rise is steeper where the path's own loss leaves no TCP flow that it could harm.
	firstProbe, firstLossyProbe = 0.01, 0.3
	// However long others make the queue, only loss takes the rate below keptShare of the highest that the path has delivered.
	keptShare = 1.0 / 3
	// Senders that use less than busyShare of their rate lack data or a processor, and so learn little of the path.
	busyShare = 0.8

	// The longest queue that has been seen is forgotten over about depthSteps.
	depthSteps = 2000

	// Every restEvery the senders let the queue run empty. That shows the path's own round trip, also to jobs that have joined later.
	restEvery = 3 * time.Second
)

type phase int

const (
	// startup multiplies the rate until the path is full.
	startup phase = iota
	// overshoot lasts until all that startup has sent is accounted for. The path is full meanwhile, which shows its rate.
	overshoot
	steady
)

// rateControl decides how fast a group sends. It follows what the path delivers and how long its queue is.
//
// It aims at a short queue: it sends a little more than gets through while the queue is shorter than that, and less
// while it is longer. A slower flow aims at a longer queue, so flows that share a path end up with equal rates.
// Loss counts only if it exceeds what the path loses at any rate. It then sets a ceiling, which behaves like TCP.
type rateControl struct {
	mtu int
	// rtt is the round trip that was given, which holds until one has been measured.
	rtt time.Duration
	// rate is in bytes a second.
	rate  float64
	phase phase

	// totals is as of totalsAt.
	totals    mark
	totalsAt  time.Duration
	delivered float64
	// peak is the highest rate that has been delivered for a round.
	peak float64

	// delay is nil until the first acknowledgement.
	delay *delayMeter
	// depth is the longest queue that has of late stood for a round.
	depth time.Duration
	// These are when a queue was last seen, when the rate last rose fast, and when the senders last let the queue run empty.
	lastQueue, lastProbe, lastRest time.Duration

	loss        lossMeter
	expectsLoss bool
	// judged is when the loss was last judged, and longestQueue is the longest since then.
	judged, longestQueue time.Duration
	ceiling              ceiling
	verdict              verdict
}

func newRateControl(mtu int, rtt time.Duration) *rateControl {
	return &rateControl{mtu: mtu, rtt: rtt, rate: firstPackets * float64(mtu) / max(rtt, minRound/stepsInRound).Seconds()}
}

func (r *rateControl) round() time.Duration {
	if r.delay == nil {
		return max(r.rtt, minRound/stepsInRound)
	}
	return r.delay.round()
}

// window is the most bytes to have in flight. It stops the senders when acknowledgements do, but not for a short delay.
func (r *rateControl) window() int { return int(1.5 * r.rate * r.round().Seconds()) }

// targetQueue falls with the square root of the rate.
func (r *rateControl) targetQueue() time.Duration {
	return time.Duration(float64(gigabitQueue) * math.Sqrt(1e9/8/r.rate))
}

// mark returns the present totals.
func (r *rateControl) mark(now time.Duration) mark {
	r.totals.allowed += r.rate * (now - r.totalsAt).Seconds()
	r.totalsAt = now
	return r.totals
}

// noteSent returns how long to wait after sending so many bytes.
func (r *rateControl) noteSent(bytes int, now time.Duration) time.Duration {
	r.totals.sent += float64(bytes)
	wait := time.Duration(float64(bytes) / r.rate * float64(time.Second))
	if r.phase == steady && now-r.lastRest > max(restEvery, 20*r.round()) {
		r.lastRest = now
		// A flow that has half the path empties the queue in twice its length.
		wait += min(5*r.delay.queue()/2, r.round())
	}
	return wait
}

// noteDelivered counts bytes that have been acknowledged.
func (r *rateControl) noteDelivered(bytes int) { r.delivered += float64(bytes) }

// noteFate counts a packet that has arrived or has been declared lost.
func (r *rateControl) noteFate(p *sentPacket) {
	r.loss.count(p.sent, p.totals.sent/float64(r.mtu), !p.arrived, func() bool {
		return r.delay != nil && r.delay.queueNear(p.sent) > max(r.depth*3/5, jitter)
	})
}

// noteRoundTrip takes the latest packet of an acknowledgement.
func (r *rateControl) noteRoundTrip(sent time.Duration, totals mark, now time.Duration) {
	s := sample{mark: totals, at: max(now, 1), rtt: max(now-sent, 1), delivered: r.delivered}
	if r.delay == nil {
		r.delay = newDelayMeter(s)
		return
	}
	stepEnded := r.delay.add(s)
	if !stepEnded {
		return
	}
	r.mark(now) // The totals take in the old rate before it changes.
	through := r.delay.over(r.round())
	r.peak = max(r.peak, min(through.delivered, through.sent))
	r.longestQueue, r.depth = max(r.longestQueue, r.delay.queue()), max(r.depth-r.depth/depthSteps, r.delay.standingQueue())
	switch r.phase {
	case startup:
		r.startUp(now)
	case overshoot:
		r.measureOvershoot(now)
	case steady:
		r.followQueue(now)
		r.judgeLoss(now)
	}
	r.rate = max(min(r.rate, r.ceiling.at(now)), fewestPackets*float64(r.mtu)/r.round().Seconds())
}

// carried is the rate at which the path has of late taken packets, if those that it loses by itself are counted too.
func (r *rateControl) carried(span time.Duration) float64 {
	return r.delay.over(span).delivered / (1 - r.loss.ownShare())
}

func (r *rateControl) startUp(now time.Duration) {
	queue := r.delay.queue()
	if r.expectsLoss { // The session's own TCP lanes are still at work, and their bursts queue up although the path has room.
		queue = r.delay.standingQueue()
	}
	if queue > min(r.targetQueue(), startupQueue) || r.loss.isHeavy() {
		r.phase, r.judged, r.rate = overshoot, now, min(r.rate, r.carried(r.round()/2))
		return
	}
	if r.loss.recent.packets >= leastPackets {
		r.loss.accept()
	}
	r.rate = max(r.rate, startupGain*r.delay.over(r.round()/stepsInRound).sent)
}

func (r *rateControl) measureOvershoot(now time.Duration) {
	r.rate = max(r.rate, r.carried(r.round()/2))
	if last := r.delay.latest(); last.at-last.rtt < r.judged+r.round()/2 {
		return
	}
	if r.loss.isHeavy() && r.isQueue(r.longestQueue) && !r.isLongQueue(r.longestQueue) {
		// The router's queue is too short to warn of loss, so the rate may grow only as TCP's would.
		r.ceiling = r.ceilingAt(r.rate, now)
		r.ceiling.since -= r.ceiling.recovery
	}
	r.phase, r.judged, r.lastQueue, r.lastProbe, r.lastRest = steady, now, now, now, now
	r.loss.restart(now + r.round()) // The queue may still be full, and is about to shrink.
}

// followQueue sets the rate by the last round's rate and by the queue.
func (r *rateControl) followQueue(now time.Duration) {
	queue, target, round := r.delay.queue(), r.targetQueue(), r.round()
	through := r.delay.over(round)
	isIdle := through.sent < busyShare*through.allowed
	if queue > target/4 || isIdle || r.rate >= r.ceiling.at(now-round) {
		r.lastQueue = now
	}
	if isIdle && queue <= target {
		return
	}
	// What was allowed counts, and not what was sent, or each pause of the senders would lower their rate for good.
	through.allowed = min(through.allowed, through.sent/busyShare)
	correction := float64(target-queue) / float64(settlingRounds*round)
	calmRounds := float64(now-r.lastQueue) / float64(round)
	probe := firstProbe * (math.Exp2(calmRounds) - 1)
	if r.isLossy() {
		probe = max(probe, firstLossyProbe*(math.Exp2(calmRounds-1)-1))
	}
	if probe > firstProbe {
		r.lastProbe = now
	}
	r.rate = max(through.allowed*min(max(1+correction+probe, 0.5), 2), min(r.rate, keptShare*r.peak))
}

// isQueue reports whether a delay of that length is more than noise.
func (r *rateControl) isQueue(length time.Duration) bool { return length > r.targetQueue()/8 }

// isLongQueue reports whether a queue of that length lowers the rate markedly.
func (r *rateControl) isLongQueue(length time.Duration) bool { return length > 3*r.targetQueue()/2 }
