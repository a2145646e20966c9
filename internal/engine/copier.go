package engine

import (
	"context"

	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/reuse"
	"haul/internal/storage"
)

// copier is the consumer that makes the destination hold what the source holds.
// It reports new directories as a dry run does.
type copier struct{ dryRun }

func (c copier) directory(ctx context.Context, f *File) (empty bool, err error) {
	if f.oldIsDir() {
		err = c.env.checkOverride(f)
	} else {
		err = c.env.overlap.Start()
	}
	if err == nil && f.Old != nil && !f.oldIsDir() {
		err = c.env.overlap.Check(f.Entry.Path, false)
	}
	if err != nil {
		return false, err
	}
	empty, err = c.env.Dest.Mkdir(ctx, &f.Entry, f.Old)
	if err == nil && !empty && c.env.Resumer != nil {
		c.env.Resumer.FindLeftovers(ctx, f.Entry.Path)
	}
	return empty, err
}

// same puts the metadata right. Touching the file spares the next job from comparing its contents again.
func (c copier) same(ctx context.Context, f *File, touch bool) error {
	if len(c.env.Spec.LinkDest) > 0 && c.env.mayBeInSnapshot(f) { // Its metadata has been found right, and it is not even touched.
		c.env.Results.kept(ctx, f)
		return nil
	}
	if err := c.env.checkOverride(f); err != nil {
		return c.env.Results.Fail(ctx, f, err)
	}
	if err := c.env.Dest.SetMeta(ctx, &f.Entry, f.Old, touch); err != nil {
		return c.env.Results.Fail(ctx, f, err)
	}
	c.env.Results.kept(ctx, f)
	return nil
}

func (c copier) different(ctx context.Context, f *File) (reply, error) {
	e, results := &f.Entry, c.env.Results
	if err := c.env.links.Mark(e, hardlink.Rewritten); err != nil {
		return replySkip, err
	}
	if err := c.env.overlap.Start(); err != nil {
		return replySkip, err
	}
	f.Replaces = f.Old != nil && !f.oldIsDir()
	start, err := c.env.publisher.Prepare(ctx, f)
	if err != nil {
		return replySkip, results.Fail(ctx, f, err)
	}
	f.setWriter(start.Writer)
	switch start.Action {
	case Skip:
		results.End(ctx, f, Skipped, "")
		return replySkip, nil
	case Defer:
		results.End(ctx, f, Deferred, "")
		return replySkip, nil
	case Adopt:
		f.Pieced, e.SharesEarlier = true, false
		return replySkip, c.env.writer.seal(ctx, f)
	case ReceivePart:
		return c.receivePart(ctx, f, start), nil
	default:
		if e.Earlier > 0 {
			return c.takeEarlier(ctx, f)
		}
		return c.receiveWhole(ctx, f)
	}
}

func (c copier) receiveWhole(ctx context.Context, f *File) (reply, error) {
	e := &f.Entry
	if !e.HasData() {
		return replySkip, c.env.writer.seal(ctx, f)
	}
	if e.Unsized {
		return c.receiveUnsized(ctx, f), nil
	}
	c.env.judge.AwaitCoarseTick(ctx, e)
	cloned := c.env.clone(ctx, f)
	if cloned {
		return replySkip, c.env.writer.seal(ctx, f)
	}
	if err := c.checkRoom(ctx, e); err != nil {
		return replySkip, c.env.Results.Fail(ctx, f, err)
	}
	c.env.Results.Count(f.expect(e.Size), 0)
	if c.env.streams != nil {
		c.env.streams.receive(ctx, f)
		return replyLater, nil
	}
	resumed, kept := c.env.resume(ctx, f)
	delta := c.findDelta(ctx, f)
	if resumed != nil || delta != nil {
		return c.receiveInParts(f, ranges.Range{End: e.Size}, reuse.Leftover(resumed, kept), delta), nil
	}
	c.env.table.add(f, ranges.Whole(e.Size))
	return replyWant, nil
}

// resume gives a file the leftover of an earlier job as its Writer. It returns that, or else nil, and the ranges that may be right in it.
func (r *Receiving) resume(ctx context.Context, f *File) (resumed storage.Writer, kept ranges.Set) {
	if r.Resumer != nil && !f.Entry.Unsized {
		resumed, kept = r.Resumer.Resume(ctx, &f.Entry)
	}
	if resumed != nil {
		f.setWriter(resumed)
	}
	return resumed, kept
}

func (c copier) findDelta(ctx context.Context, f *File) *reuse.Basis {
	if c.env.job.WriteOnly {
		return nil
	}
	basis := c.env.reuser.Delta(ctx, c.env.Dest, f.Old, &f.Entry)
	if basis == nil && f.earlier != nil {
		return c.env.reuser.Delta(ctx, f.earlier.Snapshot, f.earlier.File, &f.Entry)
	}
	return basis
}

func (c copier) receivePart(ctx context.Context, f *File, start Start) reply {
	c.env.judge.AwaitCoarseTick(ctx, &f.Entry)
	c.env.Results.Count(f.expect(f.Entry.Part.Len()), 0)
	return c.receiveInParts(f, *f.Entry.Part, reuse.Leftover(start.Writer, start.Kept), c.findDelta(ctx, f))
}

// receiveInParts leaves it to the reuser to ask for what neither a leftover nor the old version has of a range.
func (c copier) receiveInParts(f *File, wanted ranges.Range, leftover, delta *reuse.Basis) reply {
	f.inParts = true
	c.env.table.add(f, ranges.Set{wanted})
	c.env.reuser.Begin(f.ID, wanted, leftover, delta)
	return replyLater
}

// checkRoom fails a file before it is asked for, if it is known not to fit.
func (c copier) checkRoom(ctx context.Context, e *job.Entry) error {
	if c.env.Spec.WasFull {
		return c.env.room.CheckAgain(ctx, c.env.Space, e)
	}
	return c.env.room.Check(ctx, c.env.Space, e)
}
