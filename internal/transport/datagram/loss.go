package datagram

import (
	"math"
	"time"
)

const (
	// A path may lose up to maxOwnLoss of all packets without lowering the rate. More is never taken for chance.
	maxOwnLoss = 0.15
	// Loss that exceeds the path's own by heavyExcess is congestion even if no queue shows, as behind a policer.
	heavyExcess = 0.03
	// A count is beyond chance if it exceeds what was expected by so many standard deviations.
	deviations = 4
	// The path's own loss is an average over about ownRounds. It is unknown before leastPackets have been seen.
	ownRounds, leastPackets = 32, 100
)

// losses counts packets whose fate is known. A run is packets that were lost in a row, as from one cause.
type losses struct{ packets, lost, runs float64 }

// lossMeter tells the loss that a sender causes from the loss that the path has at any rate.
type lossMeter struct {
	own losses
	// recent is what has not been judged yet. It leaves out packets that left before since.
	recent losses
	since  time.Duration
}

func (m *lossMeter) count(sent time.Duration, lost, beginsRun bool) {
	if sent < m.since {
		return
	}
	m.recent.packets++
	if lost {
		m.recent.lost++
	}
	if beginsRun {
		m.recent.runs++
	}
}

// restart forgets what has not been judged, and all packets that are in flight.
func (m *lossMeter) restart(now time.Duration) { m.recent, m.since = losses{}, now }

// ownShare is the share of packets that the path loses by itself.
func (m *lossMeter) ownShare() float64 { return min(m.own.lost/max(m.own.packets, 1), maxOwnLoss) }

// isHeavy reports whether far more has been lost of late than the path would lose by itself.
func (m *lossMeter) isHeavy() bool {
	share := m.ownShare()
	if m.own.packets < leastPackets {
		share = maxOwnLoss
	}
	// Packets that are lost in one run are one event, and vary by chance as such.
	run := max(m.own.lost+m.recent.lost, 1) / max(m.own.runs+m.recent.runs, 1)
	return m.recent.lost > (share+heavyExcess)*m.recent.packets && m.isBeyondChance(m.recent.lost/run, share/run)
}

// isFrequent reports whether losses have of late come more often than they do by themselves.
func (m *lossMeter) isFrequent() bool {
	return m.isBeyondChance(m.recent.runs, m.own.runs/max(m.own.packets, 1))
}

// isBeyondChance compares a recent count with a share of all packets, which is itself only an estimate.
func (m *lossMeter) isBeyondChance(count, share float64) bool {
	known := max(m.own.packets, leastPackets)
	expected := (share + 1/known) * m.recent.packets
	return count > expected+deviations*math.Sqrt(expected*(1+m.recent.packets/known))+1
}

// accept counts the recent loss as the path's own, unless a queue may have caused it.
func (m *lossMeter) accept(hadQueue bool) {
	if !hadQueue || m.recent.lost == 0 {
		kept := 1 - 1.0/ownRounds
		m.own = losses{kept*m.own.packets + m.recent.packets, kept*m.own.lost + m.recent.lost, kept*m.own.runs + m.recent.runs}
	}
	m.recent = losses{}
}

// relearn is accept for a path that has changed.
func (m *lossMeter) relearn() { m.own, m.recent = m.recent, losses{} }

// isUnbearable reports whether the recent loss is more than any path may have by itself.
func (m *lossMeter) isUnbearable() bool { return m.recent.lost > maxOwnLoss*m.recent.packets }

const (
	// Congestion cuts the rate to cutShare.
	cutShare = 0.85
	// These are CUBIC's cut and its constant of growth (RFC 9438).
	cubicCut, cubicGrowth = 0.3, 0.4
	// longestRecovery applies to paths that hold more than about 1,300 packets.
	longestRecovery = 10 * time.Second
)

// ceiling limits the rate after congestion has caused loss. It returns to the old rate as slowly as CUBIC does,
// and only then looks for more, so that TCP flows beside it have the time to regain their share. The zero value is no limit.
type ceiling struct {
	// top is the rate that met the loss. The ceiling is back there when recovery has passed since that time.
	top             float64
	since, recovery time.Duration
	// slope, in bytes a second each second, is the growth of Reno, which is the faster one on a short path.
	slope float64
}

func newCeiling(top float64, mtu int, rtt, now time.Duration) ceiling {
	window := top * rtt.Seconds() / float64(mtu)
	recovery := time.Duration(math.Cbrt(window*cubicCut/cubicGrowth) * float64(time.Second))
	packetsPerRoundTrip := 3 * (1 - cutShare) / (1 + cutShare)
	return ceiling{
		top: top, since: now, recovery: min(max(recovery, minRound), longestRecovery),
		slope: packetsPerRoundTrip * float64(mtu) / (rtt.Seconds() * rtt.Seconds()),
	}
}

func (c *ceiling) at(now time.Duration) float64 {
	if c.top == 0 {
		return math.Inf(1)
	}
	elapsed := now - c.since
	cubic := c.top * (1 + (1-cutShare)*math.Pow(float64(elapsed-c.recovery)/float64(c.recovery), 3))
	return max(cubic, cutShare*c.top+c.slope*elapsed.Seconds())
}
