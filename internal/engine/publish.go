package engine

import (
	"context"
	"slices"
	"sync"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/overlap"
	"haul/internal/session"
	"haul/pipeline"
)

// MaxBatch is the most files that share a sync of the storage.
const MaxBatch = 8192

// publishStage brings sealed files to the Publisher, in batches.
type publishStage struct {
	session *session.Session
	results *Results
	overlap *overlap.Guard
	room    *shortage
	waits   *pipeline.Gauge
	queue   *async.Queue[*File]
	// publisher is set before the first file.
	publisher Publisher

	// inBatch is held for a whole batch, and by the planner while it ends the job.
	inBatch sync.Mutex

	mu sync.Mutex
	// blocked are the files that wait for a directory of their name to be deleted.
	blocked []*File
}

// add takes over a sealed file.
func (p *publishStage) add(f *File) error {
	if !f.blocked {
		p.room.noteSealed(f)
		p.queue.Add(f)
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blocked = append(p.blocked, f)
	err := p.results.ledger.Set(f.Entry.Path, listing.StateLate, listing.NotLinked)
	p.results.retire(f)
	return err
}

func (p *publishStage) takeBlocked() []*File {
	p.mu.Lock()
	defer p.mu.Unlock()
	blocked := p.blocked
	p.blocked = nil
	return blocked
}

// run takes whatever has been sealed during the last batch, so that batches grow as syncs get slower.
func (p *publishStage) run(ctx context.Context) error {
	return p.queue.Serve(ctx, MaxBatch, func(batch []*File) error {
		replacing := countReplacing(batch)
		defer p.room.replaced.Add(replacing)
		p.inBatch.Lock()
		defer p.inBatch.Unlock()
		return p.publish(ctx, batch)
	})
}

func (p *publishStage) publish(ctx context.Context, batch []*File) error {
	p.waits.Begin()
	defer p.waits.End()
	return p.publisher.Publish(ctx, p.withoutOwnSource(ctx, batch))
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
	if p.overlap.Prepare(paths, anySymlink) != nil {
		for _, f := range batch {
			f.KeepForResume()
		}
		return nil
	}
	return slices.DeleteFunc(batch, func(f *File) bool {
		if !f.Replaces {
			return false
		}
		refusal := p.overlap.Refusal(f.Entry.Path, f.Entry.Kind == job.Symlink)
		if refusal == nil {
			return false
		}
		if err := p.results.Fail(ctx, f, refusal); err != nil {
			p.session.End(err)
		}
		return true
	})
}

// close publishes what is still queued when a job has been cut, and leaves the blocked files for a rerun.
func (p *publishStage) close(ctx context.Context) {
	for batch := p.queue.Take(MaxBatch); len(batch) > 0; batch = p.queue.Take(MaxBatch) {
		_ = p.publish(ctx, batch) // The session has the job's error already.
	}
	for _, f := range p.takeBlocked() {
		f.KeepForResume()
	}
}
