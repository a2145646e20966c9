package datagram

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/transport"
	"haul/pipeline"
)

const (
	// A batch is the packets that leave together and ask for one acknowledgement.
	minBatch, maxBatch = 16, 64
	// A sender that has fallen behind its pace may make up for paceSlack in a burst.
	// If it only lacked a processor, it may make up for as much as maxCatchUp.
	paceSlack, maxCatchUp = 2 * time.Millisecond, 25 * time.Millisecond

	minPingDelay, maxPingDelay = 5 * time.Millisecond, 500 * time.Millisecond
	// silenceLimit, plus a few round trips, is how long nothing may get through.
	silenceLimit = 10 * time.Second
)

// Sender is the sending end of a lane.
type Sender struct {
	config  Config
	port    Port
	epoch   time.Time
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup
	// wake wakes sendLoop, and room wakes Send.
	wake, room async.Signal

	mu sync.Mutex
	// blocks have not been fully acknowledged. unsent are those of them that have
	// fragments which were never sent.
	blocks, unsent []*outBlock
	nextBlock      uint64
	limit          uint64
	// outstanding are the packets up to lastPacket, from the oldest that has neither arrived nor been declared lost.
	outstanding []sentPacket
	lastPacket  uint64
	inFlight    int
	lost        []fragment

	highest   uint64
	latestRTT time.Duration
	rate      rateControl
	// These are times since epoch.
	nextSend, lastSend, lastProgress time.Duration
	pings                            int
	// wasIdle says that sendLoop has, since its last batch, waited for data or for its window.
	wasIdle bool
}

type outBlock struct {
	number uint64
	slot   *pipeline.Slot
	size   int
	// next is the first fragment that was never sent, and unacked counts bytes.
	next, unacked int
}

type fragment struct {
	block *outBlock
	index int
}

// sentPacket records one transmission. Its fragment is zero for a ping, and once it has arrived.
type sentPacket struct {
	fragment
	sent time.Duration
}

// NewSender owns the port. The caller must call Close.
func NewSender(port Port, config Config) *Sender {
	s := &Sender{
		config: config, port: port, epoch: time.Now(), latestRTT: config.RTT, rate: rateControl{mtu: config.MTU},
		wake: async.NewSignal(), room: async.NewSignal(),
	}
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	s.workers.Go(func() { s.fail(s.sendLoop()) })
	s.workers.Go(func() {
		for handle := s.handleAck; s.ctx.Err() == nil; s.wake.Raise() {
			if err := port.Receive(handle); err != nil {
				s.fail(err)
			}
		}
	})
	return s
}

// Context returns a context that ends, with the cause, when the lane has failed or is closed.
func (s *Sender) Context() context.Context { return s.ctx }

// Send returns once the lane could use another block.
func (s *Sender) Send(slot *pipeline.Slot) error {
	s.mu.Lock()
	if s.ctx.Err() != nil {
		slot.Release()
	} else {
		if len(s.blocks) == 0 {
			s.lastProgress = time.Since(s.epoch)
		}
		b := &outBlock{number: s.nextBlock, slot: slot, size: slot.Len, unacked: slot.Len}
		s.nextBlock, s.blocks, s.unsent = s.nextBlock+1, append(s.blocks, b), append(s.unsent, b)
		s.wake.Raise()
	}
	for s.ctx.Err() == nil && (len(s.unsent) > 1 || len(s.blocks) >= s.config.Depth) {
		s.mu.Unlock()
		select {
		case <-s.room:
		case <-s.ctx.Done():
		}
		s.mu.Lock()
	}
	s.mu.Unlock()
	return context.Cause(s.ctx)
}

// sendLoop sends what is due, and sleeps until more is.
func (s *Sender) sendLoop() error {
	var headers [maxBatch][headerSize]byte
	var described [maxBatch]header
	var batch [maxBatch]Datagram
	timer := time.NewTimer(0)
	defer timer.Stop()
	for s.ctx.Err() == nil {
		s.mu.Lock()
		now := time.Since(s.epoch)
		slot, packets, due := s.plan(now, described[:0])
		silent := len(s.blocks) > 0 && now-s.lastProgress > silenceLimit+10*s.config.RTT
		s.mu.Unlock()
		if silent {
			return fmt.Errorf("no datagram got through for %v", silenceLimit)
		}
		if len(packets) == 0 {
			timer.Reset(due - now)
			select {
			case <-timer.C:
			case <-s.wake:
			case <-s.ctx.Done():
			}
			continue
		}
		packets[len(packets)-1].urgent = true
		for i := range packets {
			batch[i] = Datagram{Header: headers[i][:]}
			if start, end := s.config.span(packets[i].fragment, packets[i].size); slot != nil {
				batch[i].Payload = slot.Body()[start:end]
			}
			packets[i].encode(&headers[i], batch[i].Payload, s.config.Seed)
		}
		if err := s.port.Send(slot, batch[:len(packets)]); err != nil {
			return err
		}
	}
	return nil
}

