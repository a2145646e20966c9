package session

import (
	"net"
	"testing"

	"haul/internal/transport"
	"haul/negotiate"
)

func TestRetiredLanesThatStayOpenTakeOverFromThoseThatFail(t *testing.T) {
	control, _ := net.Pipe()
	s := New(control, 0)
	s.KeepRetiredOpen()
	var lanes []Lane
	for id := range uint32(4) {
		near, _ := transport.Pipe()
		s.Attach(negotiate.TCP, mainPath, id, near)
		lanes = append(lanes, <-s.lanes.fresh)
	}
	for round := range 2 {
		s.lanes.resize(mainTCP, 2)
		counted, _ := s.lanes.count(mainTCP)
		working := 0
		for _, lane := range lanes {
			if s.HasTurn(lane) {
				working++
				s.CloseLane(lane.ID)
			}
		}
		if counted != 2 || working != 2 {
			t.Fatalf("round %d: %d lanes are counted and %d work, want 2", round, counted, working)
		}
	}
}
