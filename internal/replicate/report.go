package replicate

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/run"
)

// audit is the pass of a dry run or a verification. It compares each copy with the source directly.
func (t *tree) audit(ctx context.Context, f feed) {
	var all sync.WaitGroup
	for _, b := range t.branches(t.freshestFirst()) {
		all.Go(func() {
			j, caller, changes := f.apply(t.jobFor(b.planCopy)), t.transferCaller(), int64(0)
			j.DryRun, j.Checksum = true, t.Verify
			if t.Verify && j.Delete {
				j.MaxDelete = new(int64(math.MaxInt64))
			}
			caller.OnEvent = func(e job.Event) {
				switch {
				case e.Type == job.Updated && t.Verify: // A verification goes by contents alone.
					return
				case e.Type == job.Copied || e.Type == job.Deleted || e.Type == job.Updated && e.Kind != job.Dir:
					changes++
					if t.Verify {
						e.Type, e.Detail = job.Differs, difference(e)
					}
				}
				if e.Type == job.Failed {
					t.recordFailure(e.Path)
				}
				if e.Type == job.Progressed {
					t.advance(b.planCopy, *e.Progress)
				} else {
					t.emit(b.at, e)
				}
			}
			summary, err := t.runner.Run(ctx, j, caller)
			t.locked(func() {
				b.Files, b.Bytes, b.Deleted, b.Failed, b.Waiting = summary.Files, summary.Bytes, summary.Deleted, summary.Failed, summary.Waiting
				b.WaitingPaths = summary.WaitingPaths
				if t.Verify {
					b.Verified, b.VerifiedBytes, b.Differing = summary.Skipped, summary.SkippedBytes, changes
				}
				if b.parent != nil && t.DryRun {
					b.Via = b.parent.Location
				}
			})
			if t.Verify && changes > 0 && run.RanToEnd(err) {
				err = run.Outcome(job.Summary{Differing: changes})
			}
			err = f.outcome(err)
			t.concludeAs(b.planCopy, stateOf(err, changes > 0, t.Verify), err)
		})
	}
	all.Wait()
}

// difference says how a copy differs, if a dry run would copy or delete an entry.
func difference(e job.Event) string {
	switch {
	case e.Type == job.Deleted:
		return "the source lacks it"
	case e.Changes&job.IsNew != 0:
		return "it is missing"
	case e.Changes&(job.NewKind|job.NewSize|job.NewContents) != 0:
		return "the contents differ"
	}
	return "it is missing or differs"
}

// locked makes a change under mu.
func (r *replication) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func stateOf(err error, behind, verifying bool) job.CopyState {
	switch {
	case err == nil && behind:
		return job.CopyBehind
	case err == nil:
		return job.CopyCurrent
	case verifying && behind && errors.Is(err, job.ErrDiffers):
		return job.CopyDiffers
	case run.RanToEnd(err):
		return job.CopyPartial
	case errors.Is(err, job.ErrConnection):
		return job.CopyDown
	}
	return job.CopyFailed
}

// conclude reports a pass that began at a time. One that is interrupted leaves the copy's state as it was.
func (t *tree) conclude(ctx context.Context, c *planCopy, began time.Time, err error) {
	if err != nil && ctx.Err() != nil {
		return
	}
	if err == nil && !t.DryRun && !t.Verify {
		if err := t.state.setCurrentAt(c.Location, began.Add(-t.Settle)); err != nil {
			t.emit(c.at, job.Event{Type: job.Notice, Detail: err.Error()})
		}
	}
	t.concludeAs(c, stateOf(err, false, false), err)
}

func (t *tree) concludeAs(c *planCopy, state job.CopyState, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.State, c.Err = state, err
	if t.OnCopy != nil {
		t.OnCopy(t.reportOf(c))
	}
}
