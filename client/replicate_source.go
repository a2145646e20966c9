package client

import (
	"cmp"
	"context"
	"path"
	"slices"
	"sync"
	"time"

	"haul/internal/config"
	"haul/internal/filter"
	"haul/internal/job"
)

// planSource is a source of a plan, with a tree for each of its sites.
type planSource struct {
	*replication
	*config.PlanSource
	at    Location
	trees []*tree

	// removing has its sites take turns at finishPass. Removal is how that failed in a run that does not watch.
	removing sync.Mutex
	removal  error
	// apart, under removing, are the copies that have been found not to overlap each other.
	apart []*planCopy
	// apartFromOthers, under removing, says that checkDrain has found no overlap among the plan's sources and their copies.
	apartFromOthers bool
	// failed, under mu, is what has failed at any copy since the last removal.
	failed pathSet
}

func (s *planSource) copies() (all []*planCopy) {
	for _, t := range s.trees {
		all = append(all, t.copies...)
	}
	return all
}

// run keeps the sites apart, so that one that is slow or down holds up no other.
func (s *planSource) run(ctx context.Context) {
	var all sync.WaitGroup
	for _, t := range s.trees {
		all.Go(func() {
			if s.Watch {
				t.follow(ctx)
			} else {
				t.pass(ctx)
			}
		})
	}
	if all.Wait(); !s.Watch {
		s.removal = s.finishPass(ctx)
	}
}

// follow makes a pass whenever more has settled, and again after one that failed.
func (t *tree) follow(ctx context.Context) {
	p := &passes{mode: job.Sync, sources: []Location{t.at}, options: t.options()}
	_, err := p.follow(ctx, func(ctx context.Context) (Summary, error) {
		t.pass(ctx)
		var left Summary
		if t.finishPass(ctx) != nil {
			left.Failed++
		}
		for _, c := range t.copies {
			if left.Waiting += c.Waiting; c.Err != nil {
				left.Failed++
			}
		}
		return left, cmp.Or(context.Cause(ctx), tally(left))
	})
	for _, c := range t.copies {
		if ctx.Err() == nil {
			t.conclude(ctx, c, time.Time{}, err)
		}
	}
}

// options are for a request to the source.
func (s *planSource) options() Options {
	o := s.base
	o.Credentials, o.Rules, o.Settle = s.credentials(s.Credentials), s.Rules, s.Settle
	return o
}

// feed is how a source is named to a job: as a directory, or as the roots that it has now.
type feed struct {
	mode     job.Mode
	operands []Location
	// unread is what may hold further roots.
	unread []Entry
}

// outcome is that of a copy whose job has returned err.
func (f feed) outcome(err error) error {
	return cmp.Or(err, tally(Summary{Failed: int64(len(f.unread))}))
}

func (s *planSource) findFeed(ctx context.Context) (f feed, err error) {
	if len(s.Roots) == 0 {
		return feed{mode: job.Sync, operands: []Location{s.at}}, nil
	}
	rules, err := filter.Compile(s.Rules)
	if err != nil {
		return f, err
	}
	o := s.options()
	o.Recursive, o.Rules = true, slices.Concat(s.Roots, []Rule{{Include: true, Pattern: "*/"}, {Pattern: "*"}})
	err = List(ctx, s.at, o, func(e Entry) error {
		switch {
		case rules.ExcludesMember(e.Path):
		case e.Kind == Unreadable && !rules.Excludes(e.Path, true):
			f.unread = append(f.unread, e)
		case e.Kind == File || e.Kind == Symlink:
			f.operands = append(f.operands, s.at.at(path.Join(s.at.Path, e.Path)))
		}
		return nil
	})
	if isTally(err) {
		return f, nil
	}
	return f, err
}

// aim completes the options and the destination of a job from the source.
func (f feed) aim(source, dest Location, o Options) (Location, Options) {
	if f.mode == job.Copy {
		dest.Path, o.Sets, o.Base = cmp.Or(dest.Path, ".")+"/", true, cmp.Or(source.Path, ".")
	}
	return dest, o
}

func (s *planSource) noteFailed(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed == nil {
		s.failed = pathSet{}
	}
	s.failed.add(path)
}

// finishPass checks that the copies are apart, and then drains the source if that is wanted and no copy is known to be down.
func (s *planSource) finishPass(ctx context.Context) error {
	s.removing.Lock()
	defer s.removing.Unlock()
	s.mu.Lock()
	reached := slices.DeleteFunc(s.copies(), func(c *planCopy) bool {
		return c.State != CopyCurrent && c.State != CopyPartial && (c.State != CopyBehind || !s.DryRun)
	})
	s.mu.Unlock()
	err := s.checkCopies(ctx, reached)
	drains := s.RemoveSourceFiles && len(reached) == len(s.copies()) && ctx.Err() == nil
	if err == nil && drains {
		err = s.checkDrain(ctx)
	}
	if err != nil {
		if s.Watch {
			s.tell(s.at, Event{Type: Notice, Detail: job.AsError(err).Error()})
		}
		return err
	}
	if !drains {
		return nil
	}
	return s.drain(ctx)
}

// drain removes what all of the source's copies hold. The caller holds removing.
func (s *planSource) drain(ctx context.Context) error {
	var f feed
	err := retryLosses(ctx, s.options(), func() (err error) {
		f, err = s.findFeed(ctx)
		return err
	})
	if err != nil || len(f.operands) == 0 {
		return err
	}
	var replicas []Replica
	for _, t := range s.trees {
		for _, c := range t.copies {
			dest, o := f.aim(s.at, c.at, t.optionsFor(c))
			replicas = append(replicas, Replica{dest, o})
		}
	}
	_, o := f.aim(s.at, Location{}, s.options())
	o.resuming = true
	o.DryRun = s.DryRun
	o.Itemize, o.OnEvent = s.Itemize, func(e Event) { s.tell(s.at, e) }
	s.mu.Lock()
	o.failed, s.failed = s.failed, nil
	s.mu.Unlock()
	summary, err := removeCopied(ctx, f.mode, f.operands, replicas, o)
	if err != nil && s.Watch && ctx.Err() == nil {
		s.tell(s.at, Event{Type: Notice, Detail: "its files are not being removed: " + job.AsError(err).Error()})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.copies() {
		c.Removed += summary.Removed
	}
	return cmp.Or(err, tally(summary))
}
