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
	// Lost packets that were at most runGap apart belong to one run, as if they had one cause.
	runGap = 16
	// The path's own loss is an average over about ownRounds. It is unknown before leastPackets have been seen.
	ownRounds, leastPackets = 32, 100
)

// losses counts packets whose fate is known.
type losses struct {
	packets, lost, runs float64
	// overflows are the runs that were lost while the queue was about as long as it gets.
	overflows float64
}

// lossMeter tells the loss that a sender causes from the loss that the path has at any rate.
type lossMeter struct {
	own losses
	// recent is what has not been judged yet. It leaves out packets that left before since.
	recent losses
	since  time.Duration
	// lastLost is the place of the packet that was declared lost last.
	lastLost float64
}

// count takes a packet's fate, and its place among all that the group has sent. It calls metFullQueue for the first of each run.
func (m *lossMeter) count(sent time.Duration, place float64, lost bool, metFullQueue func() bool) {
	if sent < m.since {
		return
	}
	m.recent.packets++
	if !lost {
		return
	}
	m.recent.lost++
	if math.Abs(place-m.lastLost) > runGap {
		m.recent.runs++
		if metFullQueue() {
			m.recent.overflows++
		}
	}
	m.lastLost = place
}

// restart forgets what has not been judged, and ignores the packets that leave before that time.
func (m *lossMeter) restart(since time.Duration) { m.recent, m.since = losses{}, since }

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
	return m.recent.lost > (share+heavyExcess)*m.recent.packets && m.isBeyondChance(m.recent.lost/run-1, share/run)
}

// hasOverflowed reports whether a full queue has of late met more losses than chance would explain.
func (m *lossMeter) hasOverflowed() bool {
	return m.isBeyondChance(m.recent.overflows, m.ownRuns(1))
}

// isBeyondChance compares a recent count with a share of all packets, which is itself only an estimate.
func (m *lossMeter) isBeyondChance(count, share float64) bool {
	known := max(m.own.packets, leastPackets)
	expected := (share + 1/known) * m.recent.packets
	return count > expected+deviations*math.Sqrt(expected*(1+m.recent.packets/known))
}

// accept counts the recent loss as the path's own, unless a full queue may have caused most of it.
func (m *lossMeter) accept() {
	if m.recent.overflows <= m.recent.runs/2 {
		kept := 1 - 1.0/ownRounds
		m.own = losses{kept*m.own.packets + m.recent.packets, kept*m.own.lost + m.recent.lost, kept*m.own.runs + m.recent.runs, 0}
	}
	m.recent = losses{}
}

// relearn is accept for a path that has changed.
func (m *lossMeter) relearn() { m.own, m.recent = m.recent, losses{} }

// isUnbearable reports whether the recent loss is more than any path may have by itself.
func (m *lossMeter) isUnbearable() bool { return m.recent.lost > maxOwnLoss*m.recent.packets }

// ownRuns is how many runs the path loses by itself among so many packets.
func (m *lossMeter) ownRuns(packets float64) float64 {
	return packets * m.own.runs / max(m.own.packets, 1)
}
