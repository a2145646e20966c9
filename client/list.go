package client

import (
	"context"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// List calls each for what the directory at loc holds, unsorted and with paths
// relative to it, or for the one entry at loc if that is no directory. What
// cannot be read is an Unreadable entry, and makes List return ErrPartial.
// With Options.Sets, a set is one entry: its root, which then has a Set.
func List(ctx context.Context, loc Location, o Options, each func(Entry) error) error {
	grouped := o.Sets
	o.FilesFrom, o.Sets = nil, false
	spec, err := newSpec(job.List, []Location{loc}, Location{}, &o)
	if err != nil {
		return err
	}
	spec.GroupSets = grouped
	return list(ctx, loc, spec, &o, nil, each)
}

func list(ctx context.Context, loc Location, spec *job.Spec, o *Options, selection *filter.Selection, each func(Entry) error) (err error) {
	var summary Summary
	visit := func(e *Entry) error {
		if e.Kind == Unreadable {
			summary.Failed, summary.Incomplete = summary.Failed+1, summary.Incomplete || e.Incomplete
		} else if e.Path == "." {
			return ctx.Err()
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return each(*e)
	}
	switch t := (&transfer{spec: spec, options: o, far: loc}); {
	case loc.Host == "":
		err = listLocally(ctx, spec, selection, visit)
	case loc.isFTP():
		err = t.listFTP(ctx, visit)
	default:
		err = t.ask(ctx, func(s *session.Session) error { return remote.List(ctx, s, spec, selection, visit) })
	}
	if err == nil {
		return tally(summary)
	}
	return blame(ctx, loc, err)
}

func listLocally(ctx context.Context, spec *job.Spec, selection *filter.Selection, visit func(*Entry) error) error {
	source, err := remote.OpenSource(ctx, posix.Local(), spec, selection)
	if err != nil {
		return err
	}
	defer source.Close()
	return source.Scan(ctx, func(item *storage.Info) error { return visit(&item.Entry) })
}
