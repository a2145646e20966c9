package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"haul/internal/job"
	"haul/internal/settle"
	"haul/internal/spill"
)

// This file has the settings that choose which files a job sends: Skip, SizeOnly, IgnoreTimes and LinkDest.

var errSkipsApartFromRemoval = Usage(
	"{Skip.Existing} does not work where sources are removed by a later step, as in a plan, since that cannot tell the skipped files from the copied ones",
	"leave it out")

func (j *Job) checkSkips() error {
	smallest, largest := j.Skip.SmallerThan, j.Skip.LargerThan
	switch {
	case smallest < 0 || largest != nil && *largest < 0:
		return Usage("{Skip.SmallerThan} or {Skip.LargerThan} is negative", "give a size such as 2GiB")
	case len(j.LinkDest) > job.MaxLinkDest:
		return Usage(fmt.Sprintf("{LinkDest} is given more than %d times", job.MaxLinkDest), "name only the latest copies")
	case slices.ContainsFunc(j.LinkDest, func(dir string) bool { return !job.IsLinkDest(dir) }):
		return Usage("{LinkDest} names no directory", "give one such as ../yesterday, or leave it out")
	case len(j.LinkDest) > 0 && j.Dest.IsForeign():
		return Usage("{LinkDest} needs haul at the destination", "leave it out, or use a haul:// or ssh location")
	}
	return nil
}

// setSkips is for a job that copies, or that confirms what it has copied.
func (t task) setSkips(spec *job.Spec) {
	spec.Skip = t.Skip
	if t.confirm {
		spec.Skip.Existing = false // By now the copied files exist too. The removal knows which were skipped.
		return
	}
	spec.SizeOnly, spec.LinkDest, spec.NameSkipped = t.SizeOnly, t.LinkDest, t.skipped != nil
	// Contents are compared, and not sent unseen, so that a rerun sends only what is missing.
	spec.Checksum = spec.Checksum || t.IgnoreTimes && !t.SizeOnly
}

// describeSkips returns the same text in all shards that agree on these settings. It is empty without them, as a released haul has it.
func describeSkips(spec *job.Spec) string {
	skip := spec.Skip
	if skip == (job.Skip{}) && !spec.SizeOnly && len(spec.LinkDest) == 0 {
		return ""
	}
	largest := int64(-1)
	if skip.LargerThan != nil {
		largest = *skip.LargerThan
	}
	return fmt.Sprintf("%v %v %d %d %v %q", skip.Existing, skip.Missing, skip.SmallerThan, largest, spec.SizeOnly, spec.LinkDest)
}

// skippedPaths has the files that one pass has skipped, and that must therefore stay at the source. A nil one is empty.
type skippedPaths struct {
	paths spill.Table
	// incomplete says that the table has failed, so that any path may have been skipped.
	incomplete bool
}

func (s *skippedPaths) close() { s.paths.Close() }

func (s *skippedPaths) add(path string) {
	if s != nil && s.paths.Put(path, spill.Value{}) != nil {
		s.incomplete = true
	}
}

func (s *skippedPaths) has(path string) bool {
	if s == nil {
		return false
	}
	_, found, err := s.paths.Get(path)
	return found || err != nil || s.incomplete
}

// addSkipped adds the files that a replica's Skip passes over to those that a dry run leaves at the source.
func (r *removal) addSkipped(ctx context.Context, replica task, staying *settle.ProofList) (listErr error) {
	if replica.Skip == (job.Skip{}) {
		return nil
	}
	query := r.query(replica)
	query.DryRun, query.skipped = true, new(skippedPaths)
	query.OnEvent = func(e job.Event) {
		if e.Type == job.Skipped {
			listErr = cmp.Or(listErr, staying.Add(e.Path, 0))
		}
	}
	if _, err := query.transfer(ctx); !RanToEnd(err) {
		return err
	}
	return listErr
}
