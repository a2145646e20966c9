package datagram

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A round is the round trip, but at least minRound, since a busy processor delays packets by several milliseconds.
	minRound = 20 * time.Millisecond
	// A round has so many steps. Each ends with a decision about the rate.
	stepsInRound = 4
	// The path's own round trip is the shortest of the last one or two baseSpans, so that a longer route is learnt.
	baseSpan = 15 * time.Second
	// keptSteps is enough for a round whose length has just doubled.
	keptSteps = 2*stepsInRound + 1
	// A delay of up to jitter is no queue. A full batch takes that much longer than a short one, and timers are late.
	jitter = 750 * time.Microsecond
	// keptSamples is enough to cover the time in which a loss is noticed, up to a few Gb/s.
	keptSamples = 256
)

// mark is a group's running totals, in bytes, when a packet left.
type mark struct {
	// allowed is what the rate has let the senders send, whether or not they did.
	allowed, sent float64
}

// sample is what one acknowledgement has shown.
type sample struct {
	mark
	at, rtt time.Duration
	// delivered is the bytes that had been acknowledged by then.
	delivered float64
}

// throughput is the rates, in bytes a second, between two samples. They are
// by the clock of the acknowledgements, so a queue that grows meanwhile lowers all three.
type throughput struct{ allowed, sent, delivered float64 }

// delayMeter measures the queue on a path. Of each step it keeps the sample with the
// shortest round trip, because busy hosts and bursts delay some packets, but a queue delays all.
type delayMeter struct {
	// bases are the shortest round trips of the present baseSpan, which began at baseSince, and of the one before.
	bases     [2]time.Duration
	baseSince time.Duration
	// steps has the best sample of each of the last steps, the latest at the end. It is never empty.
	steps []sample
	// best is that of the present step, which began at stepSince. Its time is 0 if there is none yet.
	best      sample
	stepSince time.Duration
	// recent is a ring of the last samples, of which there have been count in all.
	recent [keptSamples]struct{ sent, rtt time.Duration }
	count  int
}

// newDelayMeter takes the first sample.
func newDelayMeter(first sample) *delayMeter {
	return &delayMeter{bases: [2]time.Duration{first.rtt, first.rtt}, baseSince: first.at, steps: []sample{first}, stepSince: first.at}
}

// add reports whether the sample has ended a step.
func (m *delayMeter) add(s sample) bool {
	if s.at-m.baseSince > baseSpan {
		m.bases, m.baseSince = [2]time.Duration{s.rtt, m.bases[0]}, s.at
	}
	m.bases[0] = min(m.bases[0], s.rtt)
	m.recent[m.count%keptSamples].sent, m.recent[m.count%keptSamples].rtt = s.at-s.rtt, s.rtt
	m.count++
	isFirst := m.best.at == 0
	if isFirst {
		// The step begins with its first sample, so that it outlasts the late ones which follow a pause of either host.
		m.stepSince = s.at
	}
	if isFirst || s.rtt <= m.best.rtt {
		m.best = s
	}
	if s.at-m.stepSince < max(m.base(), minRound)/stepsInRound {
		return false
	}
	m.steps = append(slices.Delete(m.steps, 0, max(len(m.steps)+1-keptSteps, 0)), m.best)
	m.best = sample{}
	return true
}

func (m *delayMeter) base() time.Duration  { return min(m.bases[0], m.bases[1]) }
func (m *delayMeter) latest() sample       { return m.steps[len(m.steps)-1] }
func (m *delayMeter) queue() time.Duration { return m.queueAt(m.latest().rtt) }
func (m *delayMeter) round() time.Duration { return max(m.latest().rtt, minRound) }

func (m *delayMeter) queueAt(rtt time.Duration) time.Duration { return max(rtt-m.base()-jitter, 0) }

// standingQueue is the shortest queue of the last round.
func (m *delayMeter) standingQueue() time.Duration {
	steps := m.steps[max(len(m.steps)-stepsInRound, 0):]
	return m.queueAt(slices.MinFunc(steps, func(a, b sample) int { return cmp.Compare(a.rtt, b.rtt) }).rtt)
}

// queueNear returns the queue that the packet which left closest to that time has met.
func (m *delayMeter) queueNear(sent time.Duration) time.Duration {
	nearest, rtt := never, m.latest().rtt
	for _, s := range m.recent[:min(m.count, keptSamples)] {
		if distance := (s.sent - sent).Abs(); distance < nearest {
			nearest, rtt = distance, s.rtt
		}
	}
	return m.queueAt(rtt)
}

// over returns the throughput of the last steps that cover a span of time. A step must have ended.
func (m *delayMeter) over(span time.Duration) throughput {
	to, from := m.latest(), m.steps[0]
	for _, s := range m.steps[:len(m.steps)-1] {
		if to.at-s.at >= span {
			from = s
		}
	}
	seconds := max(to.at-from.at, minRound/stepsInRound).Seconds()
	return throughput{(to.allowed - from.allowed) / seconds, (to.sent - from.sent) / seconds, (to.delivered - from.delivered) / seconds}
}
