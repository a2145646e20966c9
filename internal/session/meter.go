package session

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/wire"
	"haul/negotiate"
)

const (
	sampleEvery    = 10 * time.Millisecond
	heartbeatEvery = 100 * time.Millisecond
	// slowHeartbeatEvery must be well below the shortest time for which a peer waits.
	slowHeartbeatEvery = 2 * time.Second
)

// meter adds up the time for which this end's stages wait, by its cause, and keeps the same totals from the peer's
// heartbeats. The lane tuner and a summary's limited_by are computed from both.
type meter struct {
	probe atomic.Pointer[func() wire.State]

	mu       sync.Mutex
	started  time.Time
	startCPU time.Duration
	own      wire.Heartbeat
	peer     wire.Heartbeat
	// lastHeartbeat is when the peer's latest heartbeat came. leastRTT is the quickest round trip that heartbeats have shown.
	lastHeartbeat, leastRTT time.Duration
	// starved is how long both ends have waited for the lanes since those last delivered anything.
	starved time.Duration
	// stallChecked is when stalled last ran, and received is how much both ends had received by then.
	stallChecked time.Duration
	received     int64
	// counted is when the lanes' counts were last sent, and countedBytes is what had been received by then.
	// peakRate is the highest rate between two such times.
	counted      time.Duration
	countedBytes int64
	peakRate     float64
}

func (m *meter) init() { m.started, m.startCPU = time.Now(), cpuPerCore() }

func cpuPerCore() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // This fails only for wrong arguments.
	return time.Duration(usage.Utime.Nano()+usage.Stime.Nano()) / time.Duration(runtime.GOMAXPROCS(0))
}

// Watch sets the function that says what this end is waiting for. It is called often, from several goroutines.
func (s *Session) Watch(probe func() wire.State) { s.meter.probe.Store(&probe) }

// recordPeer keeps the totals of a heartbeat, and measures the round trip by its echo.
func (m *meter) recordPeer(p *wire.Heartbeat) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peer, m.lastHeartbeat = *p, time.Since(m.started)
	if rtt := m.lastHeartbeat - p.Echo; p.Echo > 0 && rtt > 0 && (m.leastRTT == 0 || rtt < m.leastRTT) {
		m.leastRTT = rtt
	}
}

// addSending counts a span of time in which the pacer capped this end's lanes, or in which loss shrank their windows.
func (m *meter) addSending(span time.Duration, capped, yielded bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if capped {
		m.own.Capped += span
	}
	if yielded {
		m.own.Yielded += span
	}
}

// addHindered counts a span of time in which random loss held TCP back, and reports whether it is the first.
func (m *meter) addHindered(span time.Duration) (first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own.Hindered += span
	return m.own.Hindered == span
}

// PeerState is what the peer last said that it was waiting for.
func (s *Session) PeerState() wire.State {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	return s.meter.peer.State
}

// sample charges the time since the last sample to the present state.
func (m *meter) sample() {
	var state wire.State
	// The probe runs without the meter's lock. It takes the job's lock, and the job calls the meter while it holds that.
	if probe := m.probe.Load(); probe != nil {
		state = (*probe)()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own.State = state
	span := time.Since(m.started) - m.own.Elapsed
	m.own.Elapsed += span
	switch m.own.State {
	case wire.StateStorage:
		m.own.Storage += span
	case wire.StateThrottled:
		m.own.Throttled += span
	}
}

// Totals returns this end's present totals, and those of the peer's latest heartbeat.
func (s *Session) Totals() (own, peer wire.Heartbeat) {
	received, transports := s.lanes.received()
	m := &s.meter
	m.sample()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own.CPU, m.own.Cores, m.own.Received = cpuPerCore()-m.startCPU, runtime.GOMAXPROCS(0), received
	m.own.Transports = transports
	if m.lastHeartbeat > 0 {
		m.own.Echo = m.peer.Elapsed + m.own.Elapsed - m.lastHeartbeat
	}
	return m.own, m.peer
}

// EndToEndRTT is RTT, or more if heartbeats show that a tunnel or proxy hides a part of the path.
func (s *Session) EndToEndRTT() time.Duration {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	return max(s.rtt, min(s.meter.leastRTT, negotiate.MaxRTT))
}

// SendHeartbeat sends a heartbeat now.
func (s *Session) SendHeartbeat() error {
	own, _ := s.Totals()
	own.HasLanes = s.meter.countsDue(&own)
	if own.HasLanes {
		own.Lanes = s.lanes.counts()
	}
	return s.SendUrgent(&wire.Message{Heartbeat: &own})
}

func (m *meter) countsDue(own *wire.Heartbeat) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	span := own.Elapsed - m.counted
	if span < laneCountsEvery {
		return false
	}
	m.peakRate = max(m.peakRate, float64(own.Received-m.countedBytes)/span.Seconds())
	m.counted, m.countedBytes = own.Elapsed, own.Received
	return true
}

