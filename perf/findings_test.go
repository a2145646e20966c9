package perf

import (
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/wire"
)

func tunedHost() wire.Host {
	return wire.Host{
		Ports:        []wire.HostPort{{Name: "mlx5_0:1", State: "ACTIVE", BitsPerSecond: 100e9, MTU: 4096}},
		LockedMemory: wire.Unlimited, Descriptors: 65536,
		TCPReceive: 128 << 20, TCPSend: 128 << 20, UDPReceive: 8 << 20, UDPSend: 8 << 20,
		Congestion: "bbr", Available: []string{"reno", "cubic", "bbr"}, Allowed: []string{"reno", "cubic", "bbr"},
		Interfaces: []wire.HostInterface{{Name: "eth0", MTU: 9000, BitsPerSecond: 100e9}},
	}
}

func TestEachShortfallGetsItsSettingAndNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		spoil         func(*wire.Host)
		topic, advice string
	}{
		"tuned": {func(*wire.Host) {}, "", ""},
		"no RDMA needs no library or locked memory": {
			func(h *wire.Host) { h.Ports, h.NoVerbs, h.LockedMemory = nil, "no; install", 64<<10 }, "", "",
		},
		"library": {
			func(h *wire.Host) { h.NoVerbs = "no; install rdma-core"; h.Ports[0].Unusable = h.NoVerbs }, "rdma", "install rdma-core",
		},
		"port": {func(h *wire.Host) { h.Ports[0].Unusable = "it is DOWN; check its cable" }, "rdma", "check its cable"},
		"memlock": {
			func(h *wire.Host) { h.LockedMemory = 8 << 20 },
			"locked_memory", "put `* - memlock unlimited` in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the systemd unit",
		},
		"descriptors": {
			func(h *wire.Host) { h.Descriptors = 1024 },
			"descriptors", "put `* - nofile 65536` in /etc/security/limits.conf, or LimitNOFILE=65536 in the systemd unit",
		},
		"a distribution's buffers": {
			func(h *wire.Host) { h.TCPReceive, h.TCPSend = 6<<20, 4<<20 },
			"tcp_buffers", "sysctl -w net.ipv4.tcp_rmem='4096 131072 16777216' net.ipv4.tcp_wmem='4096 16384 16777216'",
		},
		"one buffer": {func(h *wire.Host) { h.TCPSend = 4 << 20 }, "tcp_buffers", "sysctl -w net.ipv4.tcp_wmem='4096 16384 16777216'"},
		"options":    {func(h *wire.Host) { h.Disabled = []string{"a", "b"} }, "tcp_options", "sysctl -w a=1 b=1"},
		"a larger UDP buffer is kept": {
			func(h *wire.Host) { h.UDPSend = 212992 }, "udp_buffers", "sysctl -w net.core.rmem_max=8388608 net.core.wmem_max=7340032",
		},
		"BBR for root alone": {
			func(h *wire.Host) { h.Congestion, h.Allowed = "cubic", h.Allowed[:2] },
			"congestion_control", "sysctl -w net.ipv4.tcp_allowed_congestion_control='reno cubic bbr'",
		},
		"BBR not loaded": {
			func(h *wire.Host) { h.Congestion, h.Allowed, h.Available = "cubic", h.Allowed[:2], h.Available[:2] },
			"congestion_control", "modprobe tcp_bbr && sysctl -w net.ipv4.tcp_allowed_congestion_control='reno cubic bbr'",
		},
		"MTU": {func(h *wire.Host) { h.Interfaces[0].MTU = 1500 }, "mtu", "if every hop takes jumbo frames, ip link set eth0 mtu 9000"},
		"a slow RoCE interface": {
			func(h *wire.Host) { h.Interfaces[0] = wire.HostInterface{Name: "eth1", MTU: 1500, RoCE: true} },
			"mtu", "if every hop takes jumbo frames, ip link set eth1 mtu 9000",
		},
		"a management interface": {func(h *wire.Host) { h.Interfaces[0].MTU, h.Interfaces[0].BitsPerSecond = 1500, 1e9 }, "", ""},
		"IPoIB":                  {func(h *wire.Host) { h.Interfaces[0].MTU, h.Interfaces[0].IPoIB = 2044, true }, "", ""},
	} {
		h := tunedHost()
		c.spoil(&h)
		var topic, advice string
		for _, f := range examine(Server, &h, typicalPath) {
			if f.Advice != "" {
				topic, advice = topic+f.Topic, advice+f.Advice
			}
		}
		if topic != c.topic || advice != c.advice {
			t.Errorf("%s: the advice on %q is %q, want %q on %q", name, topic, advice, c.advice, c.topic)
		}
	}
}

