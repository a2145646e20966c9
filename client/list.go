package client

import (
	"context"

	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/store"
)

// List calls each for what the directory at loc holds, unsorted and with paths
// relative to it, or for the one entry at loc if that is no directory. What
// cannot be read is an Unreadable entry, and makes List return ErrPartial.
func List(ctx context.Context, loc Location, o Options, each func(Entry) error) error {
	o.FilesFrom = nil
	spec, err := newSpec(job.List, []Location{loc}, Location{}, &o)
	if err != nil {
		return err
	}
	var failures int64
	visit := func(e *Entry) error {
		if e.Kind == Unreadable {
			failures++
		} else if e.Path == "." {
			return ctx.Err()
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return each(*e)
	}
	if loc.Host == "" {
		err = listLocally(spec, visit)
	} else if s, dialErr := (&transfer{spec: spec, options: &o}).dial(ctx, loc.Host); dialErr != nil {
		return dialErr
	} else {
		err = remote.List(ctx, s, spec, visit)
	}
	if err == nil && failures > 0 {
		return partial(failures)
	}
	return blame(ctx, loc.Host, err)
}

func listLocally(spec *job.Spec, visit func(*Entry) error) error {
	source, err := store.Local().OpenSource(spec, nil)
	if err != nil {
		return err
	}
	defer source.Close()
	return source.Scan(func(item *store.Item) error { return visit(&item.Entry) })
}
