package engine

import (
	"context"

	"haul/internal/compare"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/wire"
)

// This file makes files from those of the earlier copies in Spec.LinkDest, in place of having them sent.
// Whatever goes wrong with an earlier copy, the file is still sent.

// findEarlier looks up a file that the destination lacks. An error ends the job.
func (r *Receiving) findEarlier(ctx context.Context, f *File) (err error) {
	if len(r.Spec.LinkDest) > 0 {
		f.earlier, err = r.judge.FindEarlier(ctx, &f.Entry, r.distrustsEarlier(f))
	}
	return err
}

// distrustsEarlier reports whether this job or the one before may have seen the source rewritten under its old size and time.
// The job before has marked the files of that set which were in place. It could not mark the links that it still held,
// which are those of roots and those that were to replace another version.
func (r *Receiving) distrustsEarlier(f *File) bool {
	if f.Retried || f.Old != nil {
		return true
	}
	mayBeRerun := !f.inNewDir && !r.Results.topIsNew()
	return mayBeRerun && compare.IsLikelyRoot(&f.Entry)
}

func (f *File) mustHashEarlier() bool { return f.earlier != nil && f.earlier.Verdict == compare.Unsure }

// noteEarlierCompared takes the result of comparing the contents of the earlier file with the source's.
func (f *File) noteEarlierCompared(equal bool) {
	f.earlier.Verdict = compare.Different
	if equal {
		f.earlier.Verdict = compare.Same
	}
}

// different passes a file that the destination lacks to the consumer, with a note in its entry if an earlier copy has its contents.
func (r *Receiving) different(ctx context.Context, f *File) (reply, error) {
	e, earlier := &f.Entry, f.earlier
	if earlier == nil || earlier.Verdict != compare.Same {
		return r.consumer.different(ctx, f)
	}
	if earlier.MayLink {
		taken, err := r.links.Claim(earlier.File) // Two files of the source must not become one.
		if err != nil {
			return replySkip, err
		}
		e.SharesEarlier = !taken
	} else if compare.IsSourceFile(e, earlier.File) && !r.toldOfOwnSource.Swap(true) {
		r.Results.Notice(e.Path, "the earlier copy has the source's own file, here and perhaps elsewhere, so that is copied and not linked")
	}
	if e.SharesEarlier || e.HasData() && !earlier.File.Offline {
		e.Earlier = earlier.Number
	}
	return r.consumer.different(ctx, f)
}

// takeEarlier links or copies a file whose entry says that an earlier copy has it.
func (c copier) takeEarlier(ctx context.Context, f *File) (reply, error) {
	e, earlier := &f.Entry, f.earlier
	if e.SharesEarlier {
		link, err := earlier.Snapshot.Link(ctx, e, earlier.File)
		if err == nil {
			f.setWriter(link)
			f.Pieced = e.HasData()
			return replySkip, c.env.writer.seal(ctx, f)
		}
		if storage.IsFatal(err) {
			return replySkip, err
		}
		e.SharesEarlier = false
	}
	if !e.HasData() || earlier.File.Offline {
		e.Earlier = 0
		return c.receiveWhole(ctx, f)
	}
	c.env.Results.Count(f.expect(e.Size), 0)
	c.env.table.add(f, nil)
	c.env.hasher.tasks.Add(func(ctx context.Context) error { return c.copyEarlier(ctx, f) })
	return replyLater, nil
}

// copyEarlier is a task, so that a large file does not hold up the list.
func (c copier) copyEarlier(ctx context.Context, f *File) error {
	finished, copyErr := f.runTask(ctx, func(ctx context.Context) error {
		copied, err := c.duplicate(ctx, f)
		f.setWriter(copied)
		return err
	})
	if !finished || !c.env.table.take(f) {
		return nil
	}
	if copyErr == nil {
		c.env.needsNoMore(f)
		f.Pieced = true
		return c.env.writer.seal(ctx, f)
	}
	f.Entry.Earlier, f.earlier = 0, nil
	size := f.Entry.Size
	next, err := c.receiveWhole(ctx, f)
	var answer wire.Answer
	next.addTo(&answer, f.ID, size)
	c.env.answers.Add(answer)
	return err
}

// duplicate returns a Writer with the earlier file's data, or nil and an error.
func (c copier) duplicate(ctx context.Context, f *File) (storage.Writer, error) {
	e, earlier := &f.Entry, f.earlier
	if c.env.Cloner != nil && e.Size >= minCloned {
		if cloned := c.env.Cloner.Clone(ctx, e, earlier.Snapshot, earlier.File); cloned != nil {
			return cloned, nil
		}
	}
	from, err := earlier.Snapshot.Open(ctx, earlier.File)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	to, err := c.env.Dest.Create(ctx, e)
	if err != nil {
		return nil, err
	}
	if err := storage.CopyWhole(ctx, to, from, &earlier.File.Entry); err != nil {
		to.Discard()
		return nil, err
	}
	return to, nil
}

// mayBeInSnapshot reports whether a file at the destination may have another name that lies outside the job.
// Without Spec.LinkDest, its names count as the job's own if the source's file has just as many.
func (r *Receiving) mayBeInSnapshot(f *File) bool {
	if f.Old == nil || f.Old.Links <= 1 {
		return false
	}
	mirrorsSource := f.Entry.Linked && (f.Entry.NameCount == f.Old.Links || f.Entry.NameCount == 0)
	return !mirrorsSource || len(r.Spec.LinkDest) > 0
}

// wouldAlterSnapshot reports whether a file must be replaced although its contents may be right, because its metadata is not.
func (r *Receiving) wouldAlterSnapshot(ctx context.Context, f *File) bool {
	if !r.mayBeInSnapshot(f) || r.Spec.Mode == job.Verify || r.Spec.Confirm {
		return false
	}
	if kept := r.Spec.Preserve; r.job.WriteOnly && (kept.Xattrs || kept.ACLs) { // The answer would confirm a guess about their values.
		return true
	}
	return r.judge.MetaChanges(ctx, &f.Entry, f.Old) != 0
}
