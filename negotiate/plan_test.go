package negotiate

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

var softRoCE = Limits{BitsPerSecond: 2.5e9, Window: SoftWindow}

// carried is the Gb/s that a receiver's slots carry, if each is posted a round trip before its block leaves.
func carried(slots int, rtt time.Duration) float64 {
	return float64(slots) * blockBytes * 8 / 1e9 / (2 * rtt.Seconds())
}

func TestPlansCoverTheRateOfTheSlowerPort(t *testing.T) {
	for _, gigabits := range []float64{25, 100} {
		limits := Limits{BitsPerSecond: 400e9}.With(Limits{BitsPerSecond: int64(gigabits * 1e9)})
		for _, rtt := range []time.Duration{time.Millisecond, 5 * time.Millisecond, 20 * time.Millisecond, 50 * time.Millisecond} {
			ud := PlanRDMA(RDMAUD, limits, rtt, 4096, 0)
			if carried(ud.Depth, rtt) < gigabits || float64(ud.Lanes)*udPackets*4096*8 < gigabits*1e9 || ud.Datagrams < ud.Lanes*laneDatagrams {
				t.Errorf("UD at %v does not cover %v Gb/s: %+v", rtt, gigabits, ud)
			}
			for _, mtu := range []int{1024, 4096} {
				rc := PlanRDMA(RDMA, limits, rtt, mtu, 0)
				t.Logf("%v Gb/s, %v, MTU %d: %+v", gigabits, rtt, mtu, rc)
				if rate := carried(rc.Depth, rtt); rate < gigabits || carried(rc.Slots()-minDepth, rtt) > 2*gigabits || float64(rc.Lanes)*pairRate*8 < gigabits*1e9 {
					t.Errorf("RC at %v carries %.0f Gb/s, and is planned for %v: %+v", rtt, rate, gigabits, rc)
				}
				if rate, trips := rampUp(rc, rtt, mtu); rate < gigabits || trips > 12 {
					t.Errorf("RC at %v reaches %.0f of %v Gb/s after %d round trips", rtt, rate, gigabits, trips)
				}
			}
		}
	}
}

// rampUp lets the sender's flight and the receiver's room grow on an empty path, until neither does. It returns the Gb/s then.
func rampUp(plan Plan, rtt time.Duration, mtu int) (rate float64, roundTrips int) {
	room, flight := Room{Plan: plan, RTT: rtt}, Flight{RTT: rtt, MTU: mtu, Depth: plan.Slots()}
	now, arrived, sent := time.Unix(0, 0), int64(0), 0
	for {
		next := min(flight.Blocks(), room.Messages(arrived, now))
		if next == sent {
			return carried(sent, rtt), roundTrips
		}
		for range next {
			flight.Observe(blockBytes, rtt)
		}
		now, arrived, sent = now.Add(rtt+hostDelay+1), arrived+int64(next), next
		roundTrips++
	}
}

func TestLittleLockedMemoryGivesUDOneLane(t *testing.T) {
	if plan := PlanRDMA(RDMAUD, Limits{BitsPerSecond: 100e9, Blocks: 13}, time.Millisecond, 4096, 0); plan.Lanes != 1 {
		t.Errorf("%+v", plan)
	}
}

func TestAnyLimitsGiveAPlanThatCanBeOpened(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := rapid.Make[Limits]().Draw(t, "limits").With(rapid.Make[Limits]().Draw(t, "the peer's"))
		transport, rtt := rapid.SampledFrom([]string{RDMA, RDMAUD}).Draw(t, "transport"), rapid.Int64Range(0, int64(MaxRTT)).Draw(t, "rtt")
		p := PlanRDMA(transport, limits, time.Duration(rtt), 256<<rapid.IntRange(0, 4).Draw(t, "mtu"), 0)
		if p.Lanes < 1 || p.Lanes > MaxLanes || p.Width < 1 || p.Width > MaxWidth || p.Depth < minDepth || p.Slots() > maxDepth {
			t.Fatalf("%+v", p)
		}
	})
}

func TestQUICWindowFollowsThePath(t *testing.T) {
	const rtt = 50 * time.Millisecond
	near, far, farthest := QUICWindow(0), QUICWindow(rtt), QUICWindow(time.Hour)
	if near < 4*blockBytes || far <= near || 2*float64(far)/rtt.Seconds() < 0.99*quicRate || farthest != quicWindow {
		t.Errorf("the windows are %d, %d and %d", near, far, farthest)
	}
}

