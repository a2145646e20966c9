package rdma

import (
	"fmt"
	"testing"
	"time"

	"haul/internal/lab/guest"
)

// Interfaces with these MTUs have RDMA packets of 1024 and 4096 bytes.
var interfaceMTU = map[int]int{1024: 1500, 4096: 9000}

// megabits is the rate of the whole job, with its login.
func (j *job) megabits() float64 { return 8 * float64(j.summary.Bytes) / 1e6 / j.summary.Seconds }

// Each row is one push, whatever -benchtime says.
func BenchmarkRateAgainstDelay(b *testing.B) {
	for _, mtu := range []int{1024, 4096} {
		for _, rtt := range []time.Duration{0, 10 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond} {
			b.Run(fmt.Sprintf("mtu=%d/rtt=%dms", mtu, rtt.Milliseconds()), func(b *testing.B) {
				s := newSite(b, guest.Link{MTU: interfaceMTU[mtu], RTT: rtt})
				s.serve(asRoot, "")
				s.fill(push, 32, 0)
				rate := func(name, flags string) float64 {
					j := s.copy(push, flags).succeeds()
					b.ReportMetric(j.megabits(), name+"-Mb/s")
					return j.megabits()
				}
				one, planned, ud := rate("rc1", "--transport rdma --lanes 1"), rate("rc", "--transport rdma"), rate("ud", "--transport rdma-ud")
				b.ReportMetric(0, "ns/op")
				if mtu == 1024 && rtt == 100*time.Millisecond && min(planned, ud) < 3*one {
					b.Errorf("RC carries %.1f Mb/s and UD %.1f, but each must carry three times one queue pair's %.1f", planned, ud, one)
				}
			})
		}
	}
}

// The delay of 50 ms is taken both as the round trip and as each way's.
func BenchmarkLossyPath(b *testing.B) {
	for _, mtu := range []int{1024, 4096} {
		for _, rtt := range []time.Duration{50 * time.Millisecond, 100 * time.Millisecond} {
			b.Run(fmt.Sprintf("mtu=%d/rtt=%dms", mtu, rtt.Milliseconds()), func(b *testing.B) {
				s := newSite(b, guest.Link{MTU: interfaceMTU[mtu], RTT: rtt, Loss: 0.01})
				s.serve(asRoot, "")
				s.fill(push, 32, 0)
				for _, transport := range []string{"rdma", "rdma-ud"} {
					seconds := s.copy(push, "--transport "+transport).succeeds().over(transport).summary.Seconds
					b.ReportMetric(seconds, transport+"-s")
					if seconds > 120 {
						b.Errorf("%s took %.0f s for 32 MiB, and may take two minutes", transport, seconds)
					}
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
