package run

import (
	"cmp"
	"context"
	"math"
	"slices"

	"haul/internal/job"
	"haul/internal/record"
)

// Rehearse fails as Run would at its start: for a wrong setting or list, a missing source, a refused login, a destination that may
// not be written, or servers that cannot reach each other. It changes nothing, and does not walk the sources' trees.
// It returns the job with the matches of its wildcards in their place.
func (r *Runner) Rehearse(ctx context.Context, j Job, c Caller) (_ Job, err error) {
	t, release := r.newTask(j, c)
	defer release()
	t.Selected = j.Selected && j.Mode != job.Copy // As in Run, only its list shows whether a copy is a retry.
	if err := cmp.Or(t.Check(), t.checkCredentials(), t.checkRecords()); err != nil {
		return j, err
	}
	if j.Selected && t.List != nil {
		t.selection, err = t.readSelection(ctx)
		if err != nil {
			return j, err
		}
		defer t.selection.Close()
		t.Selected = !t.isRetry()
		if err := t.Check(); err != nil {
			return j, err
		}
	} else if j.Selected && len(j.Sources) == 1 {
		t.Selected = true
	}
	t, err = t.expandForRun(ctx)
	if err != nil {
		return j, err
	}
	j.Sources = t.Sources
	t = t.asRehearsal()
	_, err = t.transfer(ctx)
	if err != nil && job.AsError(err).Topic == job.TooOld {
		t.checksAccess = false
		_, err = t.transfer(ctx)
	}
	if RanToEnd(err) { // The job will report what is wrong with single entries.
		err = nil
	}
	return j, err
}

// asRehearsal returns a dry run with the task's ends and rights, which looks at its operands and at as little as can be below them.
func (t task) asRehearsal() task {
	if t.Selected {
		t.Mode, t.Selected = job.Sync, false
	}
	t.selection, t.OnEvent, t.Records = nil, nil, record.Files{}
	t.DryRun, t.checksAccess = true, true
	t.Watch, t.RemoveSourceFiles, t.MustSeeWriters, t.Settle, t.FollowEvery = false, false, false, 0, 0
	t.Checksum, t.IgnoreTimes, t.SizeOnly = false, false, t.SizeOnly || t.Omit.Times // No file is to be read.
	if t.deletes() {
		t.Delete, t.DeleteExcluded, t.MaxDelete = true, false, new(int64(math.MaxInt64))
	}
	switch hasOwnName := func(source Location) bool { return t.nameOf(source) != "." }; {
	case t.Sets: // A rule would make the sets incomplete.
	case slices.ContainsFunc(t.Sources, hasOwnName):
		t.Rules = append([]job.Rule{{Pattern: "/*/*"}}, t.Rules...)
	default:
		t.Rules = []job.Rule{{Pattern: "*"}}
	}
	return t
}
