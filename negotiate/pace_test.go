package negotiate

import (
	"slices"
	"testing"
	"time"
)

// path drops what its lanes send beyond its capacity, and a share of the rest.
type path struct {
	capacity, ownLoss float64
	// demands are what each lane would send without a cap.
	demands []float64
}

// run returns the goodput and the loss over the second half of some periods.
func (p path) run(pacer *Pacer, periods int) (goodput, loss float64) {
	var limit, sentInAll float64
	for period := range periods {
		rates, offered := slices.Clone(p.demands), 0.0
		for i := range rates {
			if limit > 0 {
				rates[i] = min(rates[i], limit)
			}
			offered += rates[i]
		}
		passing := min(p.capacity/offered, 1) * (1 - p.ownLoss)
		var traffic []Traffic
		for _, rate := range rates {
			traffic = append(traffic, Traffic{Sent: int64(rate), Resent: int64(rate * (1 - passing)), Delivered: int64(rate * passing)})
		}
		limit = float64(pacer.Observe(traffic, time.Second))
		if period >= periods/2 {
			goodput, sentInAll = goodput+offered*passing, sentInAll+offered
		}
	}
	return goodput / float64(periods-periods/2), 1 - goodput/sentInAll
}

func TestPacerFillsThePathWithoutOverrunningIt(t *testing.T) {
	const capacity = 100e6
	eager := slices.Repeat([]float64{capacity / 8}, 16)
	for name, p := range map[string]path{
		"lanes that offer twice the capacity": {capacity: capacity, demands: eager},
		"half of the lanes are slow anyway":   {capacity: capacity, demands: slices.Concat(eager[:8], slices.Repeat([]float64{2e6}, 8))},
		"the path loses 3% by itself":         {capacity: capacity, ownLoss: 0.03, demands: eager},
		"the path loses 15% by itself":        {capacity: capacity, ownLoss: 0.15, demands: eager},
	} {
		goodput, loss := p.run(new(Pacer), 400)
		if most := capacity * (1 - p.ownLoss); goodput < 0.95*most || loss > 1.5*p.ownLoss+0.03 {
			t.Errorf("%s: %.0f%% of the possible goodput, with %.1f%% loss", name, 100*goodput/most, 100*loss)
		}
	}
}

func TestPacerLetsGoWhenThePathWidens(t *testing.T) {
	var pacer Pacer
	p := path{capacity: 10e6, demands: slices.Repeat([]float64{10e6}, 10)}
	p.run(&pacer, 50)
	if pacer.limit == 0 {
		t.Fatal("an overrun path set no cap")
	}
	p.capacity = 1e9
	if goodput, _ := p.run(&pacer, 30); goodput != 100e6 || pacer.limit != 0 {
		t.Errorf("goodput %.0f under a cap of %.0f", goodput, pacer.limit)
	}
}

// On a long path each lane hears of a period's fate in the next, and pauses to repair what it lost.
func TestPacerKeepsALongPathWithAShortQueueFull(t *testing.T) {
	const capacity, room, lanes, periods = 36e6, 3e6, 24, 1000
	var pacer Pacer
	var limit, queued, passed, lost, delivered float64
	for range periods {
		sent := 1.3 * capacity
		if limit > 0 {
			sent = min(sent, limit*lanes)
		}
		if lost > 0 {
			sent = min(sent, 0.7*capacity)
		}
		lane := Traffic{
			Sent: int64(sent / lanes), Resent: int64(lost / lanes), Delivered: int64(passed / lanes),
			Queueing: time.Duration(queued / capacity * float64(time.Second)),
		}
		limit = float64(pacer.Observe(slices.Repeat([]Traffic{lane}, lanes), time.Second))
		passed = min(queued+sent, capacity)
		lost = max(queued+sent-passed-room, 0)
		queued += sent - passed - lost
		delivered += passed
	}
	if share := delivered / (periods * capacity); share < 0.95 {
		t.Errorf("it used %.0f%% of the path", 100*share)
	}
}

