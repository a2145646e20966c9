package engine

import (
	"context"
	"errors"

	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// blockWriter is one worker of the write stage. It checks blocks, and writes neighbouring pieces in one request.
type blockWriter struct {
	ctx   context.Context
	stage *writeStage

	// run is data that has been claimed and not yet written. It lies in the slots of the present batch.
	run run
	// The rest is memory that each batch uses again.
	block   wire.Block
	claims  []rangeClaim
	seqs    []uint64
	scratch []byte
}

// run is neighbouring pieces of one file.
type run struct {
	claim  rangeClaim
	within ranges.Range
	parts  [][]byte
}

func (w *writeStage) newWorker(ctx context.Context) pipeline.Writer {
	return (&blockWriter{ctx: ctx, stage: w}).writeBatch
}

// writeBatch acknowledges the blocks only once all of them have been written.
func (w *blockWriter) writeBatch(batch []*pipeline.Slot) error {
	w.seqs = w.seqs[:0]
	for _, slot := range batch {
		if err := w.takeBlock(slot); err != nil {
			return err
		}
	}
	if err := w.writeRun(); err != nil {
		return err
	}
	return w.stage.acks.blocksWritten(w.seqs)
}

func (w *blockWriter) takeBlock(slot *pipeline.Slot) error {
	env := w.stage.env
	data, err := w.open(slot)
	if errors.Is(err, wire.ErrChecksum) || errors.Is(err, pipeline.ErrCorrupt) {
		// Nothing in the block can be trusted, not even its number. Ending
		// its lane makes the sender repeat all that it had on there.
		env.Session.CloseLane(uint32(slot.Tag))
		w.stage.acks.laneEnded(uint32(slot.Tag), wire.ErrChecksum)
		return nil
	}
	if err != nil || w.block.Job != env.Spec.ID {
		return err
	}

	shrunk := min(float64(slot.Len)/float64(len(data)), 1)
	w.claims, err = env.table.claimBlock(w.claims[:0], w.block.Pieces, shrunk)
	if err != nil {
		return err
	}
	for i, p := range w.block.Pieces {
		if err := errors.Join(w.ctx.Err(), w.takePiece(w.claims[i], p, data[:p.Carried()])); err != nil {
			return err
		}
		data = data[p.Carried():]
	}
	w.seqs = append(w.seqs, w.block.Seq)
	return nil
}

// open checks a block, reads its table into w.block, and returns its body.
func (w *blockWriter) open(slot *pipeline.Slot) (body []byte, err error) {
	body = slot.Body()[:slot.Len]
	if w.stage.env.Spec.Compress { // Such blocks come one to a batch, so no run lies in scratch.
		body, err = pipeline.Expand(body, &w.scratch)
	}
	if err != nil {
		return nil, err
	}
	return body, w.block.Open(body)
}

func (w *blockWriter) takePiece(c rangeClaim, p wire.Piece, data []byte) error {
	if c.fresh == 0 {
		return nil
	}
	within := ranges.Range{Start: p.Offset, End: p.Offset + int64(p.Length)}
	if p.Zero {
		return w.stage.writeZeros(w.ctx, c, within)
	}
	if p.Offset == 0 {
		w.stage.env.publisher.Head(c.file, data)
		c.file.sawHead.Store(true)
	}
	if c.file.feed != nil {
		c.file.feed.Put(data, p.Offset)
		return nil
	}
	if w.run.claim.file != c.file || w.run.within.End != within.Start {
		if err := w.writeRun(); err != nil {
			return err
		}
		w.run.claim.file, w.run.within.Start = c.file, within.Start
	}
	w.run.claim.fresh += c.fresh
	w.run.within.End = within.End
	w.run.parts = append(w.run.parts, data)
	return nil
}

// writeRun leaves an empty run.
func (w *blockWriter) writeRun() error {
	r := w.run
	w.run = run{parts: r.parts[:0]}
	return w.stage.write(w.ctx, r.claim, func(to storage.Writer) error { return storage.WriteBatch(to, r.parts, r.within.Start) })
}
