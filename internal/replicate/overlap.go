package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/run"
)

// planPlace is a source of a plan, or one of its copies.
type planPlace struct {
	at     run.Location
	caller run.Caller
	source *planSource
	// copy is nil for the source itself.
	copy *planCopy
	// mustExist says that a job has just made this copy, and that another's deletions may have taken it.
	mustExist bool
	// marker is empty for a source that is only read, and for a place that is missing or cannot be reached.
	marker job.Marker
	// markErr and searchErr are why the place could not be asked for a marker, and for the others' markers.
	markErr, searchErr error
}

func (p *planPlace) String() string {
	if p.copy != nil {
		return fmt.Sprintf("the copy of %s at %s", p.source.Name, p.at)
	}
	return "the source " + p.source.Name
}

// checkOverlaps refuses a plan in which one source's copy overlaps another source or a copy of that, and a plan that
// removes files from sources which overlap. The plan's text does not show this where a host has two names, or a directory two routes.
// An overlap of a copy with its own source, and a location that cannot be reached, are left for the jobs to report.
func checkOverlaps(ctx context.Context, sources []*planSource) error {
	if len(sources) < 2 {
		return nil
	}
	places := placesOf(sources)
	if err := findOverlap(ctx, places, func(a, b *planPlace) bool { return a.source != b.source }); err != nil {
		return err
	}
	refusals := make([]error, len(places))
	var checks sync.WaitGroup
	for i, place := range places {
		if place.copy != nil {
			checks.Go(func() { refusals[i] = place.concludeCheck(ctx, places) })
		}
	}
	checks.Wait()
	return cmp.Or(refusals...)
}

// concludeCheck follows findOverlap. It compares this copy with each other source for which
// that has given no evidence, and records whether a doubt remains. It returns the refusal of an overlap.
func (p *planPlace) concludeCheck(ctx context.Context, places []*planPlace) error {
	var doubt error
	for _, other := range places {
		if other.copy != nil || other.source == p.source {
			continue
		}
		shared, err := p.compareWith(ctx, other)
		if shared {
			return overlapping(p, other)
		}
		if err != nil && doubt == nil {
			doubt = fmt.Errorf("could not be checked for overlap with %v: %w", other, p.source.Names.Apply(err))
		}
	}
	p.source.locked(func() { p.copy.doubt = doubt })
	return nil
}

// compareWith returns an error if there is no evidence whether this copy overlaps a source.
func (p *planPlace) compareWith(ctx context.Context, source *planPlace) (shared bool, err error) {
	marked := p.marker.Name != ""
	switch {
	case errors.Is(p.markErr, job.ErrConnection):
		return false, p.markErr
	case errors.Is(source.searchErr, job.ErrNoSource):
		return false, nil
	case marked && errors.Is(source.searchErr, job.ErrConnection):
		return false, source.searchErr
	// A foreign server's search does not see a marker above the directory that it serves.
	case marked && source.searchErr == nil && !source.at.IsForeign():
		return false, nil
	}
	runner := p.source.runner
	ofCopy, copyErr := runner.Tree(p.request(), p.caller)
	ofSource, sourceErr := runner.Tree(source.request(), source.caller)
	if err := cmp.Or(copyErr, sourceErr); err != nil {
		return false, err
	}
	shared, err = overlap.Comparison{First: ofCopy, Second: ofSource, IgnoreTimes: p.at.IsForeign() || source.at.IsForeign()}.Overlaps(ctx)
	if !marked && p.markErr == nil && source.searchErr == nil && errors.Is(err, job.ErrRefused) {
		return false, nil // A login that may only write gets no marker for a copy that is yet to be made, and no listing.
	}
	return shared, err
}

func (r *replication) doubtAbout(c *planCopy) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return c.doubt
}

// recheck repeats the check of one copy against the other sources, if that has left a doubt.
func (t *tree) recheck(ctx context.Context, c *planCopy) error {
	if t.doubtAbout(c) == nil {
		return nil
	}
	own := t.placeOf(c)
	places := slices.DeleteFunc(placesOf(t.sources), func(p *planPlace) bool { return p.copy != nil || p.source == t.planSource })
	places = append(places, own)
	if err := findOverlap(ctx, places, func(a, b *planPlace) bool { return (a == own) != (b == own) }); err != nil {
		return err
	}
	return own.concludeCheck(ctx, places)
}

func placesOf(sources []*planSource) (places []*planPlace) {
	for _, source := range sources {
		places = append(places, &planPlace{at: source.at, caller: source.sourceCaller(), source: source})
		for _, t := range source.trees {
			for _, c := range t.copies {
				places = append(places, t.placeOf(c))
			}
		}
	}
	return places
}

