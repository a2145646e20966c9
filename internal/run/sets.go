package run

import (
	"cmp"
	"context"
	"path"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/sets"
	"haul/internal/storage"
)

// OperateOnSets inspects, removes or moves the sets whose roots are a job's sources, where they lie.
// CheckSets, RemoveSets and MoveSets in package client describe the operations. Only a move has a destination.
func (r *Runner) OperateOnSets(ctx context.Context, j Job, c Caller, op job.SetOperation, each func(job.SetEvent) error) error {
	if op == job.MoveSets && len(j.Sources) > 0 && (j.Sources[0].Host != j.Dest.Host || j.Dest.Scheme == SSH && j.Dest.User != j.Sources[0].User) {
		return Usage("a set is moved within one host, and the destination is on another", "use {Copy with Sets} and then {RemoveSets}")
	}
	t, release := r.newTask(j, c)
	defer release()
	t.Mode, t.Sets, t.Dest = job.List, true, Location{Path: j.Dest.Path}
	t, err := t.expandWildcards(ctx)
	if err != nil {
		return err
	}
	spec, err := t.newSpec()
	if err != nil {
		return err
	}
	o := t.newRequest(spec)
	if o.source.IsForeign() {
		return errNeedsServer(o.source.Scheme)
	}
	incomplete := 0
	visit := func(e job.SetEvent) error {
		if op == job.InspectSets && e.Type == job.SetEnded && (e.Set == nil || e.Set.Faults > 0) {
			incomplete++
		}
		return each(e)
	}
	err = o.askSource(ctx, o.whileBusy,
		func(backend storage.Backend) error { return sets.Run(ctx, backend, op, spec, visit) },
		func(s *session.Session) error { return remote.OperateOnSets(ctx, s, op, spec, visit) })
	if err == nil && incomplete > 0 {
		return &job.Error{Code: job.ErrDiffers, Cause: english.Plural(incomplete, "set is", "sets are") + " incomplete"}
	}
	return err
}

// nameSets makes a spec's source the sets whose roots are the job's sources.
func (j *Job) nameSets(spec *job.Spec) (err error) {
	switch {
	case spec.Mode == job.Sync || spec.Mode == job.Verify:
		return Usage("only a copy takes sets", "use {Copy with Sets}")
	case j.Selected:
		return Usage("{Sets} and {FilesFrom} conflict", "give only one of them")
	case strings.Contains(j.Base, "://"):
		return Usage("{Base} is a location", "give the path alone; it is at the roots' end")
	}
	first := j.Sources[0]
	spec.Operands, spec.Sets = []job.Operand{{Path: first.Path, Name: "."}}, &job.Sets{Base: j.Base, AllowIncomplete: j.AllowIncomplete}
	if inHome, ok := strings.CutPrefix(j.Base+"/", "~/"); ok && first.Scheme == SSH {
		spec.Sets.Base = path.Clean("./" + inHome)
	} else if j.Base != "" && !first.IsLocal() && first.Scheme != SSH {
		spec.Sets.Base = cmp.Or(strings.Trim(j.Base, "/"), ".")
	}
	for _, root := range j.Sources {
		spec.Sets.Roots = append(spec.Sets.Roots, root.Path)
	}
	spec.Sets.Pieces, err = parseMembers(j.Members)
	return err
}

func parseMembers(text string) (pieces ranges.Set, err error) {
	if text == "" {
		return nil, nil
	}
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		} else if strings.TrimSpace(to) == "" {
			to = strconv.Itoa(fileset.MaxMembers)
		}
		first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 31)
		last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 31)
		if cmp.Or(errFirst, errLast) != nil || last < first {
			return nil, Usage("{Members} has {0}, which is no number or rising range", "write them as in 0-15,40", strconv.Quote(part))
		}
		pieces = append(pieces, ranges.Range{Start: int64(first), End: int64(last) + 1})
	}
	return pieces, nil
}
