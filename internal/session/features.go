package session

import (
	"haul/internal/job"
	"haul/internal/wire"
)

// PeerHas reports whether the other end listed a feature at the login. A client
// knows that once Receive has returned a message.
//
// The peer may be a relay. What the sender of a job can do is in its Begin.
func (s *Session) PeerHas(feature wire.Feature) bool { return s.peerFeatures.Has(feature) }

// checkRequirements fails if the server would ignore a part of a request. Only a request that
// has requirements waits for the answer to the login, which costs it a round trip.
func (s *Session) checkRequirements(request *wire.Request) error {
	for _, required := range request.Requirements() {
		if err := s.awaitWelcome(); err != nil {
			return err
		}
		if !s.PeerHas(required.Feature) {
			return &PeerError{job.AsError(required.Unmet())}
		}
	}
	return nil
}

// awaitWelcome reads from the control connection, so it must not run beside Receive.
func (s *Session) awaitWelcome() error {
	for !s.Welcomed() {
		m, err := s.receiveOne()
		if err != nil {
			return err
		}
		if m != nil {
			return job.Violation("it spoke before it had answered the login")
		}
	}
	return nil
}
