package engine

import (
	"context"
	"time"

	"haul/internal/session"
	"haul/internal/wire"
)

// useLanes runs the send stage on each lane, present or to come, until the job ends.
func (s *sender) useLanes(ctx context.Context, workers int) {
	stage := session.Stage{Ring: s.ring, Sending: true, Workers: workers}
	s.job.Session.UseLanes(ctx, stage, func(lane session.Lane) {
		_ = s.sends.Send(ctx, lane, lane.ID) // However a lane ends, the others carry on.
		s.flights.LaneLost(lane.ID)
	})
}

// dropLanes closes lanes, and has their unacknowledged blocks sent again. The client replaces them.
func (s *sender) dropLanes(ids []uint32) {
	for _, id := range ids {
		s.job.Session.CloseLane(id)
	}
	for _, id := range ids {
		s.flights.LaneLost(id)
	}
}

// nearbyPatience is how long a block may take on a short path before it is overdue.
// There a busy processor is a likelier cause of delay than a bad lane.
const nearbyPatience = 500 * time.Millisecond

// watchLanes deals with lanes that have stalled, are retiring or are slow, until the job ends.
func (s *sender) watchLanes(ctx context.Context) error {
	peer := s.job.Session
	ticker := peer.NewTicker(max(peer.RTT()/8, 10*time.Millisecond))
	for ticker.Wait(ctx) {
		if err := s.dropStalled(); err != nil {
			return err
		}
		s.closeRetired()
		s.repeatOverdue()
	}
	return nil
}

// repeatOverdue repeats overdue blocks, but only when neither end has anything else to do.
func (s *sender) repeatOverdue() {
	peer := s.job.Session
	if s.isReading() || !s.cutter.isEmpty() || peer.PeerState().Occupied() {
		return
	}
	patience := peer.RTT() * 5 / 4
	if peer.RTT() < nearby {
		patience = nearbyPatience
	}
	// These join the last blocks in the ring, so that the faster lanes do not fall idle first.
	if replaced := peer.Replaced(); len(replaced) > 0 {
		s.flights.RepeatStranded(replaced, patience)
	}
	if s.ring.Level().Queued == 0 && s.cutter.isEmpty() {
		s.flights.RepeatOverdue(peer.Lanes(), patience)
	}
}

// dropStalled drops the lanes that have had a block for long, and have delivered nothing meanwhile.
func (s *sender) dropStalled() error {
	peer := s.job.Session
	silent := peer.Silent()
	if len(silent) == 0 {
		return nil
	}
	var stalled []uint32
	for lane, sent := range s.flights.Oldest() {
		if silent[lane] && time.Since(sent) > peer.LaneSilence()+peer.Silence()+time.Second {
			stalled = append(stalled, lane)
		}
	}
	if len(stalled) == 0 {
		return nil
	}
	s.dropLanes(stalled)
	return peer.SendUrgent(&wire.Message{Stalled: stalled})
}

// closeRetired closes the lanes that the session no longer wants, once they have no block in flight.
func (s *sender) closeRetired() {
	retiring := s.job.Session.Retiring()
	if len(retiring) == 0 {
		return
	}
	inFlight := s.flights.Oldest()
	for id := range retiring {
		if _, busy := inFlight[id]; !busy {
			s.job.Session.CloseLane(id)
		}
	}
}