// checkCopies refuses to count two copies of the source that overlap. It follows a pass, because a copy takes
// no marker before it exists. It asks only the copies that have been reached, and only if one is yet to be checked.
// The caller holds removing.
func (s *planSource) checkCopies(ctx context.Context, reached []*planCopy) error {
	unchecked := slices.ContainsFunc(reached, func(c *planCopy) bool { return !slices.Contains(s.apart, c) })
	if s.DryRun || s.Verify || len(reached) < 2 || !unchecked {
		return nil
	}
	places := make([]*planPlace, len(reached))
	for _, t := range s.trees {
		for i, c := range reached {
			if slices.Contains(t.copies, c) {
				places[i] = t.placeOf(c)
				places[i].mustExist = s.Delete
			}
		}
	}
	if err := findOverlap(ctx, places, func(a, b *planPlace) bool { return a != b }); err != nil {
		return err
	}
	s.apart = nil
	for i, place := range places {
		if place.marker.Name != "" && place.searchErr == nil || place.at.IsForeign() {
			s.apart = append(s.apart, reached[i])
		}
	}
	return nil
}

// checkRemoval refuses to remove a source's files until its copies are known not to overlap. It also repeats the check among
// all sources once, because copies that were missing or down when the run began took no marker then.
// It follows checkCopies, and the caller holds removing.
func (s *planSource) checkRemoval(ctx context.Context) error {
	if s.DryRun {
		return nil
	}
	copies := s.copies()
	for _, c := range copies {
		if len(copies) > 1 && !slices.Contains(s.apart, c) {
			return job.Usage(fmt.Sprintf("nothing is removed from the source %s, as its copy at %s could not be checked for overlap with the others", s.Name, c.at),
				"see that haul there is up to date and may make a directory in the copy, and run the plan again")
		}
	}
	if s.apartFromOthers {
		return nil
	}
	err := checkOverlaps(ctx, s.sources)
	s.apartFromOthers = err == nil
	return err
}

func (t *tree) placeOf(c *planCopy) *planPlace {
	return &planPlace{at: c.at, caller: t.siteCaller(), source: t.planSource, copy: c}
}

// findOverlap returns the refusal for the first two places that overlap and must not.
func findOverlap(ctx context.Context, places []*planPlace, mustBeApart func(a, b *planPlace) bool) error {
	defer markAll(ctx, places)()
	overlaps := make([]error, len(places))
	var searches sync.WaitGroup
	for i, place := range places {
		if place.copy == nil || place.mustExist || place.marker.Name != "" {
			others := slices.DeleteFunc(slices.Clone(places), func(other *planPlace) bool { return other.marker.Name == "" || !mustBeApart(place, other) })
			searches.Go(func() { overlaps[i] = place.search(ctx, others) })
		}
	}
	searches.Wait()
	return cmp.Or(overlaps...)
}

// markAll makes a marker in each copy and in each source whose files are removed, and returns the function that removes them.
func markAll(ctx context.Context, places []*planPlace) (unmark func()) {
	searched := make(chan struct{})
	var marking, holding sync.WaitGroup
	for _, place := range places {
		if place.copy == nil && !place.source.RemoveSourceFiles {
			continue
		}
		marking.Add(1)
		marked := sync.OnceFunc(marking.Done)
		holding.Go(func() {
			defer marked()
			place.markErr = place.source.runner.Mark(ctx, place.request(), place.caller, func(marker job.Marker) error {
				place.marker = marker
				marked()
				<-searched
				return nil
			})
		})
	}
	marking.Wait()
	return func() {
		close(searched)
		holding.Wait()
	}
}

func (p *planPlace) request() run.Job {
	writing := run.Job{Rules: p.source.Rules, DeleteExcluded: p.source.DeleteExcluded}
	return run.Job{Sources: []run.Location{p.at}, Rules: writing.ListingRules(p.copy != nil), RetryFor: p.source.RetryFor}
}

// search returns the refusal if the place lies in one of the others, or is a source that holds one.
func (p *planPlace) search(ctx context.Context, others []*planPlace) (refusal error) {
	for some := range slices.Chunk(others, job.MaxMarkers) {
		search := &job.Search{Walk: p.copy == nil}
		for _, other := range some {
			search.Markers = append(search.Markers, other.marker)
		}
		onFound := func(found *job.Found) error {
			for _, shared := range found.Shared {
				if shared.Marker >= 0 && shared.Marker < len(some) {
					refusal = overlapping(some[shared.Marker], p)
				}
			}
			return nil
		}
		err := p.source.runner.Search(ctx, p.request(), p.caller, search, onFound)
		p.searchErr = cmp.Or(p.searchErr, err)
		if p.mustExist && errors.Is(err, job.ErrNoSource) {
			return job.Usage(fmt.Sprintf("%v has been deleted since it was made, as happens if it overlaps another", p), overlapRemedy)
		}
	}
	return refusal
}

const overlapRemedy = "give each source and each copy a directory of its own, outside all others"

func overlapping(a, b *planPlace) error {
	return job.Usage(fmt.Sprintf("%v overlaps %v", a, b), overlapRemedy)
}
