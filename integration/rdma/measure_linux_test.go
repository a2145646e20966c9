package rdma

import (
	"testing"

	"haul/internal/lab/guest"
)

func (s *site) measure(command string) *job {
	s.tb.Helper()
	process := s.client.Start(s.tb, "export HAUL_TOKEN=$(cat /tmp/token); exec haul %s --json haul://%s/", command, s.server.Address)
	return (&job{site: s, process: process}).exits(0)
}

// has checks how many lines match.
func (j *job) has(want int, what string, match func(line) bool) {
	j.tb.Helper()
	got := 0
	for _, l := range j.lines {
		if match(l) {
			got++
		}
	}
	if got != want {
		j.tb.Errorf("there are %d %s, want %d\n%s", got, what, want, j)
	}
}

func TestDoctorAndPerfCoverRDMA(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.server.Run(t, "ip link set eth0 mtu 1500")
	s.serve(asRoot, "--read-only --quic-ports none --rdma-traffic-class 96")

	doctor := s.measure("doctor").over("rdma").says("finding", "rxe0:1 is ACTIVE")
	doctor.has(3, "transports that work", func(l line) bool { return l.Works })
	doctor.says("finding", "RC with a shared receive queue").says("finding", "is asked for relaxed ordering").says("finding", "traffic class 0", "none is set")
	doctor.says("finding", "traffic class 96 (DSCP 24)")
	doctor.has(2, "ports with counters", func(l line) bool { return l.Topic == "rdma_errors" })
	doctor.has(1, "interfaces that want jumbo frames", func(l line) bool { return l.Topic == "mtu" && l.End == "server" && l.Advice != "" })

	perf := s.measure("perf --time 10ms --dir /tmp/data")
	perf.has(6, "links with a rate", func(l line) bool { return l.Type == "link" && l.Rate > 0 })
	pushed := make(map[string]int)
	for _, l := range perf.lines {
		if l.Type == "link" && l.Direction == "push" {
			pushed[l.Transport] = l.Rate
		}
	}
	// A job would keep TCP only if a trial found it a quarter faster.
	tcpMayWin := 4*pushed["tcp"] >= 5*pushed["rdma"]
	perf.has(1, "verdicts for the transport that a job would keep", func(l line) bool {
		return pushed["rdma"] > 0 && l.Push != nil && (l.Push.Transport == "rdma" || l.Push.Transport == "tcp" && tcpMayWin)
	})
}
