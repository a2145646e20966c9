package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/session"
	"haul/internal/wire"
)

// flights are the blocks between their read and their acknowledgement. The
// sender's mu guards them.
type flights struct {
	unacked map[uint64]*block
	lastSeq uint64
	// spent counts the transmissions that have used the receiver's credit.
	spent, credit int64
	creditRoom    sync.Cond
	// latency is the usual time from sending a block to hearing of it.
	latency time.Duration
}

type flight struct {
	seq  uint64
	lane uint32 // 0 until it is sent
	sent time.Time
	// copyOf is the block that this one repeats, and copies how many came before.
	copyOf uint64
	copies int
	// repeat is the block that repeats this one, unless it has been recycled since.
	repeat *block
	// covered says that another block answers for this one's data.
	covered bool
}

// feed is the network stage for one lane. Lanes pull from the ring, so that a
// faster one takes more.
func (s *sender) feed(ctx context.Context, lane session.Lane) {
	for s.Session.AwaitTurn(lane) {
		slot, err := s.ring.Next()
		if err != nil {
			return
		}
		if !s.Session.HasTurn(lane) { // it lost that while it waited
			s.ring.Put(slot)
			continue
		}
		if !s.throttle(ctx, slot.Len) || s.awaitShare(ctx, slot.Len, &s.throttled) != nil || !s.depart(slot.Tag, lane.ID) {
			slot.Release()
			return
		}
		if lane.Send(slot) != nil {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reclaim(lane.ID)
}

func (s *sender) throttle(ctx context.Context, bytes int) bool {
	if s.limiter == nil {
		return true
	}
	now := time.Now()
	delay := s.limiter.ReserveN(now, min(bytes, s.blockLimit)).DelayFrom(now)
	if delay == 0 {
		return true
	}
	s.throttled.Add(1)
	defer s.throttled.Add(-1)
	return async.Sleep(ctx, delay) == nil
}

// depart waits for a credit and notes which lane takes a block.
func (s *sender) depart(seq uint64, lane uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopped && s.spent >= s.credit {
		s.creditRoom.Wait()
	}
	if s.stopped {
		return false
	}
	s.spent++
	b := s.unacked[seq]
	b.lane, b.sent = lane, time.Now()
	return true
}

func (s *sender) acknowledged(ack *wire.Ack) {
	for _, id := range ack.LostLanes {
		s.Session.CloseLane(id)
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seq := range ack.Blocks {
		b := s.unacked[seq]
		if b == nil || b.lane == 0 {
			s.spent++ // it was written off with its lane, and used its credit after all
			continue
		}
		if repeat := b.repeat; repeat != nil && repeat.copyOf == seq {
			repeat.covered = true
		}
		if took := now.Sub(b.sent); s.latency == 0 {
			s.latency = took
		} else {
			s.latency += (took - s.latency) / 16
		}
		delete(s.unacked, seq)
		s.recycle(b)
	}
	for _, id := range ack.LostLanes {
		s.reclaim(id)
	}
	s.credit, s.listCredit = max(s.credit, ack.Credit), max(s.listCredit, ack.ListCredit)
	s.creditRoom.Broadcast()
	s.listRoom.Signal()
}

// reclaim takes back the credit and the blocks of a lane that has died.
func (s *sender) reclaim(lane uint32) {
	for seq, b := range s.unacked {
		if b.lane != lane || lane == 0 {
			continue
		}
		if !b.covered {
			s.sendAgain(b)
		}
		s.spent--
		delete(s.unacked, seq)
		s.recycle(b)
	}
	s.creditRoom.Broadcast()
}

func (s *sender) sendAgain(b *block) {
	repeat := s.newBlock()
	repeat.pieces = append(repeat.pieces, b.pieces...)
	repeat.copyOf, repeat.copies = b.seq, b.copies+1
	b.repeat, b.covered = repeat, true
	s.again = append(s.again, repeat)
	s.work.Signal()
}

const (
	// Nearby, a late block is more likely a busy processor's doing than a lane's.
	nearbyPatience = 500 * time.Millisecond
	// firstPatience applies until a block has been acknowledged.
	firstPatience = 5 * time.Second
)

// watchStragglers gives lanes that have nothing left to do the blocks that are
// overdue on others, so that one slow or silent lane cannot hold the job up.
func (s *sender) watchStragglers(ctx context.Context) error {
	ticker := s.Session.NewTicker(max(s.Session.RTT()/8, 10*time.Millisecond))
	for ticker.Wait(ctx) {
		now := time.Now()
		if err := s.dropStalled(now); err != nil {
			return err
		}
		s.closeRetired()
		if s.onStorage.Load() == 0 && s.ring.Level().Queued == 0 && !s.Session.PeerState().Occupied() {
			s.repeatOverdue(now, s.Session.Lanes())
		}
	}
	return nil
}

// closeRetired closes the lanes that are to go, once nothing would be lost with them.
func (s *sender) closeRetired() {
	idle := s.Session.Retiring()
	if len(idle) == 0 {
		return
	}
	s.mu.Lock()
	for _, b := range s.unacked {
		delete(idle, b.lane)
	}
	s.mu.Unlock()
	for id := range idle {
		s.Session.CloseLane(id)
	}
}

// dropStalled gives up the lanes that have had data for long and delivered none. The client replaces them.
func (s *sender) dropStalled(now time.Time) error {
	silent := s.Session.Silent()
	if len(silent) == 0 {
		return nil
	}
	var stalled []uint32
	s.mu.Lock()
	for _, b := range s.unacked {
		if silent[b.lane] && now.Sub(b.sent) > s.Session.LaneSilence()+s.Session.Silence()+time.Second {
			stalled, silent[b.lane] = append(stalled, b.lane), false
		}
	}
	if s.mu.Unlock(); len(stalled) == 0 {
		return nil
	}
	s.acknowledged(&wire.Ack{LostLanes: stalled})
	return s.Session.SendUrgent(&wire.Message{Stalled: stalled})
}

func (s *sender) repeatOverdue(now time.Time, lanes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) > 0 || len(s.again) > 0 || len(s.unacked) == 0 {
		return
	}
	patience := max(s.latency, s.Session.RTT()) * 5 / 4
	if s.latency == 0 {
		patience = firstPatience
	} else if s.Session.RTT() < nearby {
		patience = max(patience, nearbyPatience)
	}
	var overdue []*block
	busy := make(map[uint32]bool)
	for _, b := range s.unacked {
		if b.lane == 0 {
			return
		}
		busy[b.lane] = true
		if !b.covered && now.Sub(b.sent) > patience<<min(b.copies, 6) {
			overdue = append(overdue, b)
		}
	}
	slices.SortFunc(overdue, func(a, b *block) int { return a.sent.Compare(b.sent) })
	for _, b := range overdue[:min(len(overdue), max(lanes-len(busy), 0))] {
		s.sendAgain(b)
	}
}
