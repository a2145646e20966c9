package engine

import (
	"context"
	"errors"
	"time"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/session"
	"haul/internal/store"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/pipeline"
)

const (
	// maxDamaged blocks in a row mean that sending again will not help.
	maxDamaged = 200
	// These bound the memory that a sender can claim by misbehaving.
	maxGaps       = 1 << 16
	maxUnsentAcks = 1 << 16

	// maxBatch is the most files that share a flush.
	maxBatch = 8192
)

// acks is what the sender has yet to hear. The receiver's mu guards it.
type acks struct {
	blocks    []uint64
	lostLanes []uint32
	drained   int64
	// damaged counts since the last good block.
	damaged    int
	toldDamage bool
}

// newWriter returns one writer's way of emptying a slot.
func (r *receiver) newWriter(ctx context.Context) func(*pipeline.Slot) error {
	var block wire.Block
	var claims []pieceClaim
	var scratch []byte
	return func(slot *pipeline.Slot) (err error) {
		if err := r.awaitShare(ctx, slot.Len, &r.throttled); err != nil {
			return err
		}
		r.busy()
		defer r.idle()
		data := slot.Body()[:slot.Len]
		if r.Spec.Compress {
			data, err = expand(data, &scratch)
		}
		if err == nil {
			err = block.Open(data)
		}
		if errors.Is(err, wire.ErrChecksum) {
			// Nothing in it can be trusted, not even its number. Ending its
			// lane makes the sender repeat all that it had on there.
			r.Session.CloseLane(uint32(slot.Tag))
			r.laneEnded(uint32(slot.Tag), err)
			return nil
		} else if err != nil || block.Job != r.Spec.ID {
			return err
		}
		if claims, err = r.claim(block.Pieces, min(float64(slot.Len)/float64(len(data)), 1), claims[:0]); err != nil {
			return err
		}
		for i, p := range block.Pieces {
			if err := errors.Join(ctx.Err(), r.writePiece(claims[i], p, data[:p.Carried()])); err != nil {
				return err
			}
			data = data[p.Carried():]
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.blocks = append(r.blocks, block.Seq)
		r.drained++
		r.writing, r.lastWrite = r.writing-1, time.Now()
		r.damaged = 0
		r.ackDue.raise()
		if len(r.blocks) > maxUnsentAcks {
			return job.Violation("it sent beyond its credit")
		}
		return nil
	}
}

// writePiece stores one piece of a block.
func (r *receiver) writePiece(c pieceClaim, p wire.Piece, data []byte) error {
	if c.fresh > 0 && p.Offset == 0 && !p.Zero && r.sets != nil {
		c.file.sniff(data)
	}
	return r.write(c, func(staged store.Staged) error {
		if p.Zero {
			return staged.Zero(ranges.Range{Start: p.Offset, End: p.Offset + int64(p.Length)})
		}
		return staged.WriteAt(data, p.Offset)
	})
}

// abort ends a file that is being received, if there is an error.
func (r *receiver) abort(f *inFile, err error) error {
	if err == nil || !r.take(f) {
		return nil
	}
	r.answers.add(answer{file: f.id})
	return r.fail(f, err)
}

// write calls put unless a claim is stale or a repeat, and seals the file that it completes.
func (r *receiver) write(c pieceClaim, put func(store.Staged) error) error {
	f := c.file
	if c.fresh == 0 {
		return nil
	}
	staged, err := f.stage(r.dest)
	if staged != nil {
		err = put(staged)
	}
	if err != nil {
		return r.abort(f, err)
	}
	r.mu.Lock()
	f.unwritten -= c.fresh
	complete := f.unwritten == 0 && r.takeLocked(f)
	r.mu.Unlock()
	if !complete {
		return nil
	}
	if f.reuse != nil {
		r.answers.add(answer{file: f.id})
	}
	// Its first block may never have passed a writer.
	f.suspect = f.suspect || r.sets != nil && !f.isRoot && (f.reuse != nil || f.entry.Sparse)
	return r.seal(f)
}

// pieceClaim is the file that a piece belongs to, and how many of its bytes are new.
type pieceClaim struct {
	file  *inFile
	fresh int64
}

// claim counts a whole block as arrived before any of it is written, so that
// slow storage does not look like a wait for the network. Compression has shrunk it by a factor.
func (r *receiver) claim(pieces []wire.Piece, shrunk float64, claims []pieceClaim) ([]pieceClaim, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writing, r.lastWrite = r.writing+1, time.Now()
	for _, p := range pieces {
		f := r.files[p.File]
		if f == nil {
			claims = append(claims, pieceClaim{})
			continue
		}
		if p.Offset > f.entry.Size-int64(p.Length) {
			return nil, job.Violation("it sent data that does not fit %q", f.entry.Path)
		}
		fresh, err := r.claimRange(f, ranges.Range{Start: p.Offset, End: p.Offset + int64(p.Length)})
		if err != nil {
			return nil, err
		}
		if !p.Zero {
			r.summary.BytesSent += int64(float64(fresh) * shrunk)
		}
		claims = append(claims, pieceClaim{f, fresh})
	}
	return claims, nil
}

// claimRange returns how many bytes of a range are new. The caller holds mu.
func (r *receiver) claimRange(f *inFile, within ranges.Range) (int64, error) {
	if len(f.missing) > maxGaps {
		return 0, job.Violation("it sent %q in too many scraps", f.entry.Path)
	}
	fresh := f.missing.Remove(within)
	r.awaited -= fresh
	f.arrived += fresh
	r.progress.Bytes += fresh
	return fresh, nil
}

// seal hands a complete file, which the caller has taken, to the publisher.
func (r *receiver) seal(f *inFile) error {
	staged, err := f.stage(r.dest)
	if err == nil && f.suspect {
		_, name := job.Split(f.entry.Path)
		f.isRoot = true // if it cannot be read here, it waits until the keeper has read it
		staged.Contents(func(whole fileset.Contents) { f.isRoot = fileset.IsRoot(name, whole) })
	}
	if err == nil {
		err = r.sets.noteWritten(&f.entry, staged)
	}
	if err == nil {
		err = staged.Seal()
	}
	if err != nil {
		return r.fail(f, err)
	}
	if !f.blocked {
		r.room.noteSealed(f)
		r.toPublish.add(f)
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	f.heldBack, r.heldBack = true, append(r.heldBack, f)
	err = r.ledger.note(f.entry.Path, isLate, noFollower)
	r.retire(f)
	return err
}

// publish takes whatever has been sealed since its last flush, so that batches
// grow as flushes get slower.
func (r *receiver) publish(ctx context.Context) error {
	if storage, able := r.dest.(roomStorage); able {
		storage.WhenFull(r.awaitReplacements)
	}
	return r.toPublish.serve(ctx, maxBatch, func(batch []*inFile) error {
		defer r.room.replaced.Add(countReplacing(batch))
		r.inBatch.Lock()
		defer r.inBatch.Unlock()
		return r.publishSealed(ctx, batch)
	})
}

func (r *receiver) publishSealed(ctx context.Context, batch []*inFile) error {
	r.busy()
	defer r.idle()
	batch = r.withoutOwnSource(batch)
	if r.shard.brings() {
		return r.shard.publish(batch)
	} else if r.sets != nil {
		return r.sets.publish(ctx, batch)
	}
	return r.publishBatch(batch)
}

func stagedOf(batch []*inFile) []store.Staged {
	staged := make([]store.Staged, len(batch))
	for i, f := range batch {
		staged[i] = f.staged
	}
	return staged
}

func (r *receiver) publishBatch(batch []*inFile) (fatal error) {
	if len(batch) == 0 {
		return nil
	}
	for i, err := range r.dest.Publish(stagedOf(batch)) {
		if err == nil {
			r.settle(batch[i], copied, "")
		} else if err = r.fail(batch[i], err); fatal == nil {
			fatal = err
		}
	}
	return fatal
}

func (r *receiver) laneEnded(lane uint32, cause error) {
	damage := errors.Is(cause, wire.ErrChecksum) || errors.Is(cause, transport.ErrDamaged)
	r.mu.Lock()
	r.lostLanes = append(r.lostLanes, lane)
	first := damage && !r.toldDamage
	if damage {
		r.damaged++
		r.toldDamage = true
	}
	hopeless := r.damaged > maxDamaged
	r.mu.Unlock()
	r.ackDue.raise()
	if first {
		r.notice("", "a block arrived damaged and is sent again; if this recurs, check the network and both hosts' memory")
	}
	if hopeless {
		r.Session.End(&job.Error{
			Code:    job.ErrConnection,
			Cause:   "every block arrives damaged, and none of them was written",
			Remedy:  "check the network and both hosts' memory, and run the same command again",
			Lasting: true,
		})
	}
}

// acknowledge sends acknowledgements and credits, gathered over a moment.
func (r *receiver) acknowledge(ctx context.Context, writers int) error {
	var window session.Window
	ack := new(wire.Ack)
	message := &wire.Message{Ack: ack}
	pause := time.NewTimer(0)
	defer pause.Stop()
	for {
		lanes := r.Session.Lanes()
		held, rtt, listWindow := 2*lanes+r.marks().High+writers, r.Session.EndToEndRTT(), r.listWindow()
		r.mu.Lock()
		ack.Blocks, r.blocks = r.blocks, ack.Blocks[:0]
		ack.LostLanes, r.lostLanes = r.lostLanes, nil
		r.listCredit = max(r.listCredit, r.retired+listWindow)
		ack.Credit, ack.ListCredit = window.Credit(r.drained, held, rtt, time.Now()), r.listCredit
		r.mu.Unlock()
		if err := r.Session.SendUrgent(message); err != nil {
			return err
		}
		pause.Reset(session.AckDelay)
		<-pause.C
		if err := r.ackDue.wait(ctx); err != nil {
			return err
		}
	}
}