// plan returns the packets to send now, which are fragments of one block or a ping. If there are none, due says when to call it again.
func (s *Sender) plan(now time.Duration, packets []header) (_ *pipeline.Slot, _ []header, due time.Duration) {
	due = s.detectLoss(now)
	block := s.peek().block
	switch {
	case block == nil:
		s.wasIdle, s.rate.appLimited = true, true
	case s.inFlight >= s.rate.window():
		s.wasIdle = true
	case now < s.nextSend:
		s.wasIdle, due = false, min(due, s.nextSend)
	default:
		s.limitCatchUp(now)
		pace, before := s.rate.pace(), s.inFlight
		size := min(max(int(pace*paceSlack.Seconds())/s.config.MTU, minBatch), maxBatch)
		for len(packets) < size && s.peek().block == block {
			packets = append(packets, s.recordSent(s.pop(), now))
		}
		s.nextSend += time.Duration(float64(s.inFlight-before) / pace * float64(time.Second))
		s.pings = 0
		return block.slot, packets, 0
	}
	if len(s.blocks) == 0 {
		return nil, nil, due
	}
	// The answer to a ping shows which earlier packets were lost, and replaces an acknowledgement that was lost.
	ping := s.lastSend + min(max(s.latestRTT/4, minPingDelay)<<min(s.pings, 10), maxPingDelay)
	if now < ping {
		return nil, nil, min(due, ping)
	}
	s.pings++
	return nil, append(packets, s.recordSent(fragment{}, now)), 0
}

// limitCatchUp bounds the burst that follows a pause. If pauses that come from
// a busy processor counted against the path, each round would lower the next one's pace.
func (s *Sender) limitCatchUp(now time.Duration) {
	slack := paceSlack
	if !s.wasIdle {
		slack = min(max(s.rate.minRTT/4, paceSlack), maxCatchUp)
		s.rate.appLimited = s.rate.appLimited || s.nextSend < now-slack
	}
	s.nextSend, s.wasIdle = max(s.nextSend, now-slack), false
}

// peek returns what is to be sent next, or the zero fragment.
func (s *Sender) peek() fragment {
	if len(s.lost) > 0 {
		return s.lost[0]
	}
	if len(s.unsent) > 0 && s.unsent[0].number < s.limit {
		return fragment{s.unsent[0], s.unsent[0].next}
	}
	return fragment{}
}

func (s *Sender) pop() fragment {
	f := s.peek()
	if len(s.lost) > 0 {
		s.lost = s.lost[1:]
		return f
	}
	f.block.next++
	if _, end := s.config.span(f.index, f.block.size); end == f.block.size {
		s.unsent = slices.Delete(s.unsent, 0, 1)
		s.room.Raise()
	}
	return f
}

func (s *Sender) recordSent(f fragment, now time.Duration) header {
	s.lastPacket, s.lastSend, s.outstanding = s.lastPacket+1, now, append(s.outstanding, sentPacket{f, now})
	h := header{number: s.lastPacket, sent: now, block: s.nextBlock}
	if f.block != nil {
		h.block, h.size, h.fragment = f.block.number, f.block.size, f.index
		s.inFlight += s.bytesOf(f)
	}
	return h
}

func (s *Sender) bytesOf(f fragment) int {
	start, end := s.config.span(f.index, f.block.size)
	return end - start
}

func (s *Sender) firstOutstanding() uint64 { return s.lastPacket + 1 - uint64(len(s.outstanding)) }

// detectLoss queues overdue fragments for sending again. It returns the time at which the next one will be overdue.
func (s *Sender) detectLoss(now time.Duration) (due time.Duration) {
	patience := s.latestRTT + max(s.rate.minRTT/4, time.Millisecond)
	for ; len(s.outstanding) > 0; s.outstanding = s.outstanding[1:] {
		f := s.outstanding[0]
		if f.block == nil {
			continue
		}
		if s.firstOutstanding() > s.highest {
			break
		}
		if now < f.sent+patience {
			return f.sent + patience
		}
		s.inFlight -= s.bytesOf(f.fragment)
		s.lost = append(s.lost, f.fragment)
	}
	return now + time.Hour
}

func (s *Sender) handleAck(packet []byte) {
	var a ack
	decoded := a.decode(packet, s.config.Seed)
	if !decoded {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.highest > s.lastPacket {
		return
	}
	now, before := time.Since(s.epoch), s.inFlight
	s.limit = max(s.limit, a.limit)
	first := s.firstOutstanding()
	for n := max(first, max(a.highest, ackedRange)-ackedRange+1); n <= a.highest; n++ {
		if f := &s.outstanding[n-first]; f.block != nil && a.arrived.has(n) {
			s.arrived(f.fragment)
			f.block = nil
		}
	}
	if s.inFlight < before || (before == 0 && len(s.lost) == 0) {
		s.lastProgress = now
	}
	if a.highest <= s.highest {
		s.rate.roundBytes += before - s.inFlight
		return
	}
	s.highest, s.latestRTT = a.highest, now-min(max(a.sent, 0), now)
	s.rate.observe(before-s.inFlight, now-s.latestRTT, now)
}

// arrived is called once for each fragment, as only one packet at a time carries it.
func (s *Sender) arrived(f fragment) {
	bytes := s.bytesOf(f)
	s.inFlight -= bytes
	f.block.unacked -= bytes
	if f.block.unacked == 0 {
		i := slices.Index(s.blocks, f.block)
		s.blocks = slices.Delete(s.blocks, i, i+1)
		f.block.slot.Release()
		s.room.Raise()
	}
}

// Receive fails, as this end sends.
func (s *Sender) Receive(transport.Inbox) error { return errors.ErrUnsupported }

// Received is zero.
func (s *Sender) Received() int64 { return 0 }

// Close releases the port and the slots.
func (s *Sender) Close() error {
	s.fail(net.ErrClosed)
	s.port.Close()
	s.workers.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.blocks {
		b.slot.Release()
	}
	s.blocks = nil
	return nil
}
