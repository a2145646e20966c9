// Package negotiate turns measurements of a link into decisions about it. It does no I/O.
package negotiate

import "time"

// MaxLanes is the most lanes that a session has.
const MaxLanes = 128

const (
	// A distribution's default buffers hold about 3 MiB a connection. One lane
	// for each rttPerLane then carries 4 Gb/s, and as each lane
	// brings its own initial window, slow start ends that much sooner.
	rttPerLane      = 6 * time.Millisecond
	minInitialLanes = 2
	// More would each be paced so slowly that the kernel sends their packets one by one.
	maxInitialLanes = 24

	// helpful is the gain in goodput that counts as more than noise.
	helpful = 1.10
	// Lanes that have gained less than harmless go again, and are tried anew after restPeriods.
	harmless    = 1.02
	restPeriods = 120
	// changed is the drift in goodput after which the link counts as another.
	changed = 1.5
	// networkBound is the share of a period spent waiting for the network
	// below which more lanes cannot help.
	networkBound = 0.75

	// Lanes that each have less than narrowShare in flight only crowd their path, unless loss holds them
	// there. Fewer are then tried, with roomyShare each, and kept if they carry keptShare of the goodput.
	narrowShare, roomyShare = 48 << 10, 192 << 10
	keptShare               = 0.85

	// Windows count as shrunk for shrunkPeriods after they yield to loss, if the path has carried narrowShare for each lane.
	// Doubling such lanes halves their share, so meanwhile only less than yieldedShare is narrow.
	shrunkPeriods, yieldedShare = 8, narrowShare / 2
)

// InitialLanes is how many lanes to open at once for a round-trip time.
func InitialLanes(rtt time.Duration) int {
	return min(max(int(rtt/rttPerLane), minInitialLanes), maxInitialLanes)
}

// Sample is a job's running totals.
type Sample struct {
	Elapsed time.Duration
	// Bytes have arrived at the receiver.
	Bytes int64
	// Elsewhere is the time spent waiting for anything but the network.
	Elsewhere time.Duration
	// Capped is the time for which a Pacer held the lanes back from a full path.
	Capped time.Duration
	// Yielded is the time in which loss shrank the lanes' windows.
	Yielded time.Duration
	// Lanes are open now.
	Lanes int
}

// Tuner doubles a job's lanes for as long as that adds goodput, and sheds those that a slow path has no use for.
type Tuner struct {
	rtt, period time.Duration
	lanes       int
	last        Sample

	previous float64 // the last period's goodput, or 0 if it tells nothing
	before   float64 // goodput before the lanes on trial were added, or 0
	settled  float64 // goodput when more lanes did not help, or 0

	// lanesBefore is their number ahead of the last trial, and tried its time.
	lanesBefore int
	tried       time.Duration

	// crowd is the number of lanes before fewer went on trial, and crowded their goodput. Needed says that fewer did worse.
	crowd   int
	crowded float64
	needed  bool

	// best is the highest goodput since the lanes last changed, and regrown is when shrunk windows will no longer count.
	best    float64
	regrown time.Duration
}

// NewTuner returns a tuner that starts from InitialLanes.
func NewTuner(rtt time.Duration) *Tuner {
	return &Tuner{rtt: rtt, period: max(5*rtt, 250*time.Millisecond), lanes: InitialLanes(rtt)}
}

// Observe takes a sample, at any interval, and returns how many lanes to have.
func (t *Tuner) Observe(s Sample) int {
	span := s.Elapsed - t.last.Elapsed
	if span < t.period {
		return t.lanes
	}
	goodput := float64(s.Bytes-t.last.Bytes) / span.Seconds()
	onNetwork := 1 - float64(s.Elsewhere-t.last.Elsewhere)/float64(span)
	previous, full := t.previous, s.Capped > t.last.Capped
	if s.Yielded > t.last.Yielded {
		t.regrown = s.Elapsed + shrunkPeriods*t.period
	}
	t.last, t.previous, t.best = s, goodput, max(t.best, goodput)
	inFlight := goodput * t.rtt.Seconds()
	fewer := max(int(inFlight/roomyShare)+1, minInitialLanes)
	narrow, shrunk := float64(narrowShare), false
	if s.Elapsed < t.regrown {
		narrow, shrunk = yieldedShare, t.best*t.rtt.Seconds()/float64(t.lanes) >= narrowShare
	}

	switch {
	case onNetwork < networkBound || goodput == 0:
		t.previous, t.best = 0, 0
	case t.crowd > 0 && s.Lanes > t.lanes: // the others are yet to finish their blocks
		t.previous = 0
	case t.crowd > 0 && goodput >= t.crowded*keptShare:
		t.crowd, t.before, t.settled, t.tried = 0, 0, goodput, s.Elapsed
	case t.crowd > 0 && goodput <= previous*helpful:
		t.change(t.crowd)
		t.crowd, t.needed = 0, true
	case t.crowd > 0:
	case !t.needed && goodput <= previous*helpful && inFlight/float64(t.lanes) < narrow && fewer <= t.lanes/2:
		t.crowd, t.crowded = t.lanes, goodput
		t.change(fewer)
	case full:
		t.before, t.settled = 0, goodput
	case goodput > previous*helpful:
		// Slow start is still at work, or there is nothing to compare with.
	case shrunk && s.Lanes >= t.lanes && goodput*helpful < t.best*onNetwork:
		// The path has carried more, so the windows are the limit. A trial would be judged while they still shrink.
		t.before, t.settled, t.tried = 0, goodput, s.Elapsed
		t.change(2 * t.lanes)
	case t.settled > 0 && goodput < t.settled*changed && goodput > t.settled/changed && s.Elapsed < t.tried+restPeriods*t.period:
	case t.before > 0 && goodput < t.before*helpful:
		// Shrunk windows would be slow to take up the share of lanes that go.
		if goodput < t.before*harmless && !shrunk {
			t.change(t.lanesBefore)
		}
		t.before, t.settled = 0, goodput
	default:
		t.lanesBefore, t.tried = t.lanes, s.Elapsed
		t.before, t.settled = max(goodput, previous), 0
		t.change(2 * t.lanes)
	}
	return t.lanes
}

func (t *Tuner) change(lanes int) { t.lanes, t.previous, t.best = min(lanes, MaxLanes), 0, 0 }
