package replicate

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
	"haul/internal/run"
)

// planSource is a source of a plan, with a tree for each of its sites.
type planSource struct {
	*replication
	*config.PlanSource
	at    run.Location
	trees []*tree

	// finishErr is what finishPass returned, in a run that does not watch.
	finishErr error
	// removing has the source's sites take turns at finishPass.
	removing sync.Mutex
	// apart, under removing, are the copies that have been found not to overlap each other.
	apart []*planCopy
	// apartFromOthers, under removing, says that checkRemoval has found no overlap among the plan's sources and their copies.
	apartFromOthers bool
	// failed, under mu, is what has failed at any copy since the last removal.
	failed run.PathSet
}

func (s *planSource) copies() (all []*planCopy) {
	for _, t := range s.trees {
		all = append(all, t.copies...)
	}
	return all
}

// run gives each site a goroutine of its own, so that one that is slow or down holds up no other.
func (s *planSource) run(ctx context.Context) {
	var all sync.WaitGroup
	for _, t := range s.trees {
		all.Go(func() {
			if s.Watch {
				t.watch(ctx)
			} else {
				t.pass(ctx)
			}
		})
	}
	all.Wait()
	if !s.Watch {
		s.finishErr = s.finishPass(ctx)
	}
}

// watch makes a pass whenever more has settled, and again after one that failed.
func (t *tree) watch(ctx context.Context) {
	err := t.runner.Watch(ctx, t.sourceJob(), t.sourceCaller(), func(ctx context.Context) (job.Summary, error) {
		t.pass(ctx)
		var left job.Summary
		if err := t.finishPass(ctx); err != nil {
			left.Failed++
		}
		for _, c := range t.copies {
			left.Waiting += c.Waiting
			if c.Err != nil {
				left.Failed++
			}
		}
		return left, cmp.Or(context.Cause(ctx), run.Outcome(left))
	})
	for _, c := range t.copies {
		if ctx.Err() == nil {
			t.conclude(ctx, c, time.Time{}, err)
		}
	}
}

// sourceJob is the part of a job that concerns only the source.
func (s *planSource) sourceJob() run.Job {
	return run.Job{Mode: job.Sync, Sources: []run.Location{s.at}, Rules: s.Rules, OneFileSystem: s.OneFileSystem, Settle: s.Settle, RetryFor: s.RetryFor, MustSeeWriters: s.mustSeeWriters, FollowEvery: s.followEvery}
}

// sourceCaller logs in at the source.
func (s *planSource) sourceCaller() run.Caller {
	return s.caller(s.Login)
}

// feed is how a source is named to a job: as a directory, or as the roots of the sets that it has now.
type feed struct {
	mode     job.Mode
	operands []run.Location
	// unread are the entries that could not be read, and so may hide further roots.
	unread []job.Entry
}

// outcome is that of a copy whose job has returned err.
func (f feed) outcome(err error) error {
	return cmp.Or(err, run.Outcome(job.Summary{Failed: int64(len(f.unread))}))
}

func (s *planSource) findFeed(ctx context.Context) (f feed, err error) {
	if len(s.Roots) == 0 {
		return feed{mode: job.Sync, operands: []run.Location{s.at}}, nil
	}
	rules, err := filter.Compile(s.Rules)
	if err != nil {
		return f, err
	}
	j := s.sourceJob()
	j.Recursive, j.Rules = true, slices.Concat(s.Roots, []job.Rule{{Include: true, Pattern: "*/"}, {Pattern: "*"}})
	err = s.runner.List(ctx, j, s.sourceCaller(), func(e job.Entry) error {
		switch {
		case rules.ExcludesMember(e.Path):
		case e.Kind == job.Unreadable && !rules.Excludes(e.Path, true):
			f.unread = append(f.unread, e)
		case e.Kind == job.File || e.Kind == job.Symlink:
			f.operands = append(f.operands, s.at.At(path.Join(s.at.Path, e.Path)))
		}
		return nil
	})
	if run.RanToEnd(err) {
		return f, nil
	}
	return f, err
}

// apply returns a job of the source's that takes the feed for its sources.
func (f feed) apply(j run.Job) run.Job {
	if f.mode == job.Copy {
		j.Sets, j.Base = true, cmp.Or(j.Sources[0].Path, ".")
		j.Dest.Path = cmp.Or(j.Dest.Path, ".") + "/"
	}
	j.Mode, j.Sources = f.mode, f.operands
	return j
}

func (s *planSource) recordFailure(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed == nil {
		s.failed = run.PathSet{}
	}
	s.failed.Add(path)
}

// finishPass checks that the copies do not overlap, and then removes the source's files if that is wanted and no copy is known to be down.
func (s *planSource) finishPass(ctx context.Context) error {
	s.removing.Lock()
	defer s.removing.Unlock()
	s.mu.Lock()
	reached := slices.DeleteFunc(s.copies(), func(c *planCopy) bool {
		return c.State != job.CopyCurrent && c.State != job.CopyPartial && (c.State != job.CopyBehind || !s.DryRun)
	})
	s.mu.Unlock()
	err := s.checkCopies(ctx, reached)
	removes := s.RemoveSourceFiles && len(reached) == len(s.copies()) && ctx.Err() == nil
	if err == nil && removes {
		err = s.checkRemoval(ctx)
	}
	if err != nil {
		if s.Watch {
			s.emit(s.at, job.Event{Type: job.Notice, Detail: job.AsError(s.Names.Apply(err)).Error()})
		}
		return err
	}
	if !removes {
		return nil
	}
	return s.removeCopied(ctx)
}

// removeCopied removes from the source what all its copies hold. The caller holds removing.
func (s *planSource) removeCopied(ctx context.Context) error {
	var f feed
	err := run.Repeat(ctx, s.sourceJob(), func() (err error) {
		f, err = s.findFeed(ctx)
		return err
	})
	if err != nil || len(f.operands) == 0 {
		return err
	}
	var replicas []run.Replica
	for _, t := range s.trees {
		for _, c := range t.copies {
			replicas = append(replicas, run.Replica{Job: f.apply(t.jobFor(c)), Caller: t.transferCaller()})
		}
	}
	j, caller := f.apply(s.sourceJob()), s.sourceCaller()
	j.Continues, j.DryRun, j.Itemize = true, s.DryRun, s.Itemize
	caller.OnEvent = func(e job.Event) { s.emit(s.at, e) }
	var failed run.PathSet
	s.locked(func() { failed, s.failed = s.failed, nil })
	summary, err := s.runner.RemoveSynced(ctx, j, caller, replicas, failed)
	if !run.RanToEnd(err) && s.Watch && ctx.Err() == nil {
		s.emit(s.at, job.Event{Type: job.Notice, Detail: "its files are not being removed: " + job.AsError(s.Names.Apply(err)).Error()})
	}
	s.locked(func() {
		for _, c := range s.copies() {
			c.Removed += summary.Removed
		}
	})
	return err
}
