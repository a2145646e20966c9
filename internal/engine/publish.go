package engine

import (
	"context"
	"math"
	"slices"
	"sync"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/listing"
)

// MaxBatch is the most files that share a sync of the storage.
const MaxBatch = 8192

// publishStage brings sealed files to the Publisher, in batches.
type publishStage struct {
	env   *Receiving
	queue *async.Queue[*File]
	// blocked are the files that wait for a directory of their name to be deleted.
	blocked *async.Queue[*File]

	// inBatch is held for a whole batch, and by the planner while it ends the job.
	inBatch sync.Mutex
}

// add takes over a sealed file.
func (p *publishStage) add(f *File) error {
	if !f.blocked {
		p.env.room.NoteSealed(&f.Entry, f.Replaces)
		p.queue.Add(f)
		return nil
	}
	p.blocked.Add(f)
	err := p.env.Ledger.Set(f.Entry.Path, listing.StateLate, listing.NotLinked)
	p.env.Results.retire(f)
	return err
}

// run takes whatever has been sealed during the last batch, so that batches grow as syncs get slower.
func (p *publishStage) run(ctx context.Context) error {
	return p.queue.Serve(ctx, MaxBatch, func(batch []*File) error {
		var replacing int64
		for _, f := range batch {
			if f.Replaces {
				replacing++
			}
		}
		defer p.env.room.NoteReplaced(replacing)
		p.inBatch.Lock()
		defer p.inBatch.Unlock()
		return p.publish(ctx, batch)
	})
}

func (p *publishStage) publish(ctx context.Context, batch []*File) error {
	defer p.env.OnStorage()()
	return p.env.publisher.Publish(ctx, p.withoutOwnSource(ctx, batch))
}

// withoutOwnSource fails the files of a batch that would replace a part of the job's source, and returns the others.
// If the job must end, it ends the session.
func (p *publishStage) withoutOwnSource(ctx context.Context, batch []*File) []*File {
	var paths []string
	anySymlink := false
	for _, f := range batch {
		if f.Replaces {
			paths = append(paths, f.Entry.Path)
			anySymlink = anySymlink || f.Entry.Kind == job.Symlink
		}
	}
	if len(paths) == 0 {
		return batch
	}
	if err := p.env.overlap.Prepare(paths, anySymlink); err != nil {
		for _, f := range batch {
			f.KeepForResume()
		}
		return nil
	}
	return slices.DeleteFunc(batch, func(f *File) bool {
		if !f.Replaces {
			return false
		}
		refusal := p.env.overlap.Refusal(f.Entry.Path, f.Entry.Kind == job.Symlink)
		if refusal == nil {
			return false
		}
		if err := p.env.Results.Fail(ctx, f, refusal); err != nil {
			p.env.Session.End(err)
		}
		return true
	})
}

// close publishes what is still queued when a job has been cut, and leaves the blocked files for a rerun.
func (p *publishStage) close(ctx context.Context) {
	for batch := p.queue.Take(MaxBatch); len(batch) > 0; batch = p.queue.Take(MaxBatch) {
		_ = p.publish(ctx, batch) // The session has the job's error already.
	}
	for _, f := range p.blocked.Take(math.MaxInt) {
		f.KeepForResume()
	}
}
