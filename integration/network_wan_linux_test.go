package integration

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

// across connects two directories over a WAN, as an ordinary user at both sites.
func (r route) across(t testing.TB, wan *lab.WAN, source, dest string, serverFlags ...string) *link {
	t.Helper()
	l := r.connect(t, nobodyAt(t, wan.B), source, dest, append([]string{"--listen", wan.B.HostPort(0)}, serverFlags...)...)
	l.launch = l.server.client(nobodyAt(t, wan.A))
	return l
}

// syncOverWAN mirrors a file of size bytes.
func syncOverWAN(t *testing.T, r route, config lab.Config, size int, flags ...string) *result {
	t.Helper()
	wan, source, dest := lab.Start(t, config), tempDir(t), tempDir(t)
	write(t, filepath.Join(source, "data", "file"), randomBytes(0, size))
	l := r.across(t, wan, source, dest)
	summary := l.run(append([]string{"sync", l.from + "data", l.to + "data"}, flags...)...).want(0)
	wantMirror(t, filepath.Join(source, "data"), filepath.Join(dest, "data"))
	if carried := wan.AToB().Bytes + wan.BToA().Bytes; carried < int64(size) {
		t.Fatalf("the link carried %d bytes of %d", carried, size)
	}
	return summary
}

func TestSummaryNamesWhatLimitsAWAN(t *testing.T) {
	t.Parallel()
	for want, c := range map[string]struct {
		mbit  float64
		flags []string
	}{
		"network": {8, nil},
		"bwlimit": {200, []string{"--bwlimit=1MB/s"}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			eachRemoteRoute(t, func(t *testing.T, r route) {
				// Without the flush, a disk that other tests keep busy cannot be the limit.
				summary := syncOverWAN(t, r, lab.Config{RTT: 20 * time.Millisecond, Mbit: c.mbit}, 3<<20, append(c.flags, "--no-fsync")...)
				if summary.LimitedBy != want {
					t.Errorf("limited by %q, want %q", summary.LimitedBy, want)
				}
			})
		})
	}
}

func TestLossyWANNeedsNeitherRootNorBBR(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		config := lab.Config{RTT: 40 * time.Millisecond, Mbit: 100, Loss: 0.005, Seed: 1, Hosts: lab.StockNoBBR}
		tuned := syncOverWAN(t, r, config, 2<<20, "--verbose").ofType("tuned")
		if !slices.ContainsFunc(tuned, func(l line) bool {
			return strings.Contains(l.Message, "congestion control") && !strings.Contains(l.Message, "bbr")
		}) {
			t.Errorf("the client does not name the host's own congestion control: %+v", tuned)
		}
	})
}
