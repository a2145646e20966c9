package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/session"
)

// Shard makes a Copy or a Sync one of Count that share the work. They must have the same
// source, options and Job, and destinations that are one directory. Each succeeds
// only once the whole job is published. If a shard is missing, and none has been
// at work for Options.RetryFor, the others return ErrPartial, and it can be run alone.
type Shard struct {
	// Index counts from 0.
	Index, Count int
	Job          string
}

// shardOf returns nil for a job that one process does alone.
func shardOf(spec *job.Spec, far Location, o *Options) (*job.Shard, error) {
	if o.Shard == nil {
		return nil, nil
	}
	agreed := fmt.Sprint(spec.Mode, spec.Delete, spec.Checksum, spec.Update, spec.NoFsync, spec.Preserve)
	shard := &job.Shard{Job: o.Shard.Job, Index: o.Shard.Index, Count: o.Shard.Count, Options: xxh3.HashString(agreed),
		Wait: o.retryFor(), Deletes: spec.Delete, Checksum: spec.Checksum}
	if !spec.Writes() {
		return nil, usage("--shard is for a job that writes", "leave it out, and run one process")
	}
	if far.isFTP() {
		return nil, usage("--shard needs haul at both ends, and the location is "+far.Scheme+"://", "leave it out, or use a haul:// location")
	}
	if err := shard.Check(); err != nil || shard.Count == 1 {
		return nil, err
	}
	return shard, nil
}

type attemptFunc = func(context.Context) (Summary, *session.Session, error)

func withoutServer(attempt func(context.Context) (Summary, error)) attemptFunc {
	return func(ctx context.Context) (Summary, *session.Session, error) {
		summary, err := attempt(ctx)
		return summary, nil, err
	}
}

// inPasses makes an attempt of a shard's passes, each of which is an attempt of the transfer's.
func (t *transfer) inPasses(attempt attemptFunc) attemptFunc {
	whole := t.spec
	if whole.Shard == nil {
		return attempt
	}
	pass := func(ctx context.Context, shard job.Shard) (Summary, *session.Session, error) {
		spec := *whole
		// A first pass lists only a share, which a server that knows nothing of shards would take for all.
		spec.Shard, spec.Delete = &shard, spec.Delete && !shard.IsFirstPass()
		spec.Checksum = spec.Checksum && (shard.IsFirstPass() || !shard.Turn.Compared)
		t.spec = &spec
		return attempt(ctx)
	}
	return func(ctx context.Context) (total Summary, s *session.Session, err error) {
		for shard := *whole.Shard; ; shard.Turn, shard.Tried = nil, true {
			var first, last Summary
			first, s, err = pass(ctx, shard)
			if shard.Turn, first.Turn = first.Turn, nil; shard.Tried {
				first.Skipped = total.Skipped + total.Files
			}
			if total = add(total, first); err == nil && shard.Turn == nil {
				err = job.ErrNoShards
			}
			if err != nil || shard.Turn.Published {
				return total, s, err
			}
			last, lastSession, err := pass(ctx, shard)
			if errors.Is(err, job.ErrUnfinished) {
				continue
			}
			// The last pass skips all shards' files, and says little about the link.
			last.Skipped, last.Transport, last.Lanes, last.LimitedBy = total.Skipped+total.Files, total.Transport, total.Lanes, total.LimitedBy
			if lastSession != nil && lastSession.Welcomed() {
				s = lastSession
			}
			return add(total, last), s, err
		}
	}
}
