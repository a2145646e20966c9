package settle

import (
	"context"
	"time"

	"github.com/zeebo/xxh3"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/union"
)

// The pause between two scans is at least minPause, and at least pausePerScan times as long as the last scan took.
const (
	minPause     = time.Second
	pausePerScan = 10
)

// Poll scans a source until its state differs from the known one or, unless the limit is 0, until that is
// over. It returns the last state. The state is a hash that changes when a name comes or goes, when a file
// settles or changes again, and when a live log has a new state. Poll must scan, since shared storage sends no events.
func Poll(ctx context.Context, export storage.Backend, spec *job.Spec, selection *filter.Selection, known uint64, limit time.Duration) (state uint64, err error) {
	quietFor := spec.Settle
	if trees := export.Optional().Trees; trees != nil {
		quietFor += trees.ClockLag(ctx, spec)
	}
	for began := time.Now(); ; {
		scanBegan := time.Now()
		var onLogs time.Duration
		state, onLogs, err = stateOf(ctx, export, spec, selection, quietFor)
		if err != nil || state != known || limit > 0 && time.Since(began) >= limit {
			return state, err
		}
		if err := async.Sleep(ctx, max(minPause, pausePerScan*(time.Since(scanBegan)-onLogs))); err != nil {
			return state, context.Cause(ctx)
		}
	}
}

// stateOf also returns how much of its time went into reading logs, which have a pace of their own.
func stateOf(ctx context.Context, export storage.Backend, spec *job.Spec, selection *filter.Selection, quietFor time.Duration) (state uint64, onLogs time.Duration, err error) {
	source, err := union.OpenSource(ctx, export, spec, selection)
	if err != nil {
		return 0, 0, err
	}
	defer source.Close()
	logs := newFollower(spec, source)
	since := time.Now().Add(-quietFor)
	err = source.Scan(ctx, func(item *storage.Info) error {
		version := uint64(item.Kind)
		switch {
		case item.Kind == job.Dir:
			version |= uint64(item.Mode) << 8
		case item.Kind == job.Special && !spec.Takes(&item.Entry):
		case item.QuietSince(since) && item.Final():
			version = item.Version()
		default:
			began := time.Now()
			if prefix := logs.stateOf(ctx, item); prefix != nil {
				version = ^prefix.Version() // The state changes once more if the log settles as this version.
			}
			onLogs += time.Since(began)
		}
		state += xxh3.HashStringSeed(item.Path, version) // A sum does not depend on the order of the scan.
		return context.Cause(ctx)
	})
	return state, onLogs, err
}
