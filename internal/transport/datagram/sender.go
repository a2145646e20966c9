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
	minPingDelay, maxPingDelay = 5 * time.Millisecond, 500 * time.Millisecond
	// silenceLimit, plus a few round trips, is how long nothing may get through.
	silenceLimit = 10 * time.Second
)

// Sender is the sending end of a lane.
type Sender struct {
	config  Config
	port    Port
	group   *Group
	pacer   *pacer
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup
	// wake wakes sendLoop, and room wakes Send.
	wake, room async.Signal

	// The pacer's lock guards the rest.
	//
	// blocks have not been fully acknowledged. unsent are those of them that have
	// fragments which were never sent.
	blocks, unsent []*outBlock
	nextBlock      uint64
	limit          uint64
	// leaving, unless nil, is the block whose slot the port is reading. It keeps that slot whatever the peer
	// acknowledges meanwhile, or else the peer could be sent the data of the slot's next owner.
	leaving *outBlock
	// outstanding are the packets up to lastPacket, from the oldest that has neither arrived nor been declared lost.
	// They move through records, and back to its start when they reach its end.
	outstanding, records []sentPacket
	lastPacket           uint64
	inFlight             int
	lost                 []fragment

	// isSilent says that the lane only pings, since acknowledgements have stopped. The pacer does not count inFlight meanwhile.
	isSilent bool

	highest   uint64
	latestRTT time.Duration
	// These are times on the group's clock.
	lastSend, lastProgress time.Duration
	pings                  int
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

// sentPacket records one transmission. Its fragment is zero for a ping.
type sentPacket struct {
	fragment
	sent time.Duration
	// totals are the group's, up to this packet.
	totals  mark
	arrived bool
}

// NewSender owns the port. The caller must call Close.
func (g *Group) NewSender(port Port, config Config) *Sender {
	s := &Sender{config: config, port: port, group: g, pacer: &g.pacer, latestRTT: g.rtt, wake: async.NewSignal(), room: async.NewSignal()}
	g.pacer.mu.Lock()
	if g.pacer.control == nil {
		g.pacer.control = newRateControl(config.MTU, g.rtt)
		g.pacer.control.expectsLoss = g.ExpectsLoss
	}
	g.pacer.mu.Unlock()
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	s.workers.Go(func() {
		s.fail(s.sendLoop())
		s.giveUpTurns()
	})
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
	slot.Ring().Need(pipeline.ShareFor(s.pacer.depth()))
	s.pacer.mu.Lock()
	if s.ctx.Err() != nil {
		slot.Release()
	} else {
		if len(s.blocks) == 0 {
			s.lastProgress = s.group.now()
		}
		b := &outBlock{number: s.nextBlock, slot: slot, size: slot.Len, unacked: slot.Len}
		s.nextBlock, s.blocks, s.unsent = s.nextBlock+1, append(s.blocks, b), append(s.unsent, b)
		s.wake.Raise()
	}
	for s.ctx.Err() == nil && (len(s.unsent) > 1 || s.config.Depth > 0 && len(s.blocks) >= s.config.Depth) {
		s.pacer.mu.Unlock()
		select {
		case <-s.room:
		case <-s.ctx.Done():
		}
		s.pacer.mu.Lock()
	}
	s.pacer.mu.Unlock()
	return context.Cause(s.ctx)
}

// sendLoop sends what is due, and sleeps until more is.
func (s *Sender) sendLoop() error {
	var headers [maxBatch][maxHeaderSize]byte
	var described [maxBatch]header
	var batch [maxBatch]Datagram
	timer := time.NewTimer(0)
	defer timer.Stop()
	for s.ctx.Err() == nil {
		s.pacer.mu.Lock()
		s.noteLeft()
		now := s.group.now()
		slot, packets, due := s.plan(now, described[:0])
		silent := len(s.blocks) > 0 && now-s.lastProgress > silenceLimit+10*s.group.rtt
		s.pacer.mu.Unlock()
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
			batch[i].Payload = nil
			if start, end := s.config.span(packets[i].fragment, packets[i].size); slot != nil {
				batch[i].Payload = slot.Body()[start:end]
			}
			batch[i].Header = packets[i].encode(&headers[i], batch[i].Payload, &s.config)
		}
		if err := s.port.Send(slot, batch[:len(packets)]); err != nil {
			return err
		}
	}
	return nil
}

// giveUpTurns leaves the line and the window to the group's other senders. Later acknowledgements are ignored.
func (s *Sender) giveUpTurns() {
	s.pacer.mu.Lock()
	defer s.pacer.mu.Unlock()
	s.fallSilent()
	s.inFlight, s.outstanding = 0, nil
}

// detectSilence keeps a lane whose packets all vanish from holding up the group's other lanes.
func (s *Sender) detectSilence(now time.Duration) {
	if s.inFlight > 0 && s.firstOutstanding() > s.highest && now-s.outstanding[0].sent > 4*s.latestRTT+maxPingDelay {
		s.fallSilent()
	}
}

func (s *Sender) fallSilent() {
	if !s.isSilent {
		s.isSilent = true
		s.pacer.leave(s)
		s.pacer.release(s.inFlight)
	}
}