func TestPacerSharesThePathAmongLanesThatHavePaused(t *testing.T) {
	var pacer Pacer
	pacer.Observe(slices.Repeat([]Traffic{{Sent: 20e6, Delivered: 10e6}}, 10), time.Second)
	limit := pacer.Observe(slices.Repeat([]Traffic{{Sent: 7e6, Resent: 6e6, Delivered: 5e6}}, 10), time.Second)
	if limit != 10e6 {
		t.Errorf("ten lanes on a path of 100 MB/s may each send %d", limit)
	}
}

func TestPacerLetsGoOfAPathWhoseDelayJitters(t *testing.T) {
	var pacer Pacer
	path{capacity: 10e6, demands: []float64{100e6}}.run(&pacer, 2)
	limit := int64(pacer.limit)
	if limit == 0 {
		t.Fatal("an overrun path set no cap")
	}
	for i := 0; limit > 0; i++ {
		if i == 100 {
			t.Fatalf("a path that loses nothing is still capped at %d", limit)
		}
		limit = pacer.Observe([]Traffic{{Sent: limit, Delivered: limit, Queueing: time.Duration(i%2) * 100 * time.Millisecond}}, time.Second)
	}
}

func TestPacerDrainsItsOwnQueueAndDoesNotYieldToAnothers(t *testing.T) {
	const capacity, period, lanes = 2.5e6, 100 * time.Millisecond, 4
	for _, others := range []time.Duration{0, 2 * time.Second} {
		var pacer Pacer
		var limit, queued, longest, delivered float64
		for i := range 1000 {
			sent := 1.5 * capacity * period.Seconds()
			if limit > 0 {
				sent = min(sent, limit*lanes*period.Seconds())
			}
			passed := min(queued+sent, capacity*period.Seconds())
			queued += sent - passed
			lane := Traffic{Sent: int64(sent / lanes), Delivered: int64(passed / lanes), Queueing: time.Duration(queued / capacity * float64(time.Second))}
			if i > 10 {
				lane.Queueing += others
			}
			limit = float64(pacer.Observe(slices.Repeat([]Traffic{lane}, lanes), period))
			longest, delivered = max(longest, queued/capacity), delivered+passed
		}
		if share := delivered / (1000 * capacity * period.Seconds()); longest > 0.5 || share < map[bool]float64{true: 0.97, false: 0.75}[others == 0] {
			t.Errorf("beside a queue of %v, its own reached %.2f s and it used %.0f%% of the path", others, longest, 100*share)
		}
	}
}

func TestPacerIgnoresADelayThatPasses(t *testing.T) {
	var pacer Pacer
	for i := range 20 {
		lane := Traffic{Sent: 1e6, Delivered: 1e6, Queueing: time.Millisecond}
		if i%4 >= 2 {
			lane.Queueing = time.Second
		}
		if limit := pacer.Observe([]Traffic{lane}, 100*time.Millisecond); limit != 0 {
			t.Fatalf("period %d set a cap of %d", i, limit)
		}
	}
}

func TestPacerLeavesLossToLanesThatYield(t *testing.T) {
	for _, yields := range []bool{false, true} {
		var pacer Pacer
		pacer.Observe([]Traffic{{Sent: 20e6, Delivered: 20e6, Yields: yields}}, time.Second)
		limit := pacer.Observe([]Traffic{{Sent: 40e6, Resent: 15e6, Delivered: 20e6, Yields: yields}}, time.Second)
		if capped := limit > 0; capped == yields {
			t.Errorf("yields %v: a cap of %d after heavy loss", yields, limit)
		}
		for range standingPeriods {
			limit = pacer.Observe([]Traffic{{Sent: 20e6, Delivered: 20e6, Queueing: 2 * time.Second, Yields: yields}}, time.Second)
		}
		if limit != queuedShare*20e6 {
			t.Errorf("yields %v: a cap of %d behind a standing queue", yields, limit)
		}
	}
}
