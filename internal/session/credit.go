package session

import (
	"time"

	"haul/pipeline"
)

const (
	// assumedRate, in bytes a second, sizes the first window.
	assumedRate = 4e9 / 8
	// A window holds this many round trips of data: one on the wire, one
	// whose acknowledgements are, and room for loss and for the rate to double.
	windowRoundTrips = 4
	// maxInFlight, in blocks, is enough for 100 Gb/s at 300 ms.
	maxInFlight = 1 << 15
)

// Window decides how many blocks a sender may have outstanding. On stream lanes
// the receive queue is the ring and the sockets' own buffers, so the window can
// exceed the ring by what the path holds. It follows the rate at which the
// writers drain, so that a slow disk does not leave the kernel holding the rest.
type Window struct {
	rtt     time.Duration
	ring    int64
	floor   int64
	size    int64
	since   time.Time
	drained int64
}

// NewWindow returns the window for a receive ring.
func NewWindow(rtt time.Duration, marks pipeline.Marks) *Window {
	w := &Window{rtt: rtt, ring: int64(marks.High), since: time.Now()}
	w.floor = min(int64(assumedRate*rtt.Seconds()/pipeline.Payload), maxInFlight)
	w.size = w.floor
	return w
}

// Credit returns how many blocks the sender may have sent in all, given how
// many have been written. Lanes and writers each hold some outside the ring.
func (w *Window) Credit(drained int64, lanes, writers int, now time.Time) int64 {
	if span := now.Sub(w.since); span >= max(w.rtt, 10*time.Millisecond) {
		perRoundTrip := float64(drained-w.drained) * (w.rtt + AckDelay).Seconds() / span.Seconds()
		w.size = min(max(int64(windowRoundTrips*perRoundTrip), w.floor), maxInFlight)
		w.since, w.drained = now, drained
	}
	return drained + w.ring + w.size + int64(2*lanes+writers)
}

// AckDelay is how long a receiver gathers acknowledgements into one message.
const AckDelay = 2 * time.Millisecond