// SlowHeartbeats makes this end's heartbeats rare from now on. It is for a session that only waits.
func (s *Session) SlowHeartbeats() { s.onlyWaits.Store(true) }

// sendHeartbeats samples this end's state and sends the totals, until ctx ends or the lanes stall.
func (s *Session) sendHeartbeats(ctx context.Context) error {
	ticker := s.NewTicker(sampleEvery)
	var last time.Time
	for ticker.Wait(ctx) {
		// The first heartbeats come sooner, so that even a short job has some.
		if time.Since(last) < min(heartbeatEvery, time.Since(s.meter.started)/4) {
			s.meter.sample()
			continue
		}
		last = time.Now()
		if s.onlyWaits.Load() {
			ticker.usual = slowHeartbeatEvery
		}
		if err := s.SendHeartbeat(); err != nil {
			return err
		}
		if !s.inProcess && s.meter.stalled() {
			stall := &job.Error{
				Code:   job.ErrConnection,
				Cause:  fmt.Sprintf("the connection was lost: no data got through for %v", silenceLimit),
				Remedy: "check that the path allows several connections to the server's port",
			}
			s.role.explainStall(stall)
			stall.Remedy += ", and run the same command again to carry on"
			return stall
		}
	}
	return nil
}

// stalled reports whether both ends have long waited for lanes that move nothing. A moment
// in which an end does something else, such as reading a lost block again, only pauses the count.
func (m *meter) stalled() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	received := m.own.Received + m.peer.Received
	switch {
	case received != m.received:
		m.received, m.starved = received, 0
	case m.own.State == wire.StateNetwork && m.peer.State == wire.StateNetwork:
		m.starved += m.own.Elapsed - m.stallChecked
	}
	m.stallChecked = m.own.Elapsed
	return m.starved > silenceLimit
}

// tunerSample combines the totals of both ends, on the receiver's clock.
func tunerSample(own, peer wire.Heartbeat) negotiate.Sample {
	receiver := own
	if peer.Received > own.Received {
		receiver = peer
	}
	return negotiate.Sample{
		Elapsed:   receiver.Elapsed,
		Bytes:     receiver.Received,
		Capped:    own.Capped + peer.Capped,
		Yielded:   own.Yielded + peer.Yielded,
		Elsewhere: own.Storage + own.Throttled + peer.Storage + peer.Throttled,
	}
}

// LimitedBy names what the job waited for most. Sending says which end this is.
func (s *Session) LimitedBy(sending bool) job.Limit {
	sender, receiver := s.Totals()
	if !sending {
		sender, receiver = receiver, sender
	}
	share := func(part time.Duration, of wire.Heartbeat) float64 {
		return float64(part) / float64(max(of.Elapsed, 1))
	}
	waits := shares{
		source:      share(sender.Storage, sender),
		destination: share(receiver.Storage, receiver),
		throttled:   max(share(sender.Throttled, sender), share(receiver.Throttled, receiver)),
		cpu:         max(share(sender.CPU, sender), share(receiver.CPU, receiver)),
		networked:   s.dialed,
	}
	if s.sameHost {
		waits.cpu = share(sender.CPU, sender) + share(receiver.CPU, receiver)
	}
	return waits.limit()
}

// shares has the fractions of a job's time that went to each cause of waiting, and the load on the processors of its busier end.
type shares struct {
	source, destination, throttled, cpu float64
	networked                           bool
}

func (w shares) limit() job.Limit {
	link := 1 - w.source - w.destination - w.throttled
	switch longest := max(w.source, w.destination, w.throttled, link); {
	case longest == w.throttled:
		return job.LimitBandwidth
	case w.cpu >= negotiate.CPUBound:
		return job.LimitCPU
	case longest == w.destination:
		return job.LimitDestination
	case longest == w.source:
		return job.LimitSource
	case w.networked:
		return job.LimitNetwork
	default:
		return job.LimitCPU
	}
}
