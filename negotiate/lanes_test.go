package negotiate

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestInitialLanesFollowTheRoundTrip(t *testing.T) {
	for rtt, want := range map[time.Duration]int{0: 2, 20 * time.Millisecond: 3, 100 * time.Millisecond: 16, time.Second: 24} {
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
		"the first lanes fill the link, and one trial shows it": {perLane: 10e6, link: 100e6, want: 16},
		"small windows need more":                               {perLane: 2e6, link: 100e6, want: 64},
		"some more":                                             {perLane: 4e6, link: 100e6, want: 32},
		"never past the limit":                                  {perLane: 1e5, link: 100e6, want: MaxLanes},
		"a slow link needs few":                                 {perLane: 10e6, link: 2.5e6, want: 2},
		"a slow link that is known to be full":                  {perLane: 10e6, link: 2.5e6, capped: step, want: 2},
		"storage is the limit":                                  {perLane: 2e6, link: 100e6, elsewhere: step / 2, want: 16},
		"the path is known to be full":                          {perLane: 10e6, link: 100e6, capped: step, want: 16},
		"nothing flows":                                         {want: 16},
	} {
		tuner, lanes := NewTuner(rtt), InitialLanes(rtt)
		var s Sample
		for range 500 {
			s.Bytes += int64(min(float64(lanes)*c.perLane, c.link) * step.Seconds())
			s.Elapsed, s.Elsewhere, s.Capped = s.Elapsed+step, s.Elsewhere+c.elsewhere, s.Capped+c.capped
			s.Lanes = lanes
			lanes = tuner.Observe(s)
		}
		if lanes != c.want {
			t.Errorf("%s: %d lanes, want %d", name, lanes, c.want)
		}
	}
}

func TestTunerFindsAPathThatHasWidened(t *testing.T) {
	const rtt, perLane = 100 * time.Millisecond, 1.25e6
	tuner, s := NewTuner(rtt), Sample{Lanes: InitialLanes(rtt)}
	for _, c := range []struct {
		link float64
		want int
	}{{2 * perLane, 2}, {64 * perLane, 64}} {
		for range 900 {
			s.Elapsed, s.Bytes = s.Elapsed+rtt, s.Bytes+int64(min(float64(s.Lanes)*perLane, c.link)*rtt.Seconds())
			s.Lanes = tuner.Observe(s)
		}
		if s.Lanes != c.want {
			t.Errorf("at %.0f bytes a second it has %d lanes, want %d", c.link, s.Lanes, c.want)
		}
	}
}

// yieldingJob runs lanes that leave slow start with a wide window, which loss then wears down to steady bytes a second.
// It returns the bytes moved and the numbers of lanes along the way.
func yieldingJob(link, steady float64, steps int) (int64, []int) {
	const rtt, wide, wear = 100 * time.Millisecond, 6e6, 0.92
	random := rand.New(rand.NewPCG(1, 2))
	tuner, s, counts := NewTuner(rtt), Sample{}, []int{InitialLanes(rtt)}
	var rates []float64
	var opened []time.Duration
	for range steps {
		s.Lanes = counts[len(counts)-1]
		for len(rates) < s.Lanes {
			rates, opened = append(rates, wide), append(opened, s.Elapsed+8*rtt)
		}
		rates, opened = rates[:s.Lanes], opened[:s.Lanes]
		var offered float64
		for i := range rates {
			if s.Elapsed >= opened[i] {
				offered, rates[i] = offered+rates[i], max(rates[i]*wear, steady)
			}
		}
		s.Bytes += int64(min(offered, link) * (0.85 + 0.3*random.Float64()) * rtt.Seconds())
		s.Elapsed, s.Yielded = s.Elapsed+rtt, s.Yielded+rtt
		if lanes := tuner.Observe(s); lanes != s.Lanes {
			counts = append(counts, lanes)
		}
	}
	return s.Bytes, counts
}

func TestTunerKeepsAheadOfWindowsThatLossShrinks(t *testing.T) {
	const link, seconds = 120e6, 12
	moved, counts := yieldingJob(link, 0.6e6, 10*seconds)
	if !slices.Equal(counts, []int{16, 32, 64, 128}) {
		t.Errorf("the lanes went %v", counts)
	}
	if share := float64(moved) / (link * seconds); share < 0.6 {
		t.Errorf("the job used %.0f%% of the link", 100*share)
	}
}

func TestTunerDoesNotCrowdASlowPathWithLanesThatYield(t *testing.T) {
	for link, most := range map[float64]int{2.5e6: 16, 12e6: 64} {
		if _, counts := yieldingJob(link, link, 6000); slices.Max(counts) > most {
			t.Errorf("at %.0f bytes a second the lanes went %v", link, counts)
		}
	}
}

func TestTunerBlamesShrunkWindowsOnlyForADipThatNothingElseExplains(t *testing.T) {
	const rtt, period, link = 100 * time.Millisecond, 500 * time.Millisecond, 120e6
	for name, c := range map[string]struct {
		dip     Sample
		missing int
		want    int
	}{
		"loss":                        {dip: Sample{Yielded: period}, want: 32},
		"no loss":                     {want: 16},
		"the pacer drains a queue":    {dip: Sample{Yielded: period, Capped: period}, want: 16},
		"storage stalls":              {dip: Sample{Yielded: period, Elsewhere: period / 5}, want: 16},
		"the last lanes are not open": {dip: Sample{Yielded: period}, missing: 4, want: 16},
	} {
		tuner, s := NewTuner(rtt), Sample{Lanes: 16}
		for range 20 { // through one trial, which adds nothing
			s.Elapsed, s.Bytes = s.Elapsed+period, s.Bytes+link/2
			s.Lanes = tuner.Observe(s)
		}
		c.dip.Elapsed, c.dip.Bytes, c.dip.Lanes = s.Elapsed+period, s.Bytes+0.8*link/2, s.Lanes-c.missing
		if lanes := tuner.Observe(c.dip); lanes != c.want {
			t.Errorf("%s: %d lanes, want %d", name, lanes, c.want)
		}
	}
}
