package negotiate

import (
	"math/rand/v2"
	"testing"
	"time"
)

const megabit = 1e6 / 8

// contest models a job whose transports share one link. Rates are in Mb/s.
type contest struct {
	rtt        time.Duration
	link, port float64
	first      string
	// can is what each transport carries by itself. One that is missing never opens.
	can map[string]float64
	// pushy, if set, takes its share of a full link first. Otherwise the carrier does.
	pushy    string
	hindered bool
	// elsewhere is the share of the time that the job waits for storage, and cpu the load on its processors.
	elsewhere, cpu float64
}

type contestOutcome struct {
	carrier string
	trials  int
	// firstTrial is when that began. inTrial is how long all took, and rate is the job's mean.
	firstTrial, inTrial time.Duration
	rate                float64
}

// run plays the job with 5% of noise. A transport opens in three round trips, and then doubles its rate with each.
func (c contest) run(seed uint64, length time.Duration) (out contestOutcome) {
	const step = 25 * time.Millisecond
	random := rand.New(rand.NewPCG(seed, 0))
	choices := []Choice{{Transport: RDMA, LinkRate: c.port * megabit}, {Transport: TCP}, {Transport: UDP}}
	trials := NewTrials(c.rtt, c.first, choices)
	var totals Totals
	arrived, began := make(map[string]float64), map[string]time.Duration{c.first: -3 * c.rtt}
	for last := trials.Lineup(); totals.Elapsed < length; {
		lineup := trials.Lineup()
		if lineup.Beside != "" && last.Beside == "" {
			out.trials++
			out.firstTrial = shorter(out.firstTrial, totals.Elapsed)
			began[lineup.Beside] = totals.Elapsed
		}
		last = lineup
		order := []string{lineup.Carrier, lineup.Beside}
		if lineup.Beside == c.pushy {
			order = []string{lineup.Beside, lineup.Carrier}
		}
		room := c.link
		totals.Open, totals.Arrived = nil, make(map[string]int64)
		for _, name := range order {
			rounds := float64(totals.Elapsed-began[name])/float64(c.rtt) - 3
			if c.can[name] == 0 || rounds < 0 {
				continue
			}
			rate := min(c.can[name]*min(float64(int(1)<<int(min(rounds, 6)))/32, 1), room)
			room -= rate
			arrived[name] += rate * (0.95 + 0.1*random.Float64()) * megabit * step.Seconds()
			totals.Open = append(totals.Open, name)
			out.rate += rate * float64(step) / float64(length)
		}
		for name, bytes := range arrived {
			totals.Arrived[name] = int64(bytes)
		}
		if lineup.Beside != "" || lineup.Resting != "" {
			out.inTrial += step
		}
		totals.Elapsed += step
		totals.Elsewhere += time.Duration(c.elsewhere * float64(step))
		totals.CPU[1] += time.Duration(c.cpu * float64(step))
		if c.hindered && totals.Elapsed > 2*c.rtt {
			totals.Hindered += step
		}
		trials.Observe(totals)
	}
	out.carrier = trials.Lineup().Carrier
	return out
}

func eachPath(check func(seed uint64, rtt time.Duration)) {
	for seed := range uint64(5) {
		for _, ms := range []time.Duration{1, 5, 20, 50, 150} {
			check(seed, ms*time.Millisecond)
		}
	}
}

func TestRDMAIsNotKeptWhereTCPMeasuresFaster(t *testing.T) {
	eachPath(func(seed uint64, rtt time.Duration) {
		// With 60 Gb/s for RDMA, TCP gets less than that beside it, and shows its rate only alone.
		for _, rdma := range []float64{500, 13e3, 60e3} {
			for _, pushy := range []string{RDMA, TCP} {
				c := contest{rtt: rtt, link: 100e3, port: 100e3, first: RDMA, can: map[string]float64{RDMA: rdma, TCP: 90e3}, pushy: pushy}
				if got := c.run(seed, 12*time.Second); got.carrier != TCP || got.trials != 1 {
					t.Errorf("%+v: %+v", c, got)
				}
			}
		}
	})
}

func TestRDMAIsKeptWhereItIsNotClearlySlower(t *testing.T) {
	eachPath(func(seed uint64, rtt time.Duration) {
		// The link is slower than the ports. A pushy TCP takes it from RDMA, but carries no more.
		for _, tcp := range []float64{2e3, 9e3, 40e3} {
			for _, pushy := range []string{RDMA, TCP} {
				c := contest{rtt: rtt, link: 10e3, port: 100e3, first: RDMA, can: map[string]float64{RDMA: 9e3, TCP: tcp}, pushy: pushy}
				if got := c.run(seed, 25*time.Second); got.carrier != RDMA || got.trials != 1 {
					t.Errorf("%+v: %+v", c, got)
				}
			}
		}
	})
}

