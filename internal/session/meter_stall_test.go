package session

import (
	"testing"
	"time"

	"haul/internal/wire"
)

func TestOnlyDataRestartsTheWaitForStalledLanes(t *testing.T) {
	m := meter{peer: wire.Heartbeat{State: wire.StateNetwork}}
	for i, step := range []struct {
		span     time.Duration
		state    wire.State
		received int64
		stalled  bool
	}{
		{silenceLimit - time.Second, wire.StateNetwork, 0, false},
		{2 * time.Second, wire.StateNetwork, 1, false},
		{silenceLimit - time.Second, wire.StateNetwork, 1, false},
		{time.Hour, wire.StateStorage, 1, false},
		{2 * time.Second, wire.StateNetwork, 1, true},
	} {
		m.own = wire.Heartbeat{Elapsed: m.own.Elapsed + step.span, State: step.state, Received: step.received}
		if got := m.stalled(); got != step.stalled {
			t.Errorf("after step %d, stalled is %v", i, got)
		}
	}
}
