package engine

import (
	"context"
	"errors"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// copier is the consumer that makes the destination hold what the source holds.
type copier struct {
	env       *Receiving
	publisher Publisher
	links     *hardLinks
	room      *shortage
	overlap   *overlap.Guard
	writer    *writeStage
	reuser    *reuser
	// streams is nil if both ends have random access.
	streams *streams
}

func (c *copier) directory(ctx context.Context, f *File) (empty bool, err error) {
	if !f.oldIsDir() {
		err = c.overlap.Start()
	}
	if err == nil && f.Old != nil && !f.oldIsDir() {
		err = c.overlap.Check(f.Entry.Path, false)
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

func (c *copier) newDirectory(ctx context.Context, f *File) { reportNewDir(ctx, c.env.Results, f) }

// same puts the metadata right. Touching the file spares the next job from comparing its contents again.
func (c *copier) same(ctx context.Context, f *File, touch bool) error {
	if err := c.env.Dest.SetMeta(ctx, &f.Entry, f.Old, touch); err != nil {
		return c.env.Results.Fail(ctx, f, err)
	}
	c.env.Results.End(ctx, f, Skipped, "")
	return nil
}

func (c *copier) different(ctx context.Context, f *File) (reply, error) {
	e, results := &f.Entry, c.env.Results
	if err := c.links.mark(e, rewritten); err != nil {
		return replySkip, err
	}
	if err := c.overlap.Start(); err != nil {
		return replySkip, err
	}
	f.Replaces = f.Old != nil && !f.oldIsDir()
	start, err := c.publisher.Prepare(ctx, f)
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
		f.Pieced = true
		return replySkip, c.writer.seal(ctx, f)
	case ReceivePart:
		c.receivePart(ctx, f, start.Kept)
		return replyLater, nil
	default:
		return c.receiveWhole(ctx, f)
	}
}

func (c *copier) receiveWhole(ctx context.Context, f *File) (reply, error) {
	e := &f.Entry
	if !e.HasData() {
		return replySkip, c.writer.seal(ctx, f)
	}
	if err := c.room.check(ctx, c.env.Space, e); err != nil {
		return replySkip, c.env.Results.Fail(ctx, f, err)
	}
	c.awaitCoarseTick(ctx, e)
	c.env.Results.expect(f, e.Size)
	if c.streams != nil {
		c.streams.receive(ctx, f)
		return replyLater, nil
	}
	f.reuse = c.findReuse(ctx, f)
	if f.reuse != nil {
		c.reuser.begin(f, ranges.Range{End: e.Size})
		return replyLater, nil
	}
	c.env.table.add(f, ranges.Whole(e.Size))
	return replyWant, nil
}

// findReuse returns nil if the destination has nothing of a file that is worth checking.
func (c *copier) findReuse(ctx context.Context, f *File) *reuse {
	if c.env.Resumer != nil {
		if resumed, kept := c.env.Resumer.Resume(ctx, &f.Entry); resumed != nil {
			f.setWriter(resumed)
			return &reuse{unasked: kept}
		}
	}
	return c.reuser.findDelta(ctx, f)
}

func (c *copier) receivePart(ctx context.Context, f *File, kept ranges.Set) {
	c.awaitCoarseTick(ctx, &f.Entry)
	if len(kept) == 0 {
		f.reuse = c.reuser.findDelta(ctx, f)
	}
	if f.reuse == nil {
		f.reuse = &reuse{unasked: kept}
	}
	c.env.Results.expect(f, f.Entry.Part.Len())
	c.reuser.begin(f, *f.Entry.Part)
}

// awaitCoarseTick holds back a file that has just been written, until a rewrite would have a time
// that the destination can tell from this one. The sender notices any rewrite before that.
func (c *copier) awaitCoarseTick(ctx context.Context, e *job.Entry) {
	const coarsest = 2 * time.Second
	age := time.Since(e.ModTime.Std())
	if age.Abs() >= coarsest {
		return
	}
	if unit := c.env.TimeResolution(ctx, &storage.Info{Entry: *e}); unit >= time.Second {
		_ = async.Sleep(ctx, unit-max(age, 0)) // The next step notices that the job has ended.
	}
}

func (c *copier) remove(ctx context.Context, e *job.Entry) error {
	return c.env.Dest.Remove(ctx, e.Path, e.Kind)
}

func (c *copier) link(ctx context.Context, l *link) (Outcome, error) {
	e := l.entry
	if l.lookupErr != nil {
		return Failed, l.lookupErr
	}
	if l.refusal != nil {
		return Failed, storage.Fatal(l.refusal)
	}
	if l.old != nil {
		if err := c.overlap.Check(e.Path, false); err != nil {
			return Failed, err
		}
	}
	err := c.env.Linker.Link(ctx, e)
	if !errors.Is(err, storage.ErrNoHardLinks) || l.first == nil {
		return Linked, err
	}
	if l.mayBeCopy {
		return Skipped, c.env.Dest.SetMeta(ctx, e, l.old, false)
	}
	return Linked, c.duplicate(ctx, l.first, e)
}

// duplicate copies a file within the destination, where it cannot be linked.
func (c *copier) duplicate(ctx context.Context, first *storage.Info, e *job.Entry) error {
	e.Size, e.ModTime = first.Size, first.ModTime
	from, err := c.env.Dest.Open(ctx, first)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := c.env.Dest.Create(ctx, e)
	if err != nil {
		return err
	}
	if err := storage.Fill(ctx, to, from, e.Size); err != nil {
		return err
	}
	return storage.Publish(ctx, c.env.Dest, []storage.Writer{to})[0]
}
