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
	// paceSlack is how far behind its pace the sender may catch up, and
	// maxCatchUp the same for time in which it only lacked the processor.
	paceSlack, maxCatchUp = 2 * time.Millisecond, 25 * time.Millisecond

	minPoke, maxPoke = 5 * time.Millisecond, 500 * time.Millisecond
	// silenceLimit, beyond a few round trips, is how long nothing may get through.
	silenceLimit = 10 * time.Second
)

// Sender is the sending end of a lane.
type Sender struct {
	config  Config
	port    Port
	epoch   time.Time
	life    context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup
	// wake is for the pump, and room for Send.
	wake, room async.Signal

	mu sync.Mutex
	// blocks are those that are not acknowledged whole, and unsent those of them
	// with fragments that were never sent.
	blocks, unsent []*outBlock
	nextBlock      uint64
	limit          uint64
	// flights are the packets up to lastPacket, from the oldest that is undecided.
	flights    []flight
	lastPacket uint64
	inFlight   int
	lost       []fragment

	highest   uint64
	latestRTT time.Duration
	rate      rateControl
	// These are times since epoch.
	nextSend, lastSend, lastProgress time.Duration
	pokes                            int
	// rested says that the pump has since waited for data or for its window.
	rested bool
}

type outBlock struct {
	number        uint64
	slot          *pipeline.Slot
	size          int
	next, unacked int // a fragment; bytes
}

type fragment struct {
	block *outBlock
	index int
}

// flight is a packet. Its fragment is zero for a poke, and once it has arrived.
type flight struct {
	fragment
	sent time.Duration
}

// NewSender owns the port. The caller must call Close.
func NewSender(port Port, config Config) *Sender {
	s := &Sender{
		config: config, port: port, epoch: time.Now(), latestRTT: config.RTT, rate: rateControl{mtu: config.MTU},
		wake: async.NewSignal(), room: async.NewSignal(),
	}
	s.life, s.fail = context.WithCancelCause(context.Background())
	s.workers.Go(func() { s.fail(s.pump()) })
	s.workers.Go(func() {
		for handle := s.hear; s.life.Err() == nil; s.wake.Raise() {
			if err := port.Receive(handle); err != nil {
				s.fail(err)
			}
		}
	})
	return s
}

// Life ends, with the cause, when the lane has failed or is closed.
func (s *Sender) Life() context.Context { return s.life }

// Send returns once the lane could use another block.
func (s *Sender) Send(slot *pipeline.Slot) error {
	s.mu.Lock()
	if s.life.Err() != nil {
		slot.Release()
	} else {
		if len(s.blocks) == 0 {
			s.lastProgress = time.Since(s.epoch)
		}
		b := &outBlock{number: s.nextBlock, slot: slot, size: slot.Len, unacked: slot.Len}
		s.nextBlock, s.blocks, s.unsent = s.nextBlock+1, append(s.blocks, b), append(s.unsent, b)
		s.wake.Raise()
	}
	for s.life.Err() == nil && (len(s.unsent) > 1 || len(s.blocks) >= s.config.Depth) {
		s.mu.Unlock()
		select {
		case <-s.room:
		case <-s.life.Done():
		}
		s.mu.Lock()
	}
	s.mu.Unlock()
	return context.Cause(s.life)
}

// pump sends what is due, and sleeps until more is.
func (s *Sender) pump() error {
	var headers [maxBatch][headerSize]byte
	var described [maxBatch]header
	var batch [maxBatch]Datagram
	timer := time.NewTimer(0)
	defer timer.Stop()
	for s.life.Err() == nil {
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
			case <-s.life.Done():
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

// plan returns packets of one block to send now, or a poke, or else when to ask again.
func (s *Sender) plan(now time.Duration, packets []header) (_ *pipeline.Slot, _ []header, due time.Duration) {
	due = s.detectLoss(now)
	block := s.peek().block
	switch {
	case block == nil:
		s.rested, s.rate.starved = true, true
	case s.inFlight >= s.rate.window():
		s.rested = true
	case now < s.nextSend:
		s.rested, due = false, min(due, s.nextSend)
	default:
		s.forgoLostTime(now)
		pace, before := s.rate.pace(), s.inFlight
		size := min(max(int(pace*paceSlack.Seconds())/s.config.MTU, minBatch), maxBatch)
		for len(packets) < size && s.peek().block == block {
			packets = append(packets, s.launch(s.pop(), now))
		}
		s.nextSend += time.Duration(float64(s.inFlight-before) / pace * float64(time.Second))
		s.pokes = 0
		return block.slot, packets, 0
	}
	if len(s.blocks) == 0 {
		return nil, nil, due
	}
	// The answer to a poke shows what was lost before it, and makes up for a lost one.
	poke := s.lastSend + min(max(s.latestRTT/4, minPoke)<<min(s.pokes, 10), maxPoke)
	if now < poke {
		return nil, nil, min(due, poke)
	}
	s.pokes++
	return nil, append(packets, s.launch(fragment{}, now)), 0
}

// forgoLostTime bounds the burst that follows a pause. If a busy processor's
// pauses were charged to the path, each round would lower the next one's pace.
func (s *Sender) forgoLostTime(now time.Duration) {
	slack := paceSlack
	if !s.rested {
		slack = min(max(s.rate.minRTT/4, paceSlack), maxCatchUp)
		s.rate.starved = s.rate.starved || s.nextSend < now-slack
	}
	s.nextSend, s.rested = max(s.nextSend, now-slack), false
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

func (s *Sender) launch(f fragment, now time.Duration) header {
	s.lastPacket, s.lastSend, s.flights = s.lastPacket+1, now, append(s.flights, flight{f, now})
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

func (s *Sender) firstFlight() uint64 { return s.lastPacket + 1 - uint64(len(s.flights)) }

// detectLoss queues what is overdue, and returns when the next packet will be.
func (s *Sender) detectLoss(now time.Duration) (due time.Duration) {
	patience := s.latestRTT + max(s.rate.minRTT/4, time.Millisecond)
	for ; len(s.flights) > 0; s.flights = s.flights[1:] {
		f := s.flights[0]
		if f.block == nil {
			continue
		}
		if s.firstFlight() > s.highest {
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

func (s *Sender) hear(packet []byte) {
	var a ack
	if !a.decode(packet, s.config.Seed) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.highest > s.lastPacket {
		return
	}
	now, before := time.Since(s.epoch), s.inFlight
	s.limit = max(s.limit, a.limit)
	first := s.firstFlight()
	for n := max(first, max(a.highest, remembered)-remembered+1); n <= a.highest; n++ {
		if f := &s.flights[n-first]; f.block != nil && a.arrived.has(n) {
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