// plan returns the packets to send now, which are fragments of one block or a ping. If there are none, due says when to call it again.
func (s *Sender) plan(now time.Duration, packets []header) (_ *pipeline.Slot, _ []header, due time.Duration) {
	due = s.detectLoss(now)
	s.detectSilence(now)
	if block := s.peek().block; block != nil && !s.isSilent {
		turn := s.pacer.turn(s)
		if turn <= now {
			s.leaving = block
			return block.slot, s.takeBatch(block, now, packets), 0
		}
		due = min(due, turn)
	}
	if len(s.blocks) == 0 {
		return nil, nil, due
	}
	// The answer to a ping shows which earlier packets were lost, and replaces an acknowledgement that was lost.
	ping := s.lastSend + min(max(s.latestRTT/4, minPingDelay)<<min(s.pings, 10), maxPingDelay)
	if s.inFlight == 0 && s.peek().block != nil { // It only waits for its turn, and shows that the lane is alive.
		ping = s.lastSend + maxPingDelay
	}
	if now < ping {
		return nil, nil, min(due, ping)
	}
	s.pings++
	return nil, append(packets, s.recordSent(sentPacket{sent: now})), 0
}

// takeBatch uses the sender's turn on fragments of one block.
func (s *Sender) takeBatch(block *outBlock, now time.Duration, packets []header) []header {
	size, before, totals := s.pacer.batchSize(s.config.MTU), s.inFlight, s.pacer.control.mark(now)
	for len(packets) < size && s.peek().block == block {
		packets = append(packets, s.recordSent(sentPacket{fragment: s.pop(), sent: now, totals: totals}))
		totals.sent += float64(s.config.MTU)
	}
	s.pacer.spend(s, s.inFlight-before, now)
	s.pings = 0
	return packets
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

func (s *Sender) recordSent(p sentPacket) header {
	if len(s.outstanding) == cap(s.outstanding) {
		if len(s.outstanding) >= len(s.records)/2 {
			s.records = make([]sentPacket, 4*len(s.outstanding)+maxBatch)
		}
		s.outstanding = append(s.records[:0], s.outstanding...)
	}
	s.lastPacket, s.lastSend, s.outstanding = s.lastPacket+1, p.sent, append(s.outstanding, p)
	h := header{number: s.lastPacket, sent: p.sent, block: s.nextBlock}
	if p.block != nil {
		h.block, h.size, h.fragment = p.block.number, p.block.size, p.index
		s.inFlight += s.bytesOf(p.fragment)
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
	patience := s.latestRTT + max(s.latestRTT/4, time.Millisecond)
	for ; len(s.outstanding) > 0; s.outstanding = s.outstanding[1:] {
		p := &s.outstanding[0]
		switch {
		case p.block == nil:
		case p.arrived:
			s.pacer.control.noteFate(p)
		case s.firstOutstanding() > s.highest:
			return never
		case now < p.sent+patience:
			return p.sent + patience
		default:
			s.pacer.control.noteFate(p)
			s.lost = append(s.lost, p.fragment)
			s.inFlight -= s.bytesOf(p.fragment)
			s.pacer.release(s.bytesOf(p.fragment))
		}
	}
	return never
}

func (s *Sender) handleAck(packet []byte) {
	var a ack
	decoded := a.decode(packet, &s.config)
	if !decoded {
		return
	}
	s.pacer.mu.Lock()
	defer s.pacer.mu.Unlock()
	if a.highest > s.lastPacket {
		return
	}
	now, before, first := s.group.now(), s.inFlight, s.firstOutstanding()
	s.limit = max(s.limit, a.limit)
	if s.isSilent {
		s.isSilent = false
		s.pacer.inFlight += s.inFlight
	}
	for n := max(first, max(a.highest, ackedRange)-ackedRange+1); n <= a.highest; n++ {
		if p := &s.outstanding[n-first]; p.block != nil && !p.arrived && a.arrived.has(n) {
			p.arrived = true
			s.noteArrived(p.fragment)
		}
	}
	if s.inFlight < before || (before == 0 && len(s.lost) == 0) {
		s.lastProgress = now
	}
	s.pacer.release(before - s.inFlight)
	s.pacer.control.noteDelivered(before - s.inFlight)
	if a.highest > s.highest && a.highest >= first {
		s.noteRoundTrip(&s.outstanding[a.highest-first], now)
	}
	s.highest = max(s.highest, a.highest)
}

// noteRoundTrip takes the latest packet that an acknowledgement names. A ping, being short and alone, says too little of the queue.
func (s *Sender) noteRoundTrip(p *sentPacket, now time.Duration) {
	s.latestRTT = now - p.sent
	if p.block == nil {
		return
	}
	window := s.pacer.control.window()
	s.pacer.control.noteRoundTrip(p.sent, p.totals, now)
	if s.pacer.control.window() > window {
		s.pacer.wakeFirst()
	}
}

// noteArrived is called once for each fragment, as only one packet at a time carries it.
func (s *Sender) noteArrived(f fragment) {
	bytes := s.bytesOf(f)
	s.inFlight -= bytes
	f.block.unacked -= bytes
	s.releaseIfDone(f.block)
}

// noteLeft is called when the port has read the last batch.
func (s *Sender) noteLeft() {
	block := s.leaving
	s.leaving = nil
	if block != nil {
		s.releaseIfDone(block)
	}
}

func (s *Sender) releaseIfDone(block *outBlock) {
	if block.unacked > 0 || block == s.leaving {
		return
	}
	i := slices.Index(s.blocks, block)
	s.blocks = slices.Delete(s.blocks, i, i+1)
	block.slot.Release()
	s.room.Raise()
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
	s.pacer.mu.Lock()
	defer s.pacer.mu.Unlock()
	for _, b := range s.blocks {
		b.slot.Release()
	}
	s.blocks = nil
	return nil
}
