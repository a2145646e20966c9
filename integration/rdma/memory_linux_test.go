package rdma

import (
	"encoding/json"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/lab/guest"
	"haul/pipeline"
	"haul/server"
)

// awaitRegistered waits until no worker has more than so many slots registered. It returns how many they have ever registered.
func (s *site) awaitRegistered(slots int64) (ever int64) {
	s.tb.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Second) {
		var status server.Status
		check.Must(s.tb, json.Unmarshal([]byte(s.server.Run(s.tb, "haul status --json --token-file /tmp/token")), &status))
		var most, ever int64
		for _, w := range status.Workers {
			most, ever = max(most, w.RegisteredBytes/pipeline.BodySize), max(ever, w.RegistrationMisses)
		}
		if most <= slots {
			return ever
		}
		if time.Now().After(deadline) {
			s.tb.Fatalf("a worker keeps %d slots registered, want at most %d", most, slots)
		}
	}
}

func TestAServerBorrowsMemoryAndGivesItBack(t *testing.T) {
	// These are the slots that a job has without a loan, and those that an idle worker keeps.
	const own, warm = 252, 32
	s := newSite(t, guest.Link{RTT: 100 * time.Millisecond})
	s.serve(asRoot, "")
	s.fill(push, 24, 0) // The last blocks arrive in borrowed slots.
	s.copy(push, "--transport rdma").succeeds()
	if ever := s.awaitRegistered(own); ever <= own {
		t.Errorf("the job registered only %d slots, so none was borrowed", ever)
	}
	s.awaitRegistered(warm)
	// This job has new pages at the old addresses, so a registration that was kept would lose its blocks.
	s.copy(push, "--transport rdma").succeeds()
	s.neverUnready()
}
