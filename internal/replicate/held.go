package replicate

import (
	"cmp"
	"context"
	"errors"
	"path"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/spill"
)

// runHeld is runFromSource for a copy that may hold another source, for the reason in doubt.
// Nothing that is there may be deleted or replaced, so the copy gets only its new files.
func (t *tree) runHeld(ctx context.Context, f feed, b *branch, j run.Job, doubt error) (job.Summary, error) {
	held := &job.Error{
		Code:   job.ErrPartial,
		Cause:  "nothing was deleted or replaced, as the copy " + doubt.Error(),
		Remedy: "run the plan again when all sources can be reached and read, and upgrade haul on their servers",
	}
	deletes := j.Delete
	j.Delete, j.MaxDelete = false, nil
	var additions pathList
	defer additions.Close()
	replaces, err := t.findAdditions(ctx, b.planCopy, f.apply(j), &additions)
	if errors.Is(err, job.ErrRefused) && errors.Is(doubt, job.ErrRefused) {
		return job.Summary{}, held
	}
	if err != nil {
		return job.Summary{}, err
	}
	if !replaces {
		summary, err := t.runAtRate(ctx, b, f.apply(j), nil)
		if err == nil && deletes {
			err = held
		}
		return summary, err
	}
	if additions.From(0).Size() == 0 {
		return job.Summary{}, held
	}
	j.Selected, j.From0 = true, true
	summary, err := t.runAtRate(ctx, b, j, &additions)
	return summary, cmp.Or(err, error(held))
}

// findAdditions lists the files that a job would add to a copy, and reports whether it would also replace
// anything there. It leaves out each file that may be a root, since that could stand over members which stay old.
func (t *tree) findAdditions(ctx context.Context, c *planCopy, j run.Job, additions *pathList) (replaces bool, err error) {
	var existing spill.Table
	defer existing.Close()
	listing := run.Job{Sources: []run.Location{c.at}, Recursive: true, RetryFor: j.RetryFor}
	err = t.runner.List(ctx, listing, t.siteCaller(), func(e job.Entry) error { return existing.Put(e.Path, spill.Value{uint64(e.Kind)}) })
	if !run.RanToEnd(err) && !errors.Is(err, job.ErrNoSource) {
		return false, err
	}
	var tableErr error
	caller := t.transferCaller()
	caller.OnEvent = func(e job.Event) {
		if e.Type != job.Copied {
			return
		}
		_, taken, err := existing.Get(e.Path)
		aboveErr := existing.Above(e.Path, func(_ string, kind spill.Value) { taken = taken || job.Kind(kind[0]) != job.Dir })
		tableErr = cmp.Or(tableErr, err, aboveErr)
		replaces = replaces || taken
		if !taken && e.Kind != job.Dir && !fileset.NamedLikeRoot(path.Base(e.Path)) {
			additions.Add(e.Path)
		}
	}
	j.DryRun = true
	if _, err := t.runner.Run(ctx, j, caller); !run.RanToEnd(err) {
		return false, err
	}
	return replaces, tableErr
}
