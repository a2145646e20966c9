package remote

import (
	"context"

	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/sets/swap"
	"haul/internal/shard"
	"haul/internal/storage"
)

// Send runs the sending end of a job, or of one shard of it.
func Send(ctx context.Context, j engine.Job, source storage.Source) job.Summary {
	if j.Spec.Shard != nil {
		share := shard.NewSource(ctx, j.Spec.Shard, source, j.Session.End)
		defer share.Close()
		source = share
	}
	return engine.Send(ctx, j, source)
}

// Receive runs the receiving end of a job, with the Publisher that its sets and shards need.
// The selection, unless nil, is the list of paths that the sender was asked for. The receiver holds the sender to it.
func Receive(ctx context.Context, j engine.Job, dest storage.WriteFS, selection *filter.Selection) job.Summary {
	to := engine.Destination{FS: dest, Publisher: swap.NewPublisher, Selection: selection}
	if j.Spec.Shard != nil {
		to.Publisher = shard.NewPublisher
	}
	return engine.Receive(ctx, j, to)
}
