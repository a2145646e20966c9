package swap

import (
	"context"

	"haul/fileset"
	"haul/internal/job"
)

// nameHeldBack reports all files of the sets that have failed, those that are in place too. A retry
// that had only the others could not tell whether they still belong together. It must come before held files are ended.
func (p *publisher) nameHeldBack(ctx context.Context, pending *pendingTree) error {
	var tableErr error
	name := func(path string) {
		hops, err := p.listed.resolve(path)
		if err != nil {
			hops = []string{path}
		}
		for _, hop := range hops {
			pending.mu.Lock() // The walk's other goroutines use the Listing too.
			state, err := p.Listing.Name(hop)
			pending.mu.Unlock()
			if err != nil {
				tableErr = err
			} else if state.IsListed() && !state.IsDir() {
				p.Results.Emit(job.Event{Type: job.HeldBack, Path: hop})
			}
		}
	}
	visit := func(m fileset.Member) error {
		name(m.Path)
		return tableErr
	}
	for _, r := range p.roots.all {
		if cause := r.failure(); cause == nil || isSkipped(cause) || p.held.leavesToLaterJob(cause) {
			continue
		}
		name(r.path)
		if _, err := newWalker(p.Receiving, pending).Walk(ctx, r.path, visit); err != nil { // Only the old version may be there to read.
			_, _ = newWalker(p.Receiving, p.tree).Walk(ctx, r.path, visit)
		}
		if tableErr != nil {
			break
		}
	}
	return tableErr
}
