package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

// lossyPath holds TCP without BBR to about a megabit a second for each lane.
var lossyPath = lab.Config{RTT: 60 * time.Millisecond, Mbit: 200, Loss: 0.03, Seed: 1, Hosts: lab.StockNoBBR}

func (r *result) tunedWith(text string) bool {
	return slices.ContainsFunc(r.ofType("tuned"), func(l line) bool { return strings.Contains(l.Message, text) })
}

func TestAutoMovesToUDPWhereLossHoldsTCPBack(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		// TCP would need hundreds of round trips for this, and a trial takes about ten.
		got := syncOverWAN(t, r, lossyPath, 32<<20, "--verbose", "--lanes=4")
		if got.Transport != "udp" || len(got.ofType("notice")) > 0 {
			t.Errorf("it says %+v", got.lines)
		}
	})
}

func TestAutoStaysOnTCPWithBBR(t *testing.T) {
	t.Parallel()
	config := lossyPath
	config.Hosts = lab.Tuned
	got := syncOverWAN(t, push, config, 8<<20, "--verbose")
	if got.Transport != "tcp" || got.tunedWith("trying") {
		t.Errorf("it says %+v", got.lines)
	}
}

func TestBlockedUDPLeavesAJobOnTCPWithoutANotice(t *testing.T) {
	t.Parallel()
	config := lossyPath
	config.NoUDP = true
	eachRemoteRoute(t, func(t *testing.T, r route) {
		// Few lanes keep TCP slow, so that the job lasts until a trial begins, also on a busy host.
		got := syncOverWAN(t, r, config, 8<<20, "--verbose", "--lanes=4")
		if got.Transport != "tcp" || !got.tunedWith("trying udp") || len(got.ofType("notice")) > 0 {
			t.Errorf("it says %+v", got.lines)
		}
	})
}
