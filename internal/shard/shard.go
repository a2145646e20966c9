// Package shard lets several processes share one job.
//
// Each shard makes a first pass over its own share of the files. That pass publishes only new files
// that are no roots, and leaves the rest under hidden names. One shard then makes the last pass: an
// ordinary job that takes those files instead of asking for their data. So sets, links and deletions
// follow their usual rules, and whatever a shard has not copied is simply sent then.
//
// The shards never talk to each other. They meet in a storage.Group, through the records of records.go.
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
	spec, manifest, role := r.Spec.Shard, r.Origins[0].Manifest, storage.Contributor
	if !spec.IsFirstPass() {
		manifest, role = &spec.Turn.Manifest, storage.Finisher
	}
	if r.Grouper == nil {
		return nil, storage.Unsupported("--shard")
	}
	if manifest == nil {
		return nil, job.Violation("it sent no manifest for a job in shards")
	}
	group, err := r.Grouper.Join(ctx, groupName(spec, *manifest), spec.Index, role)
	if err != nil {
		return nil, err
	}
	m := &member{env: r, spec: spec, group: group}
	m.records = &records{group: group, spec: spec, manifest: *manifest, reports: make([]*report, spec.Count)}
	var publisher engine.Publisher
	now, err := m.records.snapshot(ctx)
	switch {
	case err != nil:
	case spec.IsFirstPass():
		publisher = newFirstPass(m, now)
	default:
		publisher, err = newLastPass(ctx, m, now)
	}
	if err != nil {
		group.Close()
		return nil, err
	}
	m.startHeartbeat(ctx)
	return publisher, nil
}

// member is this process among the shards of a job, during either pass.
type member struct {
	env     *engine.Receiving
	spec    *job.Shard
	group   storage.Group
	records *records

	// waiting says that the shard has done its work. The heartbeat's goroutine reads it.
	// stopHeartbeat returns once that goroutine has ended, and may be called again.
	waiting       atomic.Bool
	stopHeartbeat func()
}

// startHeartbeat lets the others know that this shard runs, and whether it is at work.
func (m *member) startHeartbeat(ctx context.Context) {
	const beatEvery, keepAliveEvery = 500 * time.Millisecond, time.Minute
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		keptAlive := time.Now()
		for ctx.Err() == nil {
			if !m.waiting.Load() {
				m.records.beat(ctx)
			}
			if time.Since(keptAlive) > keepAliveEvery {
				m.group.KeepAlive(ctx)
				keptAlive = time.Now()
			}
			_ = async.Sleep(ctx, beatEvery) // The loop ends with ctx.
		}
	})
	m.stopHeartbeat = func() {
		cancel()
		running.Wait()
	}
}
