package rdma

import (
	"fmt"
	"maps"
	"sync"
	"testing"

	"haul/internal/lab/guest"
)

// preload begins a command line whose device or library lacks an ability. testdata/lacking.c names them.
func preload(ability string) string { return "LD_PRELOAD=/sbin/lacking.so LACKS=" + ability + " " }

func lacking(ability string) string { return "exec env " + preload(ability) + "haul" }

// doctor looks at the client alone.
func (s *site) doctor(haul, flags string) *job {
	s.tb.Helper()
	return (&job{site: s, process: s.client.Start(s.tb, "%s doctor --json %s", haul, flags)}).exits(0)
}

func TestRCWithoutASharedQueue(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(lacking("srq"), "")
	s.fill(push, 6, 0)
	s.fill(pull, 6, 0)
	pushed := s.copy(push, "--transport rdma").succeeds()
	s.carried(push, 0, pushed.summary.Bytes, 4096)
	s.start(lacking("srq-verb"), pull, "--transport rdma --lanes 20").succeeds().over("rdma")
	s.inside(preload("srq")+"zerocopy.test -test.run OwnQueues", "TestOwnQueuesServeASenderWithOneCredit")
	s.neverUnready()
	for _, ability := range []string{"srq", "srq-verb"} {
		s.doctor(lacking(ability), "").says("finding", "RC with a receive queue for each pair")
	}
}

func TestOwnQueuesThatOutnumberTheSlotsDoNotHang(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.fill(push, 3, 0)
	s.serve(lacking("srq"), "--memory 5MiB")
	// It ends over RDMA or over TCP, depending on which lanes take the first blocks.
	s.copy(push, "--lanes 32").succeeds().says("tuned", "32 lanes of rdma")
}

func TestUDStandsInForRC(t *testing.T) {
	for end, hauls := range map[string][2]string{"client": {lacking("rc"), asRoot}, "server": {asRoot, lacking("rc")}} {
		t.Run(end, func(t *testing.T) {
			s := newSite(t, guest.Link{})
			s.serve(hauls[1], "")
			s.fill(push, 2, 0)
			// TCP carries the blocks between the two attempts, so a job at full speed might be over by then.
			j := s.start(hauls[0], push, slowly).succeeds().says("tuned", "rdma is not used", "ibv_create_qp").says("tuned", "of rdma-ud")
			s.carried(push, 0, 256<<10, 4096)
			j.has(0, "notices", func(l line) bool { return l.Type == "notice" })
			if end == "client" {
				s.start(hauls[0], push, "--transport rdma").exits(4).says("error", "ibv_create_qp")
				s.doctor(hauls[0], "").says("finding", "no RC", "ibv_create_qp")
			}
		})
	}
}

func TestMemoryIsRegisteredWithoutRelaxedOrdering(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(lacking("relaxed"), "")
	s.fill(push, 1, 0)
	s.start(lacking("iova2"), push, "--transport rdma").succeeds()
	for _, ability := range []string{"iova2", "relaxed"} {
		s.doctor(lacking(ability), "").says("finding", "keeps strict ordering")
	}
}

// captureClasses returns a function that tells which traffic classes RoCE packets have had since its last call.
// They are listed with their sender and their kind. Probes are UD.
func (s *site) captureClasses() func() map[string]bool {
	const class, sendersLastByte, opcode, udSend = 15, 29, 14 + 20 + 8, 0x64
	var mu sync.Mutex
	seen := map[string]bool{}
	s.Filter(func(f guest.Frame) bool {
		if !f.RoCE() {
			return true
		}
		sender, kind := "client", "RC"
		if f[sendersLastByte] == 2 {
			sender = "server"
		}
		if f[opcode] == udSend {
			kind = "UD"
		}
		mu.Lock()
		defer mu.Unlock()
		seen[fmt.Sprint(sender, " ", kind, " ", f[class])] = true
		return true
	})
	return func() map[string]bool {
		mu.Lock()
		defer mu.Unlock()
		defer clear(seen)
		return maps.Clone(seen)
	}
}

func TestPacketsCarryTheTrafficClass(t *testing.T) {
	s := newSite(t, guest.Link{})
	// As the vendors' scripts do, this leaves nothing behind in configfs.
	s.client.Run(t, `cd /sys/kernel/config; [ -d rdma_cm ] || mount -t configfs none .; cd /sys/kernel/config/rdma_cm
		mkdir %s; echo 106 >%[1]s/ports/1/default_roce_tos; rmdir %[1]s`, guest.Device)
	s.serve(asRoot, "--rdma-traffic-class 96 --rdma-service-level 3")
	s.fill(push, 1, 0)
	classes := s.captureClasses()
	for _, c := range []struct {
		haul, flags string
		want        []string
	}{
		{asNobody(64 << 10), "--transport rdma", []string{"client UD 106", "client RC 106", "server UD 96", "server RC 96"}},
		{asRoot, "--transport rdma-ud --rdma-traffic-class 0", []string{"client UD 0", "server UD 96"}},
	} {
		s.start(c.haul, push, c.flags).succeeds()
		want := map[string]bool{}
		for _, packets := range c.want {
			want[packets] = true
		}
		if got := classes(); !maps.Equal(got, want) {
			t.Errorf("with %s, the packets were %v, want %v", c.flags, got, want)
		}
	}
	s.doctor(asRoot, "--rdma-service-level 3").says("finding", "service level 3 and traffic class 106 (DSCP 26), from rdma_cm")
}
