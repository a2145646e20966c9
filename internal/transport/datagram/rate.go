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

// gains probe for more, drain the queue that this built, and then cruise.
var gains = [...]float64{1.25, 0.75, 1, 1, 1, 1, 1, 1}

// rateControl paces at the rate that the path has been delivering, as BBR does.
// It does not take loss for congestion, which a long path would never recover from.
type rateControl struct {
	mtu    int
	minRTT time.Duration
	// rates are the last rounds' deliveries, in bytes a second.
	rates [10]float64
	round int

	roundStart time.Duration
	roundBytes int
	// starved says that the round lacked data or a processor, and so tells little of the path.
	starved bool

	cruising bool
	best     float64
	flat     int
}

// observe takes bytes that were acknowledged now, by a packet that was sent then.
func (r *rateControl) observe(bytes int, sent, now time.Duration) {
	if rtt := max(now-sent, 1); r.minRTT == 0 || rtt < r.minRTT {
		r.minRTT = rtt
	}
	r.roundBytes += bytes
	if sent < r.roundStart || now-r.roundStart < minRound {
		return
	}
	rate := float64(r.roundBytes) / (now - r.roundStart).Seconds()
	if rate > r.bandwidth() || (!r.starved && rate > 0) {
		r.round++
		r.rates[r.round%len(r.rates)] = rate
		r.flat++
		if rate > r.best*growth {
			r.best, r.flat = rate, 0
		}
		if !r.cruising && r.flat >= flatRounds {
			r.cruising, r.round = true, 1 // begin by draining
		}
	}
	r.roundStart, r.roundBytes, r.starved = now, 0, false
}

func (r *rateControl) bandwidth() float64 { return slices.Max(r.rates[:]) }

// pace is the rate to send at, in bytes a second.
func (r *rateControl) pace() float64 {
	least := minWindowPackets / 8 * float64(r.mtu) / max(r.minRTT, minRound).Seconds()
	if r.cruising {
		return max(gains[r.round%len(gains)]*r.bandwidth(), min(least, 2*r.bandwidth()))
	}
	return max(startupGain*r.bandwidth(), 8*least)
}

// window is the most bytes to have in flight.
func (r *rateControl) window() int {
	gain := startupGain
	if r.cruising {
		gain = 2
	}
	return max(int(gain*r.bandwidth()*(r.minRTT+minRound).Seconds()), minWindowPackets*r.mtu)
}
