package run

import (
	"cmp"
	"context"
	"errors"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/storage"
	"haul/internal/wire"
)

// Tree returns the directory at a job's source, less what its rules exclude, for an overlap.Comparison.
func (r *Runner) Tree(j Job, c Caller) (overlap.Tree, error) {
	rules, err := filter.Compile(j.Rules)
	return &tree{runner: r, job: j, caller: c, rules: rules}, err
}

// tree is an overlap.Tree. It needs no more of a server than ordinary listings, which the first release gives too.
type tree struct {
	runner *Runner
	job    Job
	caller Caller
	rules  *filter.Filter
}

// jobAt returns a request about a path in the tree. For a tree that is a file, even "." does not exist.
func (t *tree) jobAt(below string) Job {
	j, top := t.job, t.job.Sources[0]
	j.Sources = []Location{top.At(cmp.Or(top.Path, ".") + "/" + below)}
	return j
}

func (t *tree) List(ctx context.Context, each func(job.Entry) error) error {
	j := t.jobAt(".")
	j.Recursive = true
	err := t.runner.List(ctx, j, t.caller, each)
	if RanToEnd(err) || errors.Is(err, job.ErrNoSource) { // A job changes nothing in a directory that cannot be read.
		return nil
	}
	return err
}

func (t *tree) Excludes(path string) bool { return t.rules.ExcludesMember(path) }

func (t *tree) Mark(ctx context.Context, dir string, use func(job.Marker)) {
	_ = t.runner.Mark(ctx, t.jobAt(dir), t.caller, func(marker job.Marker) error { // The caller sees that use was not called.
		use(marker)
		return nil
	})
}

func (t *tree) Sees(ctx context.Context, dir string, marker job.Marker) (seen bool, err error) {
	err = t.runner.Search(ctx, t.jobAt(dir), t.caller, &job.Search{Markers: []job.Marker{marker}}, func(found *job.Found) error {
		seen = seen || len(found.Shared) > 0
		return nil
	})
	if !wire.NeedSearch.IsUnmet(err) {
		return seen, err
	}
	// The first release hides a marker in a listing, but lists it if it is named.
	j := t.jobAt(job.Join(dir, marker.Name))
	j.Rules = nil
	err = t.runner.List(ctx, j, t.caller, func(job.Entry) error { return nil })
	if errors.Is(err, job.ErrNoSource) {
		return false, nil
	}
	return err == nil, err
}

// runApartFromSource is runOnce. If the job removes files, and a server is too old to look for
// an overlap during the job, it first compares each source with the place that it goes to.
func (o *operation) runApartFromSource(ctx context.Context) (job.Summary, error) {
	summary, err := o.runOnce(ctx)
	if !wire.NeedSearch.IsUnmet(err) {
		return summary, err
	}
	for _, source := range o.Sources {
		if err := o.compareEnds(ctx, source); err != nil {
			return summary, err
		}
	}
	o.spec.NeedsSearch = false
	return o.runOnce(ctx)
}

func (o *operation) compareEnds(ctx context.Context, source Location) error {
	dest := o.Dest
	if o.Mode == job.Copy {
		dest.Path = cmp.Or(dest.Path, ".") + "/" + baseName(source)
	}
	runner := &Runner{Backends: o.backends, Logins: o.logins}
	treeAt := func(at Location, isDest bool) (overlap.Tree, error) {
		j := Job{Sources: []Location{at}, Rules: o.Rules, RetryFor: o.RetryFor}
		if at.isServer() {
			j.Clear, j.Via, j.Bind = o.Clear, o.Via, o.Bind
		}
		return runner.Tree(j, Caller{Credentials: o.credentials(isDest), SSH: o.SSH})
	}
	from, fromErr := treeAt(source, false)
	to, toErr := treeAt(dest, true)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	// A directory that is its own destination has no extras. Two servers may both be unable to make
	// a marker, and the destination then still refuses to confirm a file that has the source's inode.
	onlyNested := !o.Draining || o.servers() == 2
	shared, err := overlap.Comparison{First: from, Second: to, OnlyNested: onlyNested}.Overlaps(ctx)
	switch {
	case shared:
		return storage.Overlapping(o.Dest.String(), "")
	case err == nil || ctx.Err() != nil:
		return context.Cause(ctx)
	}
	failure := job.AsError(err)
	return &job.Error{
		Code: failure.Code, Path: o.Dest.String(),
		Cause:  "nothing was changed, as the destination could not be checked for overlap with the source: " + failure.Cause,
		Remedy: "upgrade haul on the server",
	}
}
