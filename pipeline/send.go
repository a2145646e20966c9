package pipeline

import (
	"context"
	"errors"
)

// ErrLaneClosed is what Send returns for a lane that was closed while it had no block.
var ErrLaneClosed = errors.New("the lane is closed")

// Lane is one connection on which blocks are sent.
type Lane interface {
	// Send owns the slot and releases it, even if it fails. After an error the lane is dead.
	Send(*Slot) error
}

// Turns says which lanes may send. The others stand by, for example while a better transport works.
type Turns[L Lane] interface {
	// AwaitTurn waits while the lane is to stand by, and reports whether it is still open.
	AwaitTurn(L) bool
	// HasTurn reports, without waiting, whether the lane may send.
	HasTurn(L) bool
}

// Credit holds blocks back until the receiver has room for them. Flights implements it.
type Credit interface {
	// Spend waits until the block in a slot with this tag may leave, and notes which lane takes it.
	Spend(tag uint64, lane uint32) error
}

// SendStage is the second stage. It empties a ring into lanes. Each lane pulls
// its next block when it is ready, so that a faster lane takes more of them.
type SendStage[L Lane] struct {
	Ring *Ring
	// Turns is nil if every lane may always send.
	Turns    Turns[L]
	Throttle Throttle
	// Credit is nil if only the lanes themselves hold the sender back.
	Credit Credit
}

// Send is the goroutine of one lane, whose id is not 0. It returns nil once the ring's input has
// ended and the ring is empty, and ErrStopped if the ring has stopped.
func (s *SendStage[L]) Send(ctx context.Context, lane L, id uint32) error {
	var batch uint64
	for s.Turns == nil || s.Turns.AwaitTurn(lane) {
		slot, err := s.Ring.nextForLane(batch)
		if err != nil {
			return unlessEOF(err)
		}
		batch = slot.batch
		if s.Turns != nil && !s.Turns.HasTurn(lane) {
			// The lane lost its turn while it waited, so another one gets the block.
			s.Ring.Put(slot)
			continue
		}
		err = s.Throttle.Wait(ctx, slot.Len)
		if err == nil && s.Credit != nil {
			err = s.Credit.Spend(slot.Tag, id)
		}
		if err != nil {
			slot.Release()
			return err
		}
		if err := lane.Send(slot); err != nil {
			return err
		}
	}
	return ErrLaneClosed
}
