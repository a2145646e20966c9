package run

import (
	"cmp"
	"context"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/settle"
	"haul/internal/storage"
	"haul/internal/wire"
)

const (
	// passGap is the least time from the start of one pass to that of the next.
	passGap = 500 * time.Millisecond
	// A pass that leaves something undone is repeated even if the source looks the same. After a failure
	// the wait doubles from firstRepeat to longestRepeat. For files that have not settled it is longestRepeat.
	firstRepeat, longestRepeat = 2 * time.Second, 5 * time.Minute
)

// passes is a job that takes several requests, because it watches or removes what it has copied.
type passes struct {
	// task is one plain transfer, whose events go to onEvent.
	task     task
	removing bool
	report   func(job.Event)
	// failed has the paths that have failed in this pass.
	failed PathSet
	// notices has this pass's notices. It does not repeat those of the pass before, which are lastNotices.
	notices, lastNotices PathSet
}

func (t task) runPasses(ctx context.Context) (job.Summary, error) {
	p := &passes{task: t, removing: t.RemoveSourceFiles, report: t.OnEvent}
	p.task.Draining = t.Draining || t.RemoveSourceFiles
	p.task.Watch, p.task.RemoveSourceFiles, p.task.OnEvent = false, false, p.onEvent
	if !t.Watch {
		return p.pass(ctx)
	}
	p.task.MustSeeWriters = t.RemoveSourceFiles && t.Settle == 0
	p.task.Settle = cmp.Or(t.Settle, DefaultSettle)
	p.task.FollowEvery = FollowEvery(p.task.Settle)
	return p.watch(ctx, p.pass)
}

// FollowEvery returns how often a watch with that Settle brings live logs up to date.
func FollowEvery(settle time.Duration) time.Duration { return max(settle, passGap) }

// Watch calls pass at once, and again whenever more of a job's source has settled or the last pass has left
// something undone. It ignores the job's destination. It ends with its context, or when a pass fails as a whole.
func (r *Runner) Watch(ctx context.Context, j Job, c Caller, pass func(context.Context) (job.Summary, error)) error {
	t, release := r.newTask(j, c)
	defer release()
	_, err := (&passes{task: t, report: c.OnEvent}).watch(ctx, pass)
	return err
}

func (p *passes) onEvent(e job.Event) {
	if e.Type == job.Skipped {
		p.task.skipped.add(e.Path)
		return
	}
	if e.Type == job.Failed {
		p.failed.Add(e.Path)
	}
	if e.Type == job.Notice && e.Path != "" {
		notice := e.Path + "\x00" + e.Detail
		p.notices.Add(notice)
		if p.lastNotices[notice] {
			return
		}
	}
	if p.report != nil {
		p.report(e)
	}
}

// pass copies, and then removes the sources if that is wanted.
func (p *passes) pass(ctx context.Context) (job.Summary, error) {
	p.lastNotices, p.notices, p.failed = p.notices, PathSet{}, PathSet{}
	if p.removing && p.task.Skip != (job.Skip{}) {
		p.task.skipped = new(skippedPaths)
		defer p.task.skipped.close()
	}
	summary, err := p.task.transfer(ctx)
	if !p.removing || !RanToEnd(err) || summary.Files+summary.Skipped == 0 {
		return summary, err
	}
	t := p.task
	t.Continues = true
	removal, err := t.removeCopied(ctx, []task{t}, p.failed)
	summary.Removed = removal.Removed
	summary.Failed += removal.Failed
	return summary, cmp.Or(err, Outcome(summary))
}

// watch is Runner.Watch, and returns the total of all passes.
func (p *passes) watch(ctx context.Context, pass func(context.Context) (job.Summary, error)) (total job.Summary, err error) {
	started := time.Now()
	defer func() { total.Elapsed = time.Since(started) }()
	var watch wire.Watch
	for repeat := firstRepeat; ; p.task.Continues = true {
		// The state is taken before the pass, so that no change falls between the two.
		// If the server is lost meanwhile, it is the pass that waits for it to come back.
		watch.Known, err = p.task.awaitChange(ctx, watch)
		if err != nil && (!p.task.Continues || !IsConnectionLoss(err)) {
			total.Idle = p.task.Continues && ctx.Err() != nil
			return total, err
		}
		earliestNext := time.Now().Add(passGap)
		summary, err := pass(ctx)
		total = addPass(total, summary)
		if !RanToEnd(err) { // The pass has done its own retrying.
			return total, err
		}
		if err := p.task.records.saveFailed(summary, err); err != nil {
			return total, err
		}
		p.onEvent(job.Event{Type: job.Passed, Summary: &summary})
		switch {
		case err != nil:
			watch.Limit, repeat = repeat, min(2*repeat, longestRepeat)
		case summary.Waiting > 0 || p.removing && summary.Removed < summary.Files+summary.Skipped:
			watch.Limit, repeat = longestRepeat, firstRepeat
		default:
			watch.Limit, repeat = 0, firstRepeat
		}
		if err := async.Sleep(ctx, time.Until(earliestNext)); err != nil {
			total.Idle = true
			return total, context.Cause(ctx)
		}
	}
}

// addPass returns what was done in all passes, and what the last has left undone.
func addPass(earlier, next job.Summary) job.Summary {
	if next.Transport == "" {
		return earlier
	}
	if earlier.Transport != "" && next.Verified {
		next.Verified, next.Durable = earlier.Verified, next.Durable && earlier.Durable
	}
	next.Removed += earlier.Removed
	return AddAttempt(earlier, next)
}

// awaitChange returns the source's state, once that differs from the known one or the limit has passed.
func (t task) awaitChange(ctx context.Context, w wire.Watch) (state uint64, err error) {
	spec, err := t.sourceSpec()
	if err != nil {
		return 0, err
	}
	o := t.newRequest(spec)
	err = o.askSource(ctx, o.whileBusy, func(backend storage.Backend) (err error) {
		state, err = settle.Poll(ctx, backend, spec, t.selection, w.Known, w.Limit)
		return err
	}, func(s *session.Session) (err error) {
		state, err = remote.Watch(ctx, s, spec, t.selection, w)
		return err
	})
	return state, err
}
