package engine

import (
	"context"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
)

// writeStage writes ranges into the files of the table, and seals each file that is complete.
type writeStage struct {
	env  *Receiving
	acks *acknowledger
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
		c, err := w.env.table.claim(holes.File, hole)
		if err == nil {
			err = w.writeZeros(ctx, c, hole)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeZeros is write for a range that the sender has named and not sent.
func (w *writeStage) writeZeros(ctx context.Context, c rangeClaim, within ranges.Range) error {
	if c.fresh > 0 && c.file.feed != nil {
		c.file.feed.PutZeros(within)
		return nil
	}
	return w.write(ctx, c, func(to storage.Writer) error { return to.Zero(within) })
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
	if err == nil {
		return nil
	}
	taken := w.env.table.take(f)
	if !taken {
		return nil
	}
	w.env.needsNoMore(f)
	return w.env.Results.Fail(ctx, f, err)
}

// seal hands a complete file, which the caller owns, to the publish stage.
func (w *writeStage) seal(ctx context.Context, f *File) error {
	f.completeEntry()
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
	for _, f := range w.env.table.matching(func(f *File) bool { return f.arrived > 0 && !f.Entry.Unsized }) {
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