func TestPlanFollowsTheRoundTrip(t *testing.T) {
	near, far := PlanRDMA(RDMA, softRoCE, 100*time.Microsecond, 4096, 0), PlanRDMA(RDMA, softRoCE, 100*time.Millisecond, 4096, 0)
	if near.Lanes < 2 || far.Lanes <= near.Lanes || far.Depth*blockBytes < 2*far.Lanes*SoftWindow*4096 || far.Timeout < 400*time.Millisecond+near.Timeout-time.Millisecond {
		t.Errorf("near %+v, far %+v", near, far)
	}
	if one := PlanRDMA(RDMA, softRoCE, 100*time.Millisecond, 1024, 1); one.Lanes != 1 || one.Depth != minDepth {
		t.Errorf("with one lane: %+v", one)
	}
}

func TestFlightGrowsUntilAQueueBuilds(t *testing.T) {
	const rtt, perBlock = 100 * time.Millisecond, 2 * time.Millisecond
	f := Flight{RTT: rtt, MTU: 4096, Depth: 1000}
	for range 2000 {
		f.Observe(blockBytes, max(rtt, time.Duration(f.Blocks())*perBlock))
	}
	if fills := int(rtt / perBlock); f.Blocks() < fills || f.Blocks() > 3*fills {
		t.Errorf("%d blocks are in flight, and %d fill the path", f.Blocks(), fills)
	}
}

func TestMessagesGrowWithTheRoundTrip(t *testing.T) {
	const ms = time.Millisecond
	for rtt, want := range map[time.Duration]int{0: 1, 10 * ms: 1, 30 * ms: 2, 60 * ms: 3, 100 * ms: 3, time.Hour: MaxWidth} {
		if rc, ud := PlanRDMA(RDMA, softRoCE, rtt, 4096, 0), PlanRDMA(RDMAUD, softRoCE, rtt, 4096, 0); rc.Width != want || ud.Width != 1 {
			t.Errorf("at %v a message has %d blocks on RC, want %d, and %d on UD", rtt, rc.Width, want, ud.Width)
		}
	}
}

func TestSmallPacketsKeepMessagesSmall(t *testing.T) {
	for mtu, want := range map[int]int{256: 1, 1024: 1, 2048: 1, 4096: 3} {
		if got := PlanRDMA(RDMA, softRoCE, time.Second, mtu, 0).Width; got != want {
			t.Errorf("with packets of %d bytes a message has %d blocks, want %d", mtu, got, want)
		}
	}
}

func TestAnEndWithFewSlotsNarrowsItsMessages(t *testing.T) {
	far := PlanRDMA(RDMA, softRoCE, 100*time.Millisecond, 4096, 0)
	for slots, want := range map[int]int{0: 1, 13: 1, 2*far.Depth - 1: 1, 2 * far.Depth: 2, 995: 3, 1 << 20: 3} {
		if got := far.WidthWithin(slots); got != want {
			t.Errorf("with %d slots a message has %d blocks, want %d", slots, got, want)
		}
	}
}

func TestBlocksSpreadOverThePairsBeforeTheyGather(t *testing.T) {
	plan := PlanRDMA(RDMA, softRoCE, 100*time.Millisecond, 4096, 0)
	f := Flight{RTT: 100 * time.Millisecond, MTU: 4096, Depth: plan.Slots()}
	for range plan.Slots() {
		if width := f.Width(plan); width < 1 || width > 1 && f.Blocks()/width < 2*plan.Lanes {
			t.Fatalf("%d blocks are in flight on %d pairs, %d to a message", f.Blocks(), plan.Lanes, width)
		}
		f.Observe(blockBytes, f.RTT)
	}
	if f.Width(plan) != plan.Width {
		t.Errorf("on an empty path a message has %d of %d blocks", f.Width(plan), plan.Width)
	}
}

func TestRoomFollowsTheArrivals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rtt := time.Duration(rapid.IntRange(0, 400).Draw(t, "ms")) * time.Millisecond
		plan := PlanRDMA(RDMA, softRoCE, rtt, 256<<rapid.IntRange(0, 4).Draw(t, "mtu"), rapid.IntRange(0, MaxLanes).Draw(t, "lanes"))
		if plan.Width < 1 || plan.Slots() > maxWideSlots || plan.WidthWithin(maxWideSlots) != plan.Width {
			t.Fatalf("%+v does not fit an end with all the memory that it may use", plan)
		}
		room, now := Room{Plan: plan, RTT: rtt}, time.Unix(0, 0)
		idle := room.Messages(0, now)
		now = now.Add(time.Minute)
		if room.Messages(1, now) != idle || idle < min(plan.Lanes, plan.Depth) || idle > max(plan.Depth/plan.Width, plan.Lanes+minDepth) {
			t.Fatalf("%+v starts with room for %d, and has %d after one message", plan, idle, room.Messages(1, now))
		}
		// The sender uses all its credit in a round trip and a half.
		messages, arrived := idle, int64(1)
		for range 3 {
			arrived, now = arrived+int64(messages), now.Add((rtt+hostDelay)*3/2)
			messages = room.Messages(arrived, now)
		}
		if messages != plan.Depth {
			t.Fatalf("%+v has room for %d under load", plan, messages)
		}
	})
}