func TestUDPReplacesTCPOnlyIfItIsFaster(t *testing.T) {
	eachPath(func(seed uint64, rtt time.Duration) {
		for udp, want := range map[float64]string{950: UDP, 300: UDP, 50: TCP, 0: TCP} {
			c := contest{rtt: rtt, link: 1000, first: TCP, can: map[string]float64{TCP: 150, UDP: udp}, hindered: true}
			got := c.run(seed, 20*time.Second)
			if got.carrier != want || got.trials != 1 || got.firstTrial > 2*rtt+50*time.Millisecond {
				t.Errorf("%+v: %+v", c, got)
			}
			if udp == 0 && got.rate < 0.95*c.can[TCP] {
				t.Errorf("blocked UDP leaves TCP %.0f Mb/s at %v", got.rate, rtt)
			}
		}
	})
}

func TestNoTrialWhereItCannotHelp(t *testing.T) {
	can := map[string]float64{RDMA: 8500, TCP: 5000, UDP: 9000}
	for name, c := range map[string]contest{
		"RDMA near the ports' rate": {first: RDMA, port: 10e3},
		"RDMA waits for storage":    {first: RDMA, port: 100e3, elsewhere: 0.5},
		"RDMA is short of CPU":      {first: RDMA, port: 100e3, cpu: 0.9},
		"TCP without random loss":   {first: TCP},
		"TCP waits for storage":     {first: TCP, hindered: true, elsewhere: 0.5},
		"TCP is short of CPU":       {first: TCP, hindered: true, cpu: 0.9},
		"QUIC has no rival":         {first: QUIC, hindered: true},
	} {
		c.rtt, c.link, c.can = 20*time.Millisecond, 100e3, can
		if got := c.run(0, time.Minute); got.trials > 0 {
			t.Errorf("%s: %+v", name, got)
		}
	}
	short := contest{rtt: time.Millisecond, link: 100e3, port: 100e3, first: RDMA, can: can}
	if got := short.run(0, settleTime); got.trials > 0 {
		t.Errorf("a short job: %+v", got)
	}
	if NewTrials(0, TCP, []Choice{{Transport: TCP}, {Transport: UDP, Unusable: "it is not on offer"}}).Possible() {
		t.Error("a transport that is unusable may be tried")
	}
}

func TestTrialsAreRareAndBounded(t *testing.T) {
	for _, c := range []contest{
		{first: RDMA, port: 100e3, can: map[string]float64{RDMA: 900, TCP: 300}},
		{first: TCP, hindered: true, can: map[string]float64{TCP: 500, UDP: 100}},
		{first: TCP, hindered: true, can: map[string]float64{TCP: 500}},
		{first: TCP, hindered: true, can: map[string]float64{TCP: 100, UDP: 900}},
	} {
		c.rtt, c.link = 100*time.Millisecond, 1000
		got, best := c.run(0, time.Hour), max(c.can[RDMA], c.can[TCP], c.can[UDP])
		if got.trials != maxTrials || got.inTrial > 70*time.Second || got.rate < 0.995*best {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestTCPTakesOverFromACarrierThatFails(t *testing.T) {
	trials := NewTrials(0, UDP, []Choice{{Transport: TCP}, {Transport: UDP}})
	trials.Failed(UDP)
	trials.Observe(Totals{Elapsed: time.Millisecond, Hindered: time.Millisecond})
	if got := trials.Lineup(); got != (Lineup{Carrier: TCP}) {
		t.Errorf("the lineup is %+v", got)
	}
}

func TestRDMAThatCrawlsBetweenTimeoutsIsChallenged(t *testing.T) {
	for name, c := range map[string]struct {
		pending bool
		// block arrives once a second.
		block int64
		want  string
	}{
		"crawling":      {true, 256 << 10, TCP},
		"mostly idle":   {false, 256 << 10, ""},
		"about to fail": {true, 0, ""},
	} {
		trials := NewTrials(time.Millisecond, RDMA, []Choice{{Transport: RDMA}, {Transport: TCP}})
		for now := time.Duration(0); now < 2*settleTime; now += 50 * time.Millisecond {
			trials.Observe(Totals{Elapsed: now, Pending: c.pending, Arrived: map[string]int64{RDMA: c.block * int64(now/time.Second)}})
		}
		if got := trials.Lineup().Beside; got != c.want {
			t.Errorf("%s: %q is on trial, want %q", name, got, c.want)
		}
	}
}
