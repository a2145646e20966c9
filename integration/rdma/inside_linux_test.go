package rdma

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"haul/client"
	"haul/internal/lab/check"
	"haul/internal/lab/guest"
	"haul/internal/run"
	"haul/server"
)

// inside runs a test binary in a guest, where what is named must pass and not skip.
func (s *site) inside(command string, passes ...string) {
	s.tb.Helper()
	out := s.client.Run(s.tb, "cd /tmp; %s -test.v -test.timeout 3m", command)
	for _, name := range passes {
		if !strings.Contains(out, "--- PASS: "+name+" ") {
			s.tb.Errorf("%s did not pass:\n%s", name, out)
		}
	}
}

func TestConformance(t *testing.T) {
	const test = "TestBlocksArriveWhole/"
	newSite(t, guest.Link{}).inside("transport.test -test.run /rdma", test+"rdma/clear", test+"rdma/sealed", test+"rdma/wide", test+"rdma-ud/clear", test+"rdma-ud/sealed")
}

func TestZerocopy(t *testing.T) {
	newSite(t, guest.Link{}).inside("zerocopy.test", "TestTheCacheEvictsWhatIsIdle", "TestRCNeitherCopiesNorAllocates",
		"TestTheLimitEventRefillsTheQueue", "TestAMessageGathersBlocksWithoutACopy", "TestANarrowPeerLeavesLockedMemoryToOthers", "TestArmingDoesNotHoldUpCompletions")
}

func BenchmarkRCPath(b *testing.B) {
	s := newSite(b, guest.Link{})
	fmt.Println(s.client.Run(b, "zerocopy.test -test.run '^$' -test.bench . -test.benchtime 500x"))
	b.ReportMetric(0, "ns/op")
}

func TestASecondJobRegistersNothing(t *testing.T) {
	if !guest.Inside() {
		s := newSite(t, guest.Link{})
		s.fill(push, 3, 0)
		// Without a delay, chance decides whether a job takes the path for near, and so the length of its ring.
		s.client.Run(t, "/sbin/tc qdisc add dev lo root netem delay 3ms")
		t.Cleanup(func() { s.client.Run(t, "/sbin/tc qdisc delete dev lo root") })
		s.inside("rdma.test -test.run "+t.Name(), t.Name())
		return
	}
	dir, token := t.TempDir(), filepath.Join(t.TempDir(), "token")
	srv, err := server.Listen(server.Options{Dir: dir, Listen: guest.Address().String(), TokenFile: token, Log: os.Stderr})
	check.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() { _ = srv.Serve(ctx) })

	job := func(transport string) (hits, misses [2]int64) {
		source, dest := client.Location{Path: "/tmp/data/push"}, client.Location{Host: srv.Addr().String(), Path: "copy"}
		_, err := client.Sync(ctx, source, dest, client.Options{Credentials: client.Credentials{TokenFiles: []string{token}}, Transport: transport, Lanes: 2})
		check.Must(t, err)
		check.Must(t, os.RemoveAll(filepath.Join(dir, "copy")))
		awaitNoQueues(t)
		status, err := srv.Status(ctx)
		check.Must(t, err)
		near, far := run.Registrations(), status.Workers[0]
		return [2]int64{near.Hits, far.RegistrationHits}, [2]int64{near.Misses, far.RegistrationMisses}
	}
	for _, transport := range transports {
		hits, misses := job(transport)
		laterHits, laterMisses := job(transport)
		if laterMisses != misses || laterHits[0] <= hits[0] || laterHits[1] <= hits[1] {
			t.Errorf("%s: client's and server's misses went from %v to %v, and their hits from %v to %v", transport, misses, laterMisses, hits, laterHits)
		}
	}
}

// awaitNoQueues lets the server finish a job that the client has left.
func awaitNoQueues(t *testing.T) {
	check.Must(t, exec.Command("sh", "-c", "while rdma resource show qp | grep -q ' pid '; do sleep 0.1; done; sleep 1").Run())
}
