package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/session"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/pipeline"
)

const (
	// maxDamaged blocks in a row mean that sending again will not help.
	maxDamaged = 200
	// maxUnsentAcks bounds the memory that a sender can claim by ignoring its credit.
	maxUnsentAcks = 1 << 16
)

// acknowledger tells the sender which blocks have been written and which lanes have ended, and gives it credit for more.
type acknowledger struct {
	session *session.Session
	window  *listing.Window
	notice  func(path, text string)

	mu sync.Mutex
	// blocks and lostLanes have not been sent yet.
	blocks    []uint64
	lostLanes []uint32
	// written counts all blocks, and damaged those since the last good one.
	written    int64
	damaged    int
	toldDamage bool
}

func (a *acknowledger) blocksWritten(seqs []uint64) error {
	if len(seqs) == 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.blocks = append(a.blocks, seqs...)
	a.written += int64(len(seqs))
	a.damaged = 0
	a.window.Due.Raise()
	if len(a.blocks) > maxUnsentAcks {
		return job.Violation("it sent beyond its credit")
	}
	return nil
}

// laneEnded has the sender repeat the blocks of a lane that have not been acknowledged.
func (a *acknowledger) laneEnded(lane uint32, cause error) {
	damage := errors.Is(cause, wire.ErrChecksum) || errors.Is(cause, transport.ErrDamaged)
	a.mu.Lock()
	a.lostLanes = append(a.lostLanes, lane)
	first := damage && !a.toldDamage
	if damage {
		a.damaged++
		a.toldDamage = true
	}
	hopeless := a.damaged > maxDamaged
	a.mu.Unlock()

	a.window.Due.Raise()
	if first {
		a.notice("", "a block arrived damaged and is sent again; if this recurs, check the network and both hosts' memory")
	}
	if hopeless {
		a.session.End(&job.Error{
			Code:      job.ErrConnection,
			Cause:     "every block arrives damaged, and none of them was written",
			Remedy:    "check the network and both hosts' memory, and run the same command again",
			Permanent: true,
		})
	}
}

// run sends what has gathered, in messages that are at least a moment apart. Apart from
// its lanes, the receiver can hold so many buffered blocks.
func (a *acknowledger) run(ctx context.Context, buffered int) error {
	var credit pipeline.CreditWindow
	ack := new(wire.Ack)
	message := &wire.Message{Ack: ack}
	for {
		a.window.Due.Clear() // This message covers whatever has raised it.
		a.mu.Lock()
		ack.Blocks, a.blocks = a.blocks, ack.Blocks[:0]
		ack.LostLanes, a.lostLanes = a.lostLanes, nil
		written := a.written
		a.mu.Unlock()

		held := 2*a.session.Lanes() + buffered
		ack.Credit = credit.Credit(written, held, a.session.EndToEndRTT(), time.Now())
		ack.ListCredit = a.window.Grant()
		if err := a.session.SendUrgent(message); err != nil {
			return err
		}
		sent := time.Now()
		if err := a.window.Due.Wait(ctx); err != nil {
			return err
		}
		time.Sleep(pipeline.AckDelay - time.Since(sent))
	}
}
