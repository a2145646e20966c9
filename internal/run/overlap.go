package run

import (
	"cmp"
	"context"
	"errors"
	"path"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/storage"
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
	if !errors.Is(err, job.ErrUnchecked) {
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

// runApartFromSource is runOnce. If markers cannot show an overlap during the job, that stops before it destroys
// anything. Each source is then compared with the place that it goes to, and the job carries on if they are apart.
func (o *operation) runApartFromSource(ctx context.Context) (job.Summary, error) {
	first, err := o.runOnce(ctx)
	if !errors.Is(err, job.ErrUnchecked) {
		return first, err
	}
	for _, source := range o.Sources {
		shared, err := o.overlapsDest(ctx, source)
		switch {
		case ctx.Err() != nil:
			return first, context.Cause(ctx)
		case shared:
			return first, storage.Overlapping(o.Dest.String(), "")
		case errors.Is(err, job.ErrRefused) && !o.Delete && !o.Draining:
			// A login that may only write can never show more. It replaces only the names that it sends.
		case err != nil:
			failure := job.AsError(err)
			return first, &job.Error{
				Code: failure.Code, Path: o.Dest.String(),
				Cause:  "nothing was deleted or replaced, as the destination could not be checked for overlap with the source: " + failure.Cause,
				Remedy: "upgrade haul at both ends, and allow directories to be made at the destination",
			}
		}
	}
	o.spec.NeedsSearch = false
	rest, err := o.runOnce(ctx)
	return AddAttempt(first, rest), err
}

// overlapsDest returns an error if there is no evidence either way.
func (o *operation) overlapsDest(ctx context.Context, source Location) (bool, error) {
	rules, err := filter.Compile(o.Rules)
	if err != nil {
		return false, err
	}
	runner := &Runner{Backends: o.backends, Logins: o.logins}
	treeAt := func(at Location, isDest bool) *tree {
		j := Job{Sources: []Location{at}, Rules: o.Rules, RetryFor: o.RetryFor}
		if at.isServer() {
			j.Clear, j.Via, j.Bind = o.Clear, o.Via, o.Bind
		}
		return &tree{runner: runner, job: j, caller: Caller{Credentials: o.credentials(isDest), SSH: o.SSH}, rules: rules}
	}
	dest := o.Dest
	if o.Mode == job.Copy && !o.Selected {
		dest.Path = cmp.Or(dest.Path, ".") + "/" + baseName(source)
	}
	if o.Draining {
		// The source may be a file, which no tree lists. That lands in the destination, or takes its name.
		parent := source.At(path.Dir(source.Path))
		pairs := [][2]Location{{source, dest}, {parent, o.Dest}}
		if baseName(o.Dest) == baseName(source) {
			pairs = append(pairs, [2]Location{parent, o.Dest.At(path.Dir(o.Dest.Path))})
		}
		for _, pair := range pairs {
			same, err := overlap.IsSameDir(ctx, treeAt(pair[0], false), treeAt(pair[1], true))
			if same || errors.Is(err, job.ErrConnection) { // Other errors are those of a path that is no directory.
				return same, err
			}
		}
	}
	return overlap.Comparison{
		First: treeAt(source, false), Second: treeAt(dest, true),
		IgnoreTimes: source.IsForeign() || dest.IsForeign(),
		// A directory that is its own destination has no extras, and no file that differs, so only draining harms it.
		// Two servers may both take no marker. The destination then still refuses to confirm a file that has the source's inode.
		OnlyNested: !o.Draining || o.servers() == 2,
	}.Overlaps(ctx)
}
