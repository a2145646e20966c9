package client

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/store"
)

// planPlace is a source of a plan, or one of its copies.
type planPlace struct {
	at      Location
	options Options
	source  *planSource
	isCopy  bool
	// marker is empty for a source, and for a copy that is missing or cannot be reached.
	marker job.Marker
}

func (p *planPlace) String() string {
	if p.isCopy {
		return fmt.Sprintf("the copy of %s at %s", p.source.Name, p.at)
	}
	return "the source " + p.source.Name
}

// checkOverlaps refuses a plan in which one source's copy overlaps another source, or a copy of that. The
// plan's text does not show this where a host has two names, or a directory two routes. Each
// job finds an overlap with its own source by itself, and reports a location that cannot be reached.
func checkOverlaps(ctx context.Context, sources []*planSource) error {
	if len(sources) < 2 {
		return nil
	}
	var places []*planPlace
	for _, source := range sources {
		places = append(places, &planPlace{at: source.at, options: source.options(), source: source})
		for _, t := range source.trees {
			for _, c := range t.copies {
				places = append(places, &planPlace{at: c.at, options: t.optionsFor(c), source: source, isCopy: true})
			}
		}
	}
	places = slices.DeleteFunc(places, func(p *planPlace) bool { return p.at.isFTP() })
	defer markAll(ctx, places)()
	overlaps := make([]error, len(places))
	var searches sync.WaitGroup
	for i, place := range places {
		if !place.isCopy || place.marker.Name != "" {
			searches.Go(func() { overlaps[i] = place.search(ctx, places) })
		}
	}
	searches.Wait()
	for _, overlap := range overlaps {
		if overlap != nil {
			return overlap
		}
	}
	return nil
}

// markAll makes a marker in each copy, and returns the function that removes them.
func markAll(ctx context.Context, places []*planPlace) (unmark func()) {
	searched := make(chan struct{})
	var marking, holding sync.WaitGroup
	for _, place := range places {
		if !place.isCopy {
			continue
		}
		marking.Add(1)
		marked := sync.OnceFunc(marking.Done)
		holding.Go(func() {
			defer marked()
			place.mark(ctx, func(marker job.Marker) error {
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

// request returns what makes one request about the place, without waiting for a server that is down or busy.
func (p *planPlace) request() *transfer {
	o := p.options
	o.RetryFor = -1
	spec := &job.Spec{Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: p.at.Path, Name: "."}}, Dest: p.at.Path, Rules: o.Rules}
	return &transfer{spec: spec, options: &o, far: p.at, laneless: true}
}

func (p *planPlace) mark(ctx context.Context, use func(job.Marker) error) {
	t := p.request()
	if p.at.Host == "" {
		_ = remote.MarkHere(store.Local(), t.spec, use)
		return
	}
	_ = t.ask(ctx, func(s *session.Session) error { return remote.Mark(ctx, s, t.spec, use) })
}

// search returns the refusal if the place lies in another source's copy, or is a source that holds one.
func (p *planPlace) search(ctx context.Context, places []*planPlace) (refusal error) {
	others := slices.DeleteFunc(slices.Clone(places), func(other *planPlace) bool { return other.marker.Name == "" || other.source == p.source })
	t := p.request()
	for some := range slices.Chunk(others, job.MaxMarkers) {
		search := &job.Search{Walk: !p.isCopy}
		for _, other := range some {
			search.Markers = append(search.Markers, other.marker)
		}
		hear := func(found *job.Found) error {
			for _, shared := range found.Shared {
				if shared.Marker >= 0 && shared.Marker < len(some) {
					refusal = usage(fmt.Sprintf("%v overlaps %v", some[shared.Marker], p), "give each copy a directory of its own, outside all sources")
				}
			}
			return nil
		}
		if p.at.Host == "" {
			_ = remote.SearchHere(ctx, store.Local(), t.spec, search, hear)
		} else {
			_ = t.ask(ctx, func(s *session.Session) error { return remote.Search(ctx, s, t.spec, search, hear) })
		}
	}
	return refusal
}
