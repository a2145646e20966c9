// Package negotiate turns measurements of a link into decisions about it. It does no I/O.
package negotiate

import "time"

// MaxLanes is the most lanes that a session has.
const MaxLanes = 128

const (
	// A distribution's default buffers hold about 3 MiB a connection, so one lane for each rttPerLane of round trip
	// carries 4 Gb/s, up to about 150 ms. Each lane has its own initial window, so slow start also ends sooner.
	rttPerLane      = 6 * time.Millisecond
	minInitialLanes = 2
	// With more lanes than this, each would be paced so slowly that the kernel would send its packets one by one.
	maxInitialLanes = 24

	// minGain is the factor by which goodput must rise to count as more than noise.
	minGain = 1.10
	// Added lanes that gain less than keepGain are closed again. After retryPeriods they are tried anew.
	keepGain     = 1.02
	retryPeriods = 120
	// If goodput has changed by driftFactor since the tuner settled, the link has changed and tuning starts again.
	driftFactor = 1.5
	// More lanes cannot help a job that spends less than the share networkBound of its time waiting for the network.
	networkBound = 0.75

	// Lanes that each have fewer than narrowShare bytes in flight only compete with each other, unless loss is the cause.
	// The tuner then tries as many as gives each roomyShare, and stays with them if they carry keptShare of the goodput.
	narrowShare, roomyShare = 48 << 10, 192 << 10
	keptShare               = 0.85

	// On QUIC, and on TCP without BBR, loss shrinks the lanes' windows. They count as shrunk for shrunkPeriods after a loss,
	// provided that the path has carried narrowShare for each lane. Doubling such lanes halves what each has in flight,
	// so during that time a lane counts as narrow only below yieldedShare.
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

// Tuner decides how many lanes a job has. It doubles them for as long as the job waits for the network and each doubling
// adds goodput. On a slow path it tries a cut to fewer lanes. Each such change is a trial, which later periods judge.
//
// A trial cannot be judged while loss is shrinking the windows. In that state the tuner doubles the lanes whenever
// goodput falls below its best, and keeps those on trial. A long job on a fast path with loss may so reach MaxLanes.
type Tuner struct {
	rtt, period time.Duration
	lanes       int
	last        Sample

	// previous is the last period's goodput, or 0 if that period cannot be compared with.
	previous float64
	// best is the highest goodput since the number of lanes last changed.
	best float64
	// settled is the goodput at which more lanes did not help, or 0.
	settled float64

	// goodputBefore and lanesBefore are from before the doubling that is on trial. goodputBefore is 0 if none is.
	goodputBefore float64
	lanesBefore   int
	// tried is the time of the latest trial.
	tried time.Duration

	// lanesBeforeCut and goodputBeforeCut are from before the cut that is on trial. lanesBeforeCut is 0 if none is.
	lanesBeforeCut   int
	goodputBeforeCut float64
	// cutFailed says that fewer lanes did worse, so that no cut is tried again.
	cutFailed bool

	// shrunkUntil is the time until which the windows count as shrunk by loss.
	shrunkUntil time.Duration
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
		t.shrunkUntil = s.Elapsed + shrunkPeriods*t.period
	}
	t.last, t.previous, t.best = s, goodput, max(t.best, goodput)
	inFlight := goodput * t.rtt.Seconds()
	fewer := max(int(inFlight/roomyShare)+1, minInitialLanes)
	narrow, shrunk := float64(narrowShare), false
	if s.Elapsed < t.shrunkUntil {
		narrow, shrunk = yieldedShare, t.best*t.rtt.Seconds()/float64(t.lanes) >= narrowShare
	}

	switch {
	case onNetwork < networkBound || goodput == 0:
		t.previous, t.best = 0, 0
	case t.lanesBeforeCut > 0 && s.Lanes > t.lanes: // The lanes that were cut have yet to finish their blocks.
		t.previous = 0
	case t.lanesBeforeCut > 0 && goodput >= t.goodputBeforeCut*keptShare:
		t.lanesBeforeCut, t.goodputBefore, t.settled, t.tried = 0, 0, goodput, s.Elapsed
	case t.lanesBeforeCut > 0 && goodput <= previous*minGain:
		t.change(t.lanesBeforeCut)
		t.lanesBeforeCut, t.cutFailed = 0, true
	case t.lanesBeforeCut > 0:
	case !t.cutFailed && goodput <= previous*minGain && inFlight/float64(t.lanes) < narrow && fewer <= t.lanes/2:
		t.lanesBeforeCut, t.goodputBeforeCut = t.lanes, goodput
		t.change(fewer)
	case full:
		t.goodputBefore, t.settled = 0, goodput
	case goodput > previous*minGain:
		// Slow start is still at work, or there is nothing to compare with.
	case shrunk && s.Lanes >= t.lanes && goodput*minGain < t.best*onNetwork:
		// The path has carried more, so the windows are the limit. A trial would be judged while they still shrink.
		t.goodputBefore, t.settled, t.tried = 0, goodput, s.Elapsed
		t.change(2 * t.lanes)
	case t.settled > 0 && goodput < t.settled*driftFactor && goodput > t.settled/driftFactor && s.Elapsed < t.tried+retryPeriods*t.period:
	case t.goodputBefore > 0 && goodput < t.goodputBefore*minGain:
		// Shrunk windows would be slow to take over the share of lanes that are closed, so those stay.
		if goodput < t.goodputBefore*keepGain && !shrunk {
			t.change(t.lanesBefore)
		}
		t.goodputBefore, t.settled = 0, goodput
	default:
		t.lanesBefore, t.tried = t.lanes, s.Elapsed
		t.goodputBefore, t.settled = max(goodput, previous), 0
		t.change(2 * t.lanes)
	}
	return t.lanes
}

func (t *Tuner) change(lanes int) { t.lanes, t.previous, t.best = min(lanes, MaxLanes), 0, 0 }
