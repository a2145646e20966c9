package run

import (
	"context"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/storage"
)

// List calls each for what the directory at a job's source holds, as client.List describes.
func (r *Runner) List(ctx context.Context, j Job, c Caller, each func(job.Entry) error) error {
	t, release := r.newTask(j, c)
	defer release()
	t.Sets = false
	return t.list(ctx, func(spec *job.Spec) { spec.GroupSets = j.Sets }, each)
}

// ListWithTop is List, and first calls each for the directory itself, as ".".
func (r *Runner) ListWithTop(ctx context.Context, j Job, c Caller, each func(job.Entry) error) error {
	t, release := r.newTask(j, c)
	defer release()
	t.listsTop = true
	return t.list(ctx, func(*job.Spec) {}, each)
}

// Clean is List for staged files, and removes those that are abandoned, as client.Clean describes.
func (r *Runner) Clean(ctx context.Context, j Job, c Caller, each func(job.Entry) error) error {
	t, release := r.newTask(j, c)
	defer release()
	t.Recursive, t.Sets, t.Follow = true, false, false
	return t.list(ctx, func(spec *job.Spec) { spec.Clean = true }, each)
}

// list makes a listing of the kind that adjust gives to its spec.
func (t task) list(ctx context.Context, adjust func(*job.Spec), each func(job.Entry) error) error {
	t.Mode, t.Dest, t.Selected = job.List, Location{}, false
	t, matches, err := t.expandForListing(ctx)
	if err != nil {
		return err
	}
	if matches != nil {
		defer matches.Close()
		t.Selected = true
	}
	spec, err := t.newSpec()
	if err != nil {
		return err
	}
	adjust(spec)
	var summary job.Summary
	visit := func(e *job.Entry) error {
		if e.Kind == job.Unreadable {
			summary.Failed++
			summary.Incomplete = summary.Incomplete || e.Incomplete
		}
		if ctx.Err() != nil || e.Path == "." && e.Kind != job.Unreadable && !t.listsTop {
			return ctx.Err()
		}
		if matches != nil && e.Partial {
			if match, err := matches.Lookup(e.Path); match != filter.Listed || err != nil {
				return err // It only leads to a match.
			}
		}
		return each(*e)
	}
	o := t.newRequest(spec)
	err = o.askSource(ctx, o.whileBusy, func(backend storage.Backend) error {
		source, err := remote.OpenSource(ctx, backend, spec, t.selection)
		if err != nil {
			return err
		}
		defer source.Close()
		return source.Scan(ctx, func(info *storage.Info) error { return visit(&info.Entry) })
	}, func(s *session.Session) error {
		return remote.List(ctx, s, spec, t.selection, visit)
	})
	if err != nil {
		return err
	}
	return Outcome(summary)
}

// Mark keeps a marker in the directory at a job's source while use runs. It does not call use if the directory
// is missing or takes no marker. Like Search, it does not wait for a server that is down or busy.
func (r *Runner) Mark(ctx context.Context, j Job, c Caller, use func(job.Marker) error) error {
	o, release := r.newMarkerRequest(j, c)
	defer release()
	return o.askSource(ctx, o.whileBusy,
		func(backend storage.Backend) error { return remote.MarkHere(ctx, backend, o.spec, use) },
		func(s *session.Session) error { return remote.Mark(ctx, s, o.spec, use) })
}

// Search calls each with what the directory at a job's source sees of some markers, which shows whether they overlap.
func (r *Runner) Search(ctx context.Context, j Job, c Caller, search *job.Search, each func(*job.Found) error) error {
	o, release := r.newMarkerRequest(j, c)
	defer release()
	return o.askSource(ctx, o.whileBusy,
		func(backend storage.Backend) error { return remote.SearchHere(ctx, backend, o.spec, search, each) },
		func(s *session.Session) error { return remote.Search(ctx, s, o.spec, search, each) })
}

func (r *Runner) newMarkerRequest(j Job, c Caller) (_ *operation, release func()) {
	j.RetryFor = -1
	t, release := r.newTask(j, c)
	dir := j.Sources[0].Path
	return t.newRequest(&job.Spec{Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: dir, Name: "."}}, Dest: dir, Rules: j.Rules}), release
}
