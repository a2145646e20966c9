package negotiate

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestQUICWindowFollowsThePath(t *testing.T) {
	const rtt = 50 * time.Millisecond
	near, far, farthest := QUICWindow(0), QUICWindow(rtt), QUICWindow(time.Hour)
	if near < 4*blockBytes || far <= near || 2*float64(far)/rtt.Seconds() < 0.99*quicRate || farthest != quicWindow {
		t.Errorf("the windows are %d, %d and %d", near, far, farthest)
	}
}

func TestPlanFollowsTheRoundTrip(t *testing.T) {
	near, far := PlanRDMA(RDMA, 100*time.Microsecond, 4096, 0), PlanRDMA(RDMA, 100*time.Millisecond, 4096, 0)
	if near.Lanes < 2 || far.Lanes <= near.Lanes || far.Depth*blockBytes < 2*far.Lanes*rcWindow*4096 || far.Timeout < 400*time.Millisecond+near.Timeout-time.Millisecond {
		t.Errorf("near %+v, far %+v", near, far)
	}
	if one := PlanRDMA(RDMA, 100*time.Millisecond, 1024, 1); one.Lanes != 1 || one.Depth != minDepth {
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
		if rc, ud := PlanRDMA(RDMA, rtt, 4096, 0), PlanRDMA(RDMAUD, rtt, 4096, 0); rc.Width != want || ud.Width != 1 {
			t.Errorf("at %v a message has %d blocks on RC, want %d, and %d on UD", rtt, rc.Width, want, ud.Width)
		}
	}
}

func TestSmallPacketsKeepMessagesSmall(t *testing.T) {
	for mtu, want := range map[int]int{256: 1, 1024: 1, 2048: 1, 4096: 3} {
		if got := PlanRDMA(RDMA, time.Second, mtu, 0).Width; got != want {
			t.Errorf("with packets of %d bytes a message has %d blocks, want %d", mtu, got, want)
		}
	}
}

func TestAnEndWithFewSlotsNarrowsItsMessages(t *testing.T) {
	far := PlanRDMA(RDMA, 100*time.Millisecond, 4096, 0)
	for slots, want := range map[int]int{0: 1, 13: 1, 2*far.Depth - 1: 1, 2 * far.Depth: 2, 995: 3, 1 << 20: 3} {
		if got := far.WidthWithin(slots); got != want {
			t.Errorf("with %d slots a message has %d blocks, want %d", slots, got, want)
		}
	}
}

func TestBlocksSpreadOverThePairsBeforeTheyGather(t *testing.T) {
	plan := PlanRDMA(RDMA, 100*time.Millisecond, 4096, 0)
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
		plan := PlanRDMA(RDMA, rtt, 256<<rapid.IntRange(0, 4).Draw(t, "mtu"), rapid.IntRange(0, MaxLanes).Draw(t, "lanes"))
		if plan.Width < 1 || plan.Slots() > maxDepth || plan.WidthWithin(maxDepth) != plan.Width {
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
			arrived, now = arrived+int64(messages), now.Add(rtt*3/2+1)
			messages = room.Messages(arrived, now)
		}
		if messages != plan.Depth {
			t.Fatalf("%+v has room for %d under load", plan, messages)
		}
	})
}
