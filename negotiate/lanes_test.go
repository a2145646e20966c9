package negotiate

import (
	"testing"
	"time"
)

func TestInitialLanesFollowTheRoundTrip(t *testing.T) {
	for rtt, want := range map[time.Duration]int{0: 2, 20 * time.Millisecond: 3, 100 * time.Millisecond: 16, time.Second: 64} {
		if got := InitialLanes(rtt); got != want {
			t.Errorf("InitialLanes(%v) = %d, want %d", rtt, got, want)
		}
	}
}

func TestTunerAddsLanesOnlyWhileTheyHelp(t *testing.T) {
	const rtt, step = 100 * time.Millisecond, 100 * time.Millisecond
	for name, c := range map[string]struct {
		perLane, link     float64
		elsewhere, capped time.Duration
		want              int
	}{
		"the first lanes fill the link, and one trial shows it": {perLane: 10e6, link: 100e6, want: 32},
		"small windows need more":                               {perLane: 2e6, link: 100e6, want: 128},
		"some more":                                             {perLane: 4e6, link: 100e6, want: 64},
		"never past the limit":                                  {perLane: 1e5, link: 100e6, want: MaxLanes},
		"storage is the limit":                                  {perLane: 2e6, link: 100e6, elsewhere: step / 2, want: 16},
		"the path is known to be full":                          {perLane: 10e6, link: 100e6, capped: step, want: 16},
		"nothing flows":                                         {want: 16},
	} {
		tuner, lanes := NewTuner(rtt), InitialLanes(rtt)
		var s Sample
		for range 600 {
			s.Bytes += int64(min(float64(lanes)*c.perLane, c.link) * step.Seconds())
			s.Elapsed, s.Elsewhere, s.Capped = s.Elapsed+step, s.Elsewhere+c.elsewhere, s.Capped+c.capped
			lanes = tuner.Observe(s)
		}
		if lanes != c.want {
			t.Errorf("%s: %d lanes, want %d", name, lanes, c.want)
		}
	}
}
