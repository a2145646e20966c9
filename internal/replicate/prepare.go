package replicate

import (
	"context"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/run"
)

// Captured is what a plan's files held at one time. Detached jobs store it, so a field keeps its number and its meaning.
type Captured struct {
	Text []byte `cbor:"1,keyasint"`
	// Rules has those of each source, some of which may come from further files.
	Rules [][]job.Rule `cbor:"2,keyasint"`
}

// Place is a source of a plan, or one of its copies.
type Place struct {
	At       run.Location
	IsSource bool
	// Caller logs in there, and Deletes says that the plan may remove files there.
	Caller  run.Caller
	Deletes bool
	// LinkDest is that of the jobs which write a copy.
	LinkDest []string
}

// Inspect checks a plan, and returns its text and its places. It reaches no other host.
func Inspect(planFile string, o Options) (*Captured, []Place, error) {
	r, plan, err := load(planFile, o)
	if err != nil {
		return nil, nil, err
	}
	captured := &Captured{Text: plan.Text}
	var places []Place
	for _, source := range r.sources {
		captured.Rules = append(captured.Rules, source.Rules)
		places = append(places, Place{At: source.at, IsSource: true, Caller: source.sourceCaller(), Deletes: r.RemoveSourceFiles})
		for _, t := range source.trees {
			for _, c := range t.copies {
				places = append(places, Place{At: c.at, Caller: t.siteCaller(), Deletes: source.Delete, LinkDest: t.jobFor(c).LinkDest})
			}
		}
	}
	return captured, places, nil
}

// Rehearse is run.Runner.Rehearse for each copy of a plan.
func Rehearse(ctx context.Context, planFile string, o Options) error {
	const mostAtOnce = 8
	r, _, err := load(planFile, o)
	if err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(mostAtOnce)
	for _, source := range r.sources {
		for _, t := range source.trees {
			for _, c := range t.copies {
				all.Go(func() error {
					_, err := r.runner.Rehearse(ctx, t.jobFor(c), t.transferCaller())
					return err
				})
			}
		}
	}
	return o.Names.Apply(all.Wait())
}
