package pipeline

import (
	"cmp"
	"context"
)

// Stream is a connection that the receive stage reads, one block at a time. Only its own goroutine calls it.
type Stream interface {
	// Next waits until a block begins to arrive, so that an idle stream holds no slot.
	// It returns io.EOF if there will be no more.
	Next() error
	// Fill reads that block into a slot, and sets the slot's Len and Tag. Whatever
	// it has put there is queued, even if it also returns an error.
	Fill(*Slot) error
}

// ReceiveStage is the third stage. It fills a ring from lanes.
type ReceiveStage struct {
	To       *Gatherer
	Throttle Throttle
}

// Receive is the goroutine of one stream. It returns nil at the stream's orderly end.
func (r *ReceiveStage) Receive(ctx context.Context, from Stream) error {
	for {
		if err := from.Next(); err != nil {
			return unlessEOF(err)
		}
		slot, err := r.To.ring.Take()
		if err != nil {
			return err
		}
		err = from.Fill(slot)
		size := slot.Len
		if size > 0 {
			r.To.put(slot)
		} else {
			slot.Release()
		}
		if err := cmp.Or(r.Throttle.Wait(ctx, size), err); err != nil {
			return err
		}
	}
}

// Inbox is the receive stage of a lane that runs its own loop. RDMA does, since it
// must give the device many slots before their blocks arrive. An Inbox sets the Tag of each
// block to the lane's id, so that the write stage can name the lane that damaged a block.
type Inbox struct {
	To   *Gatherer
	Lane uint32
}

// Take returns an empty slot, and waits while the ring has no room.
func (i Inbox) Take() (*Slot, error) { return i.To.ring.take(true) }

// Put queues a slot that holds one whole block.
func (i Inbox) Put(slot *Slot) {
	slot.Tag = uint64(i.Lane)
	i.To.put(slot)
}

// Share is the most slots that the ring can hold at present.
func (i Inbox) Share() int { return i.To.ring.Share() }

// Need asks for a Share of so many slots, as Ring.Need does.
func (i Inbox) Need(slots int) { i.To.ring.Need(slots) }
