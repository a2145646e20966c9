package negotiate

import (
	"slices"
	"testing"
	"time"
)

// lossPeriod is what 16 lanes did in a round trip: the packets that they sent and
// resent, how many of the lanes resent any, and the queue in milliseconds.
type lossPeriod struct {
	sent, resent, losers int64
	queue                float64
}

func (p lossPeriod) traffic(rtt time.Duration, yields bool) (lanes []Traffic) {
	const count, packet = 16, 1448
	for i := range int64(count) {
		lane := Traffic{Sent: p.sent * packet / count, Packet: packet, LeastRTT: rtt, Yields: yields}
		lane.Delivered, lane.Queueing = lane.Sent, time.Duration(p.queue*float64(time.Millisecond))
		if i < p.losers {
			lane.Resent = p.resent * packet / p.losers
		}
		lanes = append(lanes, lane)
	}
	return lanes
}

func TestRandomLossIsToldFromOverflow(t *testing.T) {
	const far, never = 100 * time.Millisecond, -1
	// The first four are the starts of cubic on emulated links.
	slight := []lossPeriod{{600, 0, 0, 0.3}, {1084, 0, 0, 0.5}, {2144, 2, 2, 0.8}, {4168, 2, 2, 1.6}}
	heavy := []lossPeriod{{216, 1, 1, 0.1}, {229, 6, 5, 0}, {307, 9, 9, 0.1}}
	longQueue := []lossPeriod{{4954, 0, 0, 2}, {8966, 211, 3, 9.4}, {10412, 1970, 13, 17.5}, {7976, 32, 1, 6.5}, {8459, 0, 0, 1.9}}
	shortQueue := []lossPeriod{{284, 0, 0, 0.3}, {352, 44, 11, 0.3}, {294, 95, 14, 0.3}, {331, 46, 7, 1.2}, {343, 5, 4, 1.3}, {335, 1, 1, 1.2}}
	for name, c := range map[string]struct {
		periods []lossPeriod
		rtt     time.Duration
		bbr     bool
		want    int
	}{
		"slight random loss":           {periods: slight, rtt: far, want: 2},
		"heavy random loss":            {periods: heavy, rtt: far, want: 0},
		"random loss with BBR":         {periods: heavy, rtt: far, bbr: true, want: never},
		"loss that lanes make up for":  {periods: heavy, rtt: time.Millisecond / 2, want: never},
		"a long queue overflows":       {periods: longQueue, rtt: far, want: never},
		"a short queue overflows":      {periods: shortQueue, rtt: far, want: never},
		"single losses, a full queue":  {periods: slices.Repeat([]lossPeriod{{8400, 3, 3, 24}}, 20), rtt: far, want: never},
		"lasting loss, with jitter":    {periods: slices.Repeat([]lossPeriod{{300, 9, 9, 12}}, 20), rtt: far, want: 7},
		"a queue that has just gone":   {periods: []lossPeriod{{8400, 0, 0, 24}, {6000, 3, 3, 1}}, rtt: far, want: never},
		"random loss after overflow":   {periods: slices.Concat(longQueue, slices.Repeat(heavy, 4)), rtt: far, want: 11},
		"a stray loss after overflows": {periods: slices.Concat(longQueue, slices.Repeat(slight[:3], 9)), rtt: far, want: never},
	} {
		var w LossWatch
		if got := slices.IndexFunc(c.periods, func(p lossPeriod) bool { return w.Observe(p.traffic(c.rtt, !c.bbr)) }); got != c.want {
			t.Errorf("%s: TCP is held back from period %d, want %d", name, got, c.want)
		}
	}
}

func TestLanesThatOpenBehindAQueueDoNotHideIt(t *testing.T) {
	var w LossWatch
	w.Observe(lossPeriod{sent: 800}.traffic(100*time.Millisecond, true))
	if w.Observe(lossPeriod{800, 8, 8, 0}.traffic(120*time.Millisecond, true)) {
		t.Error("loss behind a queue of 20 ms counts as random")
	}
}
