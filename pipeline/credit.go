package pipeline

import (
	"time"
)

const (
	// assumedRate, in bytes a second, sizes the smallest window.
	assumedRate = 4e9 / 8
	// A window holds this many round trips of data: one on the wire, one
	// whose acknowledgements are, and room for loss and for the rate to double.
	windowRoundTrips = 4
	// maxInFlight, in blocks, is enough for 100 Gb/s at 300 ms.
	maxInFlight = 1 << 15
)

// CreditWindow is how a receiver decides how many blocks its sender may have in flight.
// On stream lanes the receive queue is the ring and the sockets' own buffers, so the window can
// exceed the ring by what the path holds. It follows the rate at which the
// writers work, so that a slow disk does not leave the kernel holding the rest.
// The zero value is ready.
type CreditWindow struct {
	rate    float64 // blocks a second
	since   time.Time
	written int64
}

// Credit returns how many blocks the sender may have sent in all, given how
// many have been written and how many the receiver's stages can hold.
func (w *CreditWindow) Credit(written int64, held int, rtt time.Duration, now time.Time) int64 {
	if span := now.Sub(w.since); span >= max(rtt, 10*time.Millisecond) {
		w.rate = float64(written-w.written) / span.Seconds()
		w.since, w.written = now, written
	}
	inFlight := max(windowRoundTrips*w.rate*(rtt+AckDelay).Seconds(), assumedRate/Payload*rtt.Seconds())
	return written + int64(held) + int64(min(inFlight, maxInFlight))
}

// AckDelay is how long a receiver gathers acknowledgements into one message.
const AckDelay = 2 * time.Millisecond
