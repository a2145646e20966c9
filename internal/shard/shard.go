// Package shard lets several processes share one job.
//
// Each shard makes a first pass over its own share of the files. That pass publishes only new files
// that are no roots, and leaves the rest under hidden names. One shard then makes the last pass: an
// ordinary job that takes those files instead of asking for their data. So sets, links and deletions
// follow their usual rules, and whatever a shard has not brought is merely sent then.
package shard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

var errUnfinished = &job.Error{Code: job.ErrUnfinished, Cause: "the job needs its other shards"}

// NewPublisher is the engine.NewPublisher of a job that has shards.
func NewPublisher(ctx context.Context, r *engine.Receiving) (engine.Publisher, error) {
	spec, manifest := r.Spec.Shard, r.Origins[0].Manifest
	if !spec.Brings() {
		manifest = &spec.Turn.Manifest
	}
	if r.Sharder == nil || manifest == nil {
		return nil, job.ErrNoShards
	}
	others, err := r.Sharder.JoinShards(ctx, *manifest)
	if err != nil {
		return nil, err
	}
	m := &member{env: r, spec: spec, others: others, manifest: *manifest}
	var publisher engine.Publisher
	roll, err := others.Roll()
	switch {
	case err != nil:
	case spec.Brings():
		publisher = newFirstPass(m, roll)
	default:
		publisher, err = newLastPass(ctx, m, roll)
	}
	if err != nil {
		others.Close()
		return nil, err
	}
	m.startHeartbeat(ctx)
	return publisher, nil
}

// member is this process among the shards of a job, during either pass.
type member struct {
	env      *engine.Receiving
	spec     *job.Shard
	others   storage.Shards
	manifest job.Manifest

	// waiting says that the shard has done its work. The heartbeat reads it, until stopHeartbeat.
	waiting       atomic.Bool
	stopHeartbeat func()
}

// startHeartbeat lets the others know that this shard runs, and whether it works.
func (m *member) startHeartbeat(ctx context.Context) {
	const beatEvery, lingerEvery = 500 * time.Millisecond, time.Minute
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		lingered := time.Now()
		for ctx.Err() == nil {
			if !m.waiting.Load() {
				m.others.Beat()
			}
			if time.Since(lingered) > lingerEvery {
				m.others.Linger()
				lingered = time.Now()
			}
			_ = async.Sleep(ctx, beatEvery) // The loop ends with ctx.
		}
	})
	m.stopHeartbeat = func() {
		cancel()
		running.Wait()
	}
}
