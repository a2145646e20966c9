package datagram

import (
	"slices"
	"time"
)

const (
	minWindowPackets = 128
	// minRound is long enough to measure a rate on a short path.
	minRound    = 5 * time.Millisecond
	startupGain = 2.9
	// Startup ends after flatRounds that add less than growth.
	flatRounds = 3
	growth     = 1.25
)

// gains are the factors on the pace in successive rounds. The first probes for more bandwidth, and the second empties the queue that this has built.
var gains = [...]float64{1.25, 0.75, 1, 1, 1, 1, 1, 1}

// rateControl paces at the rate that the path has been delivering, as BBR does.
// It does not treat loss as congestion, because a long path would never recover from that.
type rateControl struct {
	mtu    int
	minRTT time.Duration
	// rates are the last rounds' deliveries, in bytes a second.
	rates [10]float64
	round int

	roundStart time.Duration
	roundBytes int
	// appLimited says that the round lacked data or a processor, and so tells little of the path.
	appLimited bool

	startupDone bool
	best        float64
	flat        int
}

// observe counts bytes that have just been acknowledged. sent is when the latest of the acknowledged packets left.
func (r *rateControl) observe(bytes int, sent, now time.Duration) {
	if rtt := max(now-sent, 1); r.minRTT == 0 || rtt < r.minRTT {
		r.minRTT = rtt
	}
	r.roundBytes += bytes
	if sent < r.roundStart || now-r.roundStart < minRound {
		return
	}
	rate := float64(r.roundBytes) / (now - r.roundStart).Seconds()
	if rate > r.bandwidth() || (!r.appLimited && rate > 0) {
		r.round++
		r.rates[r.round%len(r.rates)] = rate
		r.flat++
		if rate > r.best*growth {
			r.best, r.flat = rate, 0
		}
		if !r.startupDone && r.flat >= flatRounds {
			r.startupDone, r.round = true, 1 // The next round empties the queue that startup has built.
		}
	}
	r.roundStart, r.roundBytes, r.appLimited = now, 0, false
}

func (r *rateControl) bandwidth() float64 { return slices.Max(r.rates[:]) }

// pace is the rate to send at, in bytes a second.
func (r *rateControl) pace() float64 {
	least := minWindowPackets / 8 * float64(r.mtu) / max(r.minRTT, minRound).Seconds()
	if r.startupDone {
		return max(gains[r.round%len(gains)]*r.bandwidth(), min(least, 2*r.bandwidth()))
	}
	return max(startupGain*r.bandwidth(), 8*least)
}

// window is the most bytes to have in flight.
func (r *rateControl) window() int {
	gain := startupGain
	if r.startupDone {
		gain = 2
	}
	return max(int(gain*r.bandwidth()*(r.minRTT+minRound).Seconds()), minWindowPackets*r.mtu)
}
