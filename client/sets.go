package client

import (
	"cmp"
	"context"
	"fmt"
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
	"haul/internal/storage/posix"
)

// What operations on sets report.
type (
	// SetEvent is one step of an operation on sets.
	SetEvent = job.SetEvent
	// SetEventType says what a SetEvent reports.
	SetEventType = job.SetEventType
	// SetInfo sums up a set.
	SetInfo = job.SetInfo
)

// The types of SetEvent.
const (
	SetBegun   = job.SetBegun
	SetMember  = job.SetMember
	SetEnded   = job.SetEnded
	SetRemoved = job.SetRemoved
	SetMoved   = job.SetMoved
	SetNotice  = job.SetNotice
	SetFailed  = job.SetFailed
)

// CheckSets reads each root where it lies, and reports it and its members. It
// returns ErrDiffers if a root cannot be read or a member is at fault, as is one whose own members cannot be told.
func CheckSets(ctx context.Context, roots []Location, o Options, each func(SetEvent) error) error {
	incomplete := 0
	err := operateOnSets(ctx, job.InspectSets, roots, Location{}, o, func(e SetEvent) error {
		if e.Type == SetEnded && (e.Set == nil || e.Set.Faults > 0) {
			incomplete++
		}
		return each(e)
	})
	if err == nil && incomplete > 0 {
		return &Error{Code: ErrDiffers, Cause: english.Plural(incomplete, "set is", "sets are") + " incomplete"}
	}
	return err
}

// RemoveSets removes each root and then its members. It spares those that another
// root in the same directory names, those that no root names, and those outside Options.Base
// or the root's directory. It reports what it cannot remove as SetFailed, and returns ErrPartial.
func RemoveSets(ctx context.Context, roots []Location, o Options, each func(SetEvent) error) error {
	return operateOnSets(ctx, job.RemoveSets, roots, Location{}, o, each)
}

// MoveSets moves whole sets into a directory on their own host, and replaces
// nothing. A dest that has the one root's extension renames it, unless that would break the set.
func MoveSets(ctx context.Context, roots []Location, dest Location, o Options, each func(SetEvent) error) error {
	if len(roots) > 0 && (roots[0].Host != dest.Host || dest.Scheme == SSH && dest.User != roots[0].User) {
		return usage("a set is moved within one host, and the destination is on another", "use `haul cp --set` and then `haul set rm`")
	}
	return operateOnSets(ctx, job.MoveSets, roots, Location{Path: dest.Path}, o, each)
}

func operateOnSets(ctx context.Context, op job.SetOperation, roots []Location, dest Location, o Options, each func(SetEvent) error) error {
	o.Sets = true
	spec, err := newSpec(job.List, roots, dest, &o)
	if err != nil {
		return err
	}
	t := &transfer{spec: spec, options: &o, far: roots[0]}
	if t.far.Host == "" {
		return blame(ctx, t.far, sets.Run(ctx, posix.Local(), op, spec, each))
	}
	return blame(ctx, t.far, t.ask(ctx, func(s *session.Session) error { return remote.OperateOnSets(ctx, s, op, spec, each) }))
}

// nameSets makes a spec's source the sets of these roots.
func nameSets(spec *job.Spec, roots []Location, o *Options) (err error) {
	switch {
	case spec.Mode == job.Sync || spec.Mode == job.Verify:
		return usage("only a copy takes sets", "use `haul cp --set`")
	case o.FilesFrom != nil:
		return usage("--set and --files-from conflict", "give only one of them")
	case strings.Contains(o.Base, "://"):
		return usage("--base is a location", "give the path alone; it is at the roots' end")
	}
	spec.Operands, spec.Sets = []job.Operand{{Path: roots[0].Path, Name: "."}}, &job.Sets{Base: o.Base, AllowIncomplete: o.AllowIncomplete}
	if inHome, ok := strings.CutPrefix(o.Base+"/", "~/"); ok && roots[0].Scheme == SSH {
		spec.Sets.Base = path.Clean("./" + inHome)
	} else if o.Base != "" && roots[0].Host != "" && roots[0].Scheme != SSH {
		spec.Sets.Base = cmp.Or(strings.Trim(o.Base, "/"), ".")
	}
	for _, root := range roots {
		spec.Sets.Roots = append(spec.Sets.Roots, root.Path)
	}
	spec.Sets.Pieces, err = parseMembers(o.Members)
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
			return nil, usage(fmt.Sprintf("--members has %q, which is no number or rising range", part), "write them as in 0-15,40")
		}
		pieces = append(pieces, ranges.Range{Start: int64(first), End: int64(last) + 1})
	}
	return pieces, nil
}
