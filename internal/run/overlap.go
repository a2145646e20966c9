package run

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"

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

func (t *tree) isNoDir(ctx context.Context) bool {
	err := t.runner.List(ctx, t.jobAt("."), t.caller, func(job.Entry) error { return fs.SkipAll })
	return errors.Is(err, job.ErrNoSource)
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

// errOverlap is the finding that a job's ends overlap.
var errOverlap = errors.New("the source and the destination overlap")

// runApartFromSource is runOnce. If markers cannot show an overlap during the job, that stops before it destroys
// anything. The client then looks for one itself, and the job carries on if there is none.
func (o *operation) runApartFromSource(ctx context.Context) (job.Summary, error) {
	first, err := o.runOnce(ctx)
	if !errors.Is(err, job.ErrUnchecked) {
		return first, err
	}
	err = Repeat(ctx, o.Job, func() error { return o.checkApart(ctx) })
	switch {
	case ctx.Err() != nil:
		return first, context.Cause(ctx)
	case errors.Is(err, errOverlap):
		return first, storage.Overlapping(o.Dest.String(), "")
	case err != nil:
		failure := job.AsError(err)
		return first, &job.Error{
			Code: failure.Code, Path: o.Dest.String(),
			Cause:  "nothing was deleted or replaced, as the destination could not be checked for overlap with the source: " + failure.Cause,
			Remedy: "upgrade haul at both ends, and allow directories to be made at the destination",
		}
	}
	o.spec.NeedsSearch = false
	rest, err := o.runOnce(ctx)
	return AddAttempt(first, rest), err
}

// checkApart returns errOverlap, or another error if there is no evidence either way.
func (o *operation) checkApart(ctx context.Context) error {
	removes := o.deletes() || o.Draining
	// Comparing the ends lists both trees, which would dwarf a job that only copies some chosen files.
	compared := removes || o.spec.Recursive && !o.Selected && !o.Sets
	for i := 0; compared && i < len(o.Sources); i++ {
		shared, err := o.overlapsDest(ctx, o.Sources[i])
		switch {
		case shared:
			return errOverlap
		case err != nil && removes:
			return err
		case err != nil: // The job can harm only the names that it writes.
			compared = false
		}
	}
	return o.checkSuspects(ctx, compared && !o.Sets)
}

// sideTask returns a request about a location at one of the job's ends, with the job's rules and logins.
func (t task) sideTask(at Location, isDest bool) task {
	j := Job{Sources: []Location{at}, Rules: t.ListingRules(isDest), RetryFor: t.RetryFor}
	if at.isServer() {
		j.Clear, j.Via, j.Bind = t.Clear, t.Via, t.Bind
	}
	return task{Job: j, Caller: Caller{Credentials: t.credentials(isDest), SSH: t.sshOptions(isDest)}, backends: t.backends, logins: t.logins}
}

func (t task) treeAt(at Location, isDest bool) *tree {
	side := t.sideTask(at, isDest)
	return &tree{runner: &Runner{Backends: t.backends, Logins: t.logins}, job: side.Job, caller: side.Caller}
}

// overlapsDest returns an error if there is no evidence either way.
func (o *operation) overlapsDest(ctx context.Context, source Location) (bool, error) {
	sourceRules, sourceErr := filter.Compile(o.ListingRules(false))
	destRules, destErr := filter.Compile(o.ListingRules(true))
	if err := cmp.Or(sourceErr, destErr); err != nil {
		return false, err
	}
	dest := o.Dest
	if o.Mode == job.Copy && !o.Selected {
		dest.Path = cmp.Or(dest.Path, ".") + "/" + o.nameOf(source)
	}
	// A directory that is its own destination has no extras, and no file that differs, so only the removal of sources harms it.
	mayBeItself := o.confirm && !o.hasDiffered(source)
	if o.Draining {
		same, err := o.isOwnDest(ctx, source, dest)
		if same || err != nil && mayBeItself {
			return same, err
		}
	}
	first, second := o.treeAt(source, false), o.treeAt(dest, true)
	first.rules, second.rules = sourceRules, destRules
	return overlap.Comparison{
		First: first, Second: second, IgnoreTimes: source.IsForeign() || dest.IsForeign(), OnlyNested: !mayBeItself,
	}.Overlaps(ctx)
}

// isOwnDest reports whether a source is the very place that it goes to. It returns an error if no marker could be made.
func (o *operation) isOwnDest(ctx context.Context, source, dest Location) (bool, error) {
	// The source may be a file, which lands in the destination, or takes its name.
	parent := source.At(path.Dir(source.Path))
	pairs := [][2]Location{{source, dest}, {parent, o.Dest}}
	if above, _ := job.Split(o.nameOf(source)); above != "." {
		pairs = append(pairs, [2]Location{parent, o.Dest.At(cmp.Or(o.Dest.Path, ".") + "/" + above)})
	}
	sameName := baseName(o.Dest) == baseName(source)
	if sameName {
		pairs = append(pairs, [2]Location{parent, o.Dest.At(path.Dir(o.Dest.Path))})
	}
	marked := false
	for _, pair := range pairs {
		same, err := overlap.IsSameDir(ctx, o.treeAt(pair[0], false), o.treeAt(pair[1], true))
		if same || errors.Is(err, job.ErrConnection) { // Other errors are those of a path that is no directory.
			return same, err
		}
		marked = marked || !errors.Is(err, overlap.ErrUndecided)
	}
	if marked || !sameName && o.treeAt(o.Dest, true).isNoDir(ctx) {
		return false, nil
	}
	return false, overlap.ErrUndecided
}

// route is where a source lies, and the destination that it goes to.
type route struct{ from, to string }

func (t task) routeOf(source Location) route {
	if t.Mode == job.Copy && !t.Selected {
		source = source.At(path.Dir(source.Path))
	}
	return route{source.String(), t.Dest.String()}
}

// noteDiffering remembers the routes along which a draining job has had to copy a file. No directory differs
// from itself, so that is evidence for the removal which follows, by when both ends list the same files.
func (t task) noteDiffering(copied job.Summary) {
	first := t.routeOf(t.Sources[0])
	oneRoute := !slices.ContainsFunc(t.Sources, func(source Location) bool { return t.routeOf(source) != first })
	if copied.Files == 0 || !oneRoute && copied.Skipped+copied.Failed+copied.Waiting > 0 {
		return
	}
	for _, source := range t.Sources {
		t.logins.differing.Store(t.routeOf(source), true)
	}
}

func (t task) hasDiffered(source Location) bool {
	_, differed := t.logins.differing.Load(t.routeOf(source))
	return differed
}