func TestOnlyCountersThatRoseAreShown(t *testing.T) {
	for want, counters := range map[string]map[string]uint64{
		"":                            nil,
		"rxe0:1 has counted none":     {"a": 0},
		"rxe0:1 has counted a 3, c 1": {"c": 1, "b": 0, "a": 3},
	} {
		if got := rdmaErrors(wire.HostPort{Name: "rxe0:1", Errors: counters}).Found; got != want {
			t.Errorf("%v reads %q", counters, got)
		}
	}
}

func TestSmallBuffersSuitASlowPath(t *testing.T) {
	h := wire.Host{TCPReceive: 6 << 20, TCPSend: 4 << 20}
	if f := tcpBuffers(&h, path{100 * time.Millisecond, 1e9 / 8}); f.Advice != "" {
		t.Errorf("%+v", f)
	}
}

func TestVerdictIsTheSlowestStage(t *testing.T) {
	links := []Link{
		{Transport: "rdma", Push: true, BlockSize: 256, BytesPerSecond: 100, LimitedBy: job.LimitNetwork},
		{Transport: "rdma", BlockSize: 256, BytesPerSecond: 300, LimitedBy: job.LimitCPU},
		{Transport: "tcp", Push: true, BlockSize: 256, BytesPerSecond: 200},
		{Transport: "tcp", BlockSize: 256, BytesPerSecond: 310},
		{Transport: "rdma", Push: true, BlockSize: 4, BytesPerSecond: 900, Swept: true},
	}
	fast := Storage{Write: 1000, Read: 1000}
	for _, c := range []struct {
		source, dest Storage
		want         Verdict
	}{
		{fast, fast, Verdict{Push: true, BytesPerSecond: 100, LimitedBy: job.LimitNetwork, Faster: &links[2]}},
		{fast, fast, Verdict{BytesPerSecond: 300, LimitedBy: job.LimitCPU}},
		{Storage{Write: 1, Read: 50}, fast, Verdict{Push: true, BytesPerSecond: 50, LimitedBy: job.LimitSource}},
		{Storage{Read: 50}, Storage{Write: 40, Read: 1}, Verdict{BytesPerSecond: 40, LimitedBy: job.LimitDestination}},
		{fast, Storage{Unusable: "read-only"}, Verdict{BytesPerSecond: 300, LimitedBy: job.LimitCPU, Unmeasured: true}},
	} {
		got := judge(c.want.Push, "rdma", links, c.source, c.dest)
		if got.Faster != nil && c.want.Faster != nil && *got.Faster == *c.want.Faster {
			got.Faster = c.want.Faster
		}
		c.want.Transport = "rdma"
		if got != c.want {
			t.Errorf("the verdict is %+v, want %+v", got, c.want)
		}
	}
}

func TestTheVerdictIsForTheTransportThatATrialWouldKeep(t *testing.T) {
	network := job.LimitNetwork
	for name, c := range map[string]struct {
		first, rival Link
		want         string
	}{
		"loss":             {Link{Transport: "tcp", LimitedBy: network, invitesTrial: true}, Link{Transport: "udp", BytesPerSecond: 500}, "udp"},
		"no loss":          {Link{Transport: "tcp", LimitedBy: network}, Link{Transport: "udp", BytesPerSecond: 500}, "tcp"},
		"blocked UDP":      {Link{Transport: "tcp", LimitedBy: network, invitesTrial: true}, Link{Transport: "udp", Unusable: "blocked"}, "tcp"},
		"slow RDMA":        {Link{Transport: "rdma", LimitedBy: network, invitesTrial: true}, Link{Transport: "tcp", BytesPerSecond: 200}, "tcp"},
		"RDMA nearly ties": {Link{Transport: "rdma", LimitedBy: network, invitesTrial: true}, Link{Transport: "tcp", BytesPerSecond: 110}, "rdma"},
		"short of CPU":     {Link{Transport: "rdma", LimitedBy: job.LimitCPU, invitesTrial: true}, Link{Transport: "tcp", BytesPerSecond: 200}, "rdma"},
	} {
		c.first.BytesPerSecond = 100
		if got := afterTrial(false, c.first.Transport, []Link{c.first, c.rival}); got != c.want {
			t.Errorf("%s: a job would keep %s, want %s", name, got, c.want)
		}
	}
}

func TestAPartitionIsReportedWithItsMembership(t *testing.T) {
	for key, want := range map[uint16]string{
		0x8001: "0x8001 at index 2, as a full member", 0x0001: "0x0001 at index 2, as a limited member", 0x8000: "no partition",
	} {
		h := tunedHost()
		h.Ports[0].InfiniBand, h.Ports[0].Use = true, &wire.PortUse{Partition: key, PartitionIndex: 2}
		findings := rdmaFindings(&h)
		if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Topic == "rdma_partition" && strings.Contains(f.Found, want) }) {
			t.Errorf("no finding has %q: %+v", want, findings)
		}
	}
}
