package datagram

import (
	"slices"
	"sync"
	"time"

	"haul/pipeline"
)

const (
	// A batch is the packets that leave together and ask for one acknowledgement. It holds what is due in batchTime.
	minBatch, maxBatch = 4, 64
	batchTime          = time.Millisecond
	// Senders that have fallen behind the pace may make up for paceSlack in a burst. Timers are late by about half of that.
	paceSlack = 2500 * time.Microsecond
	// never is the time of something that is not due.
	never = time.Duration(1<<63 - 1)
)

// pacer gives a group's senders their turns, at the rate and within the window of their one rate control.
type pacer struct {
	// mu guards the pacer and all its senders.
	mu sync.Mutex
	// control is nil until there is a sender.
	control  *rateControl
	inFlight int
	nextSend time.Duration
	// line has the senders that have something to send. Only the first watches the clock and the window.
	line []*Sender
}

// turn puts a sender in line, and returns the time from which it may send. It is woken when that is no longer never.
func (p *pacer) turn(s *Sender) time.Duration {
	if !slices.Contains(p.line, s) {
		p.line = append(p.line, s)
	}
	if p.line[0] != s || p.inFlight >= p.control.window() {
		return never
	}
	return p.nextSend
}

// depth is about how many blocks the senders hold until those have been acknowledged. It takes the lock itself.
func (p *pacer) depth() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return 2 * p.control.window() / pipeline.Payload
}

// batchSize is how many packets of that size may leave in a turn.
func (p *pacer) batchSize(mtu int) int {
	return min(max(int(p.control.rate*batchTime.Seconds())/mtu, minBatch), maxBatch)
}

// spend ends the turn of a sender that has sent so many bytes.
func (p *pacer) spend(s *Sender, bytes int, now time.Duration) {
	p.inFlight += bytes
	p.nextSend = max(p.nextSend, now-paceSlack) + p.control.noteSent(bytes, now)
	p.leave(s)
}

// leave takes a sender out of the line, if it is there.
func (p *pacer) leave(s *Sender) {
	if i := slices.Index(p.line, s); i >= 0 {
		p.line = slices.Delete(p.line, i, i+1)
		p.wakeFirst()
	}
}

// release takes bytes out of flight.
func (p *pacer) release(bytes int) {
	wasFull := p.inFlight >= p.control.window()
	p.inFlight -= bytes
	if wasFull {
		p.wakeFirst()
	}
}

func (p *pacer) wakeFirst() {
	if len(p.line) > 0 {
		p.line[0].wake.Raise()
	}
}
