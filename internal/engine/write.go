package engine

import (
	"context"
	"errors"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// writeStage writes ranges into the files of the table, and seals each file that is complete.
type writeStage struct {
	env  *Receiving
	acks *acknowledger
}

// newWorker returns the function with which one goroutine empties slots.
func (w *writeStage) newWorker(ctx context.Context) pipeline.Writer {
	var block wire.Block
	var claims []rangeClaim
	var scratch []byte
	return func(slot *pipeline.Slot) (err error) {
		data := slot.Body()[:slot.Len]
		if w.env.Spec.Compress {
			data, err = pipeline.Expand(data, &scratch)
		}
		if err == nil {
			err = block.Open(data)
		}
		if errors.Is(err, wire.ErrChecksum) || errors.Is(err, pipeline.ErrCorrupt) {
			// Nothing in the block can be trusted, not even its number. Ending
			// its lane makes the sender repeat all that it had on there.
			w.env.Session.CloseLane(uint32(slot.Tag))
			w.acks.laneEnded(uint32(slot.Tag), wire.ErrChecksum)
			return nil
		}
		if err != nil || block.Job != w.env.Spec.ID {
			return err
		}

		shrunk := min(float64(slot.Len)/float64(len(data)), 1)
		claims, err = w.env.table.claimBlock(claims[:0], block.Pieces, shrunk)
		if err != nil {
			return err
		}
		for i, p := range block.Pieces {
			if err := errors.Join(ctx.Err(), w.writePiece(ctx, claims[i], p, data[:p.Carried()])); err != nil {
				return err
			}
			data = data[p.Carried():]
		}
		return w.acks.blockWritten(block.Seq)
	}
}

func (w *writeStage) writePiece(ctx context.Context, c rangeClaim, p wire.Piece, data []byte) error {
	if c.fresh > 0 && p.Offset == 0 && !p.Zero {
		w.env.publisher.Head(c.file, data)
		c.file.sawHead.Store(true)
	}
	if c.fresh > 0 && c.file.feed != nil {
		c.file.feed.Put(data, p.Offset)
		return nil
	}
	return w.write(ctx, c, func(to storage.Writer) error {
		if p.Zero {
			return to.Zero(ranges.Range{Start: p.Offset, End: p.Offset + int64(p.Length)})
		}
		_, err := to.WriteAt(data, p.Offset)
		return err
	})
}

// fill counts a range as arrived although its data has not crossed, and has put write it.
func (w *writeStage) fill(ctx context.Context, id uint64, within ranges.Range, put func(storage.Writer) error) error {
	c, err := w.env.table.claim(id, within)
	if err != nil {
		return err
	}
	return w.write(ctx, c, put)
}

func (w *writeStage) fillHoles(ctx context.Context, holes *wire.Want) error {
	for _, hole := range holes.Ranges {
		if err := w.fill(ctx, holes.File, hole, func(to storage.Writer) error { return to.Zero(hole) }); err != nil {
			return err
		}
	}
	return nil
}

// write calls put for a claim that has fresh bytes, and seals the file if that completes it.
func (w *writeStage) write(ctx context.Context, c rangeClaim, put func(storage.Writer) error) error {
	if c.fresh == 0 {
		return nil
	}
	f := c.file
	to, err := f.create(ctx, w.env.Dest)
	if to != nil {
		err = put(to)
	}
	if err != nil {
		return w.abort(ctx, f, err)
	}
	if !w.env.table.written(c) {
		return nil
	}
	if f.streamed {
		w.env.streams.arrived(f)
		return nil
	}
	if f.inParts { // The sender waits to hear that no more parts will be asked for.
		w.env.needsNoMore(f)
	}
	f.Pieced = f.inParts || f.Entry.Sparse
	return w.seal(ctx, f)
}

// abort fails a file that is in the table, and stops its data. It does nothing if err is nil.
func (w *writeStage) abort(ctx context.Context, f *File, err error) error {
	if err == nil || !w.env.table.take(f) {
		return nil
	}
	w.env.needsNoMore(f)
	return w.env.Results.Fail(ctx, f, err)
}

// seal hands a complete file, which the caller owns, to the publish stage.
func (w *writeStage) seal(ctx context.Context, f *File) error {
	to, err := f.create(ctx, w.env.Dest)
	if err == nil {
		err = w.env.publisher.Written(ctx, f)
	}
	if err == nil {
		err = to.Seal()
	}
	if err != nil {
		return w.env.Results.Fail(ctx, f, err)
	}
	return w.env.sealed.add(f)
}

// checkpoint makes what has arrived of unfinished files outlast a crash.
func (w *writeStage) checkpoint(ctx context.Context) error {
	for _, f := range w.env.table.matching(func(f *File) bool { return f.arrived > 0 }) {
		to := f.Writer()
		if to == nil || ctx.Err() != nil {
			continue
		}
		if err := w.abort(ctx, f, to.Checkpoint()); err != nil {
			return err
		}
	}
	return nil
}

// abortWithoutRoom fails the files that have been asked for and cannot fit, before they are sent.
func (w *writeStage) abortWithoutRoom(ctx context.Context) error {
	if !w.env.room.IsFull() {
		return nil
	}
	var entries []job.Entry
	unsent := w.env.table.matching(func(f *File) bool {
		isUnsent := f.arrived == 0 && len(f.missing) > 0 && !f.inParts
		if isUnsent { // The entry is copied, since another stage may take the file at any time.
			entries = append(entries, f.Entry)
		}
		return isUnsent
	})
	for i, f := range unsent {
		if err := w.abort(ctx, f, w.env.room.Check(ctx, w.env.Space, &entries[i])); err != nil {
			return err
		}
	}
	return nil
}
