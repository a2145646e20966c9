package replicate

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/run"
)

// planSite is a site of a plan. While its bandwidth is capped, the jobs that cross to it take turns.
type planSite struct {
	*config.PlanSite
	crossing sync.Mutex
}

// planCopy is one source at one destination. Its tree's pass writes the report, under the replication's mu.
type planCopy struct {
	job.CopyReport
	at run.Location
	// doubt, under the replication's mu, is why the copy may hold another source. Deletions and replacements wait until it is nil.
	doubt error
}

// tree brings one source to the destinations of one site. Data crosses to the head, and each
// branch gets it from its parent. A parent is only a cache: every branch ends with
// a job from the source itself, which finds little left to do and alone decides the outcome.
type tree struct {
	*planSource
	site   *planSite
	copies []*planCopy
	// progressed says that a job of this pass has moved data. It is taken from
	// the events, because a job between servers has no summary if its client loses them.
	progressed bool
}

// branch is a copy's part in one pass.
type branch struct {
	*planCopy
	// parent is nil for a branch that the source feeds.
	parent *branch
	// arrived lists the files that the branch has got, and ends when no more will come. The two fields below are set before it ends.
	arrived pathList
	// fed says that the job which fed the branch ran to its end.
	fed bool
	// hadFailures says that a file has failed on the way here, so that a name which has not arrived may hold anything.
	hadFailures bool
	// linked lists the further names of files. They are passed on last, with the whole list, since alone each would become a copy.
	linked pathList
}

// rotationPause comes before the next copy is tried as the head, if the last could not be reached.
const rotationPause = time.Second

func (t *tree) check(c *planCopy) error {
	j := t.jobFor(c)
	if t.RemoveSourceFiles {
		return cmp.Or(j.CheckRemoval(), j.Check())
	}
	return j.Check()
}

// jobFor returns the job from the source to a copy.
func (t *tree) jobFor(c *planCopy) run.Job {
	j := t.sourceJob()
	j.Dest, j.Delete, j.MaxDelete, j.Compress = c.at, t.Delete, t.MaxDelete, t.site.Compress
	j.Draining, j.BackupDir, j.Overwrite = t.RemoveSourceFiles, t.BackupDir, t.Overwrite
	j.DeleteExcluded = t.DeleteExcluded
	return t.withCopyOptions(j)
}

// withCopyOptions adds the options that bind every job which writes a copy, be it from the source or from another copy.
func (t *tree) withCopyOptions(j run.Job) run.Job {
	o := t.OptionsAt(t.site.PlanSite)
	j.Skip, j.LinkDest, j.Omit, j.Chmod, j.Chown = o.Skip, o.LinkDest, o.Omit, o.Chmod, o.Chown
	j.SizeOnly = o.SizeOnly && !t.Verify
	j.Umask = t.Umask
	return j
}

// siteCaller logs in at the site's destinations.
func (t *tree) siteCaller() run.Caller {
	return t.caller(t.site.Login)
}

// transferCaller logs in at the source and at the site's destinations, each with its own credentials.
func (t *tree) transferCaller() run.Caller {
	caller := t.siteCaller()
	source := t.sourceCaller()
	caller.SourceCredentials, caller.SourceSSH = &source.Credentials, &source.SSH
	return caller
}

// pass brings each copy up to date once. If the head fails, the next copy becomes
// the head. A head that has only lost its connection is tried again after the others.
func (t *tree) pass(ctx context.Context) {
	began := time.Now()
	f, err := t.findFeed(ctx)
	for _, e := range f.unread {
		t.emit(t.at, job.Event{Type: job.Failed, Path: e.Path, Detail: e.Cause})
	}
	if err != nil || len(f.operands) == 0 {
		for _, c := range t.copies {
			t.conclude(ctx, c, began, f.outcome(err))
		}
		return
	}
	if t.DryRun || t.Verify {
		t.audit(ctx, f)
		return
	}
	var retryUntil time.Time
	t.progressed = false
	for waiting := t.freshestFirst(); len(waiting) > 0; {
		head := waiting[0]
		started, err := t.runTree(ctx, f, waiting)
		if run.RanToEnd(err) {
			return
		}
		if started || t.progressed && retryUntil.IsZero() {
			retryUntil = time.Now().Add(t.RetryFor)
		}
		waiting = waiting[1:]
		if !run.IsConnectionLoss(err) || len(waiting) == 0 || time.Now().After(retryUntil) {
			t.conclude(ctx, head, began, err)
			continue
		}
		waiting = append(waiting, head)
		if !started {
			_ = async.Sleep(ctx, rotationPause) // If ctx has ended, the next job fails at once.
		}
	}
}

// freshestFirst sorts the copies so that the most current one is the head. One that has missed a pass then catches up inside the site.
func (t *tree) freshestFirst() []*planCopy {
	return slices.SortedStableFunc(slices.Values(t.copies), func(a, b *planCopy) int {
		return t.state.currentAt(b.Location).Compare(t.state.currentAt(a.Location))
	})
}

// branches arranges copies as a tree in which each feeds up to FanOut others. The source feeds all on a foreign server.
func (t *tree) branches(copies []*planCopy) (all []*branch) {
	for i, c := range copies {
		b := &branch{planCopy: c}
		if i > 0 && t.site.FanOut > 0 && !c.at.IsForeign() && !all[(i-1)/t.site.FanOut].at.IsForeign() {
			b.parent = all[(i-1)/t.site.FanOut]
		}
		all = append(all, b)
	}
	return all
}

// runTree runs the tree whose head is the first copy, and returns the error of the head's job. If that
// failed as a whole, no copy is concluded. It also reports whether that job has moved any data.
func (t *tree) runTree(ctx context.Context, f feed, copies []*planCopy) (started bool, err error) {
	began, all := time.Now(), t.branches(copies)
	treeCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var others sync.WaitGroup
	for _, b := range all[1:] {
		others.Go(func() {
			err := t.runBranch(treeCtx, f, b, all[0], began)
			if treeCtx.Err() == nil {
				t.conclude(ctx, b.planCopy, began, f.outcome(err))
			}
		})
	}
	head, j := all[0], t.jobFor(copies[0])
	if len(copies) > 1 {
		j.RetryFor = -1 // The next copy is tried instead.
	}
	t.locked(func() { head.Via = "" })
	summary, err := t.runFromSource(ctx, f, head, j)
	head.fed, head.hadFailures = run.RanToEnd(err), err != nil
	if head.fed {
		t.conclude(ctx, head.planCopy, began, f.outcome(err))
	} else {
		cancel()
	}
	head.arrived.End()
	others.Wait()
	for _, b := range all {
		b.arrived.Close()
		b.linked.Close()
	}
	return summary.BytesSent > 0, err
}

// runFromSource runs a job from the source to a branch.
func (t *tree) runFromSource(ctx context.Context, f feed, b *branch, j run.Job) (job.Summary, error) {
	if t.site.Bandwidth != nil {
		t.site.crossing.Lock()
		defer t.site.crossing.Unlock()
	}
	if err := t.recheck(ctx, b.planCopy); err != nil {
		return job.Summary{}, err
	}
	if doubt := t.doubtAbout(b.planCopy); doubt != nil {
		return t.runHeld(ctx, f, b, j, doubt)
	}
	return t.runAtRate(ctx, b, f.apply(j), nil)
}

// runAtRate runs a job, and starts it again whenever the site's bandwidth changes. Only a job that is Selected has a list.
func (t *tree) runAtRate(ctx context.Context, b *branch, j run.Job, list *pathList) (total job.Summary, err error) {
	j.Itemize = true
	caller := t.transferCaller()
	caller.OnEvent = func(e job.Event) { t.onEvent(b, e) }
	errNewRate := &job.Error{Code: job.ErrConnection, Cause: "the job starts again, at another bandwidth"}
	for again := true; again; again = errors.Is(err, errNewRate) {
		var until time.Time
		j.BytesPerSecond, until = t.site.Bandwidth.At(time.Now())
		if until.IsZero() {
			until = time.Now().Add(math.MaxInt64)
		}
		period, cancel := context.WithDeadlineCause(ctx, until, errNewRate)
		if list != nil {
			caller.List = list.From(0)
		}
		var summary job.Summary
		summary, err = t.runner.Run(period, j, caller)
		cancel()
		if ctx.Err() == nil && err != nil && errors.Is(context.Cause(period), errNewRate) {
			err = errNewRate
		}
		total, j.Continues = run.AddAttempt(total, summary), true
	}
	t.locked(func() {
		b.Files, b.Bytes, b.BytesSent, b.Deleted = b.Files+total.Files, b.Bytes+total.Bytes, b.BytesSent+total.BytesSent, b.Deleted+total.Deleted
		b.Failed, b.Waiting, b.Unverified, b.Unflushed = total.Failed, total.Waiting, !total.Verified, !total.Durable
		b.LacksRoom = total.LacksRoom
		b.WaitingPaths, b.Growing = total.WaitingPaths, total.Growing
	})
	return total, err
}

func (t *tree) onEvent(b *branch, e job.Event) {
	if e.Type == job.Copied && e.Linked {
		b.linked.Add(e.Path)
	} else if e.Type == job.Copied && e.Kind != job.Dir {
		b.arrived.Add(e.Path)
	} else if e.Type == job.Failed {
		t.recordFailure(e.Path)
	}
	if e.Type == job.Copied || e.Type == job.Progressed && e.Progress.Bytes > 0 {
		t.locked(func() { t.progressed = true })
	}
	if e.Type == job.Progressed {
		t.advance(b.planCopy, *e.Progress)
	} else if t.Itemize || !e.IsChange() {
		t.emit(b.at, e)
	}
}

// runBranch feeds a branch from its parent, and then has the source finish it.
func (t *tree) runBranch(ctx context.Context, f feed, b, head *branch, began time.Time) error {
	j := t.jobFor(b.planCopy)
	forwarded, err := t.forward(ctx, f, b)
	b.fed = forwarded
	b.arrived.End()
	head.arrived.Await(ctx, math.MaxInt64)
	if err != nil || ctx.Err() != nil {
		return err
	}
	if forwarded && !b.hadFailures {
		// What has settled only since the head's job began is left for the next pass. It would cross once for each branch.
		j.Settle, j.SettleOnlyChanges = j.Settle+time.Since(began), j.Settle == 0
	}
	j.Continues = forwarded // The branch's server has been reached then, so it is worth waiting for.
	_, err = t.runFromSource(ctx, f, b, j)
	return err
}

// forward feeds a branch from its parent, or from the next copy above if that fails. It reports
// whether one of them has given the branch all that it could.
func (t *tree) forward(ctx context.Context, f feed, b *branch) (forwarded bool, err error) {
	t.locked(func() { b.Via = "" })
	if b.parent == nil {
		return false, nil
	}
	// A relay may replace files, so a copy that is in doubt is left to the source, whose job says why.
	recheckErr := t.recheck(ctx, b.planCopy)
	if recheckErr != nil || t.doubtAbout(b.planCopy) != nil {
		return false, nil
	}
	var lacking pathList
	defer lacking.Close()
	j, caller := f.apply(t.jobFor(b.planCopy)), t.transferCaller()
	j.DryRun, j.Delete, j.MaxDelete = true, false, nil
	caller.OnEvent = func(e job.Event) {
		if e.Type == job.Copied && e.Kind != job.Dir {
			lacking.Add(e.Path)
		}
	}
	if _, err := t.runner.Run(ctx, j, caller); !run.RanToEnd(err) {
		return false, err
	}
	for relay := b.parent; relay != nil && ctx.Err() == nil; relay = relay.parent {
		fed, err := t.feedFrom(ctx, relay, b, &lacking)
		if fed {
			t.locked(func() { b.Via = relay.Location })
			return true, nil
		}
		if err != nil && ctx.Err() == nil {
			if failure, ok := errors.AsType[*job.SettingError](err); ok {
				failure.Alternative = "" // That is to set Relay, which a plan cannot.
			}
			why := job.AsError(t.Names.Apply(err)).Error()
			t.emit(b.at, job.Event{Type: job.Notice, Detail: "it is not fed from " + relay.Location + ": " + why})
		}
	}
	return false, nil
}

// feedFrom passes files on to a branch as they arrive at a relay. If the relay's own feeding
// has run to its end, it then passes on all that the branch may still lack.
func (t *tree) feedFrom(ctx context.Context, relay, b *branch, lacking *pathList) (fed bool, err error) {
	for offset := int64(0); relay.arrived.Await(ctx, offset); {
		batch := relay.arrived.From(offset)
		offset += batch.Size()
		if _, err := t.relay(ctx, relay, b, batch, true); err != nil {
			return false, err
		}
	}
	if ctx.Err() != nil || !relay.fed {
		return false, nil
	}
	asked, given, linked := lacking.From(0), relay.arrived.From(0), relay.linked.From(0)
	if relay.hadFailures {
		asked = io.NewSectionReader(asked, 0, 0)
	}
	if asked.Size()+given.Size()+linked.Size() > 0 {
		b.hadFailures, err = t.relay(ctx, relay, b, io.MultiReader(asked, given, linked), false)
		if err != nil {
			return false, err
		}
	}
	b.hadFailures = b.hadFailures || relay.hadFailures
	return true, nil
}

// relay copies listed files inside the site, and reports whether some have failed. With stageOnly,
// the files of sets are left staged, because the rest of their sets may be yet to come.
func (t *tree) relay(ctx context.Context, from, to *branch, list io.Reader, stageOnly bool) (hadFailures bool, err error) {
	fromSource := t.jobFor(to.planCopy)
	j := run.Job{
		Mode: job.Sync, Sources: []run.Location{from.at}, Dest: to.at, Selected: true, From0: true,
		StageOnly: stageOnly, RetryFor: -1, Itemize: true, Backup: fromSource.EffectiveBackup(), FollowEvery: t.followEvery,
	}
	caller := t.siteCaller()
	caller.List = list
	caller.OnEvent = func(e job.Event) {
		if e.Type == job.Copied || e.Type == job.Notice && e.Path != "" && j.Backup != nil {
			t.onEvent(to, e)
		}
	}
	summary, err := t.runner.Run(ctx, t.withCopyOptions(j), caller)
	t.locked(func() {
		to.Files, to.Bytes, to.BytesRelayed = to.Files+summary.Files, to.Bytes+summary.Bytes, to.BytesRelayed+summary.BytesSent
	})
	if run.RanToEnd(err) { // The job from the source meets the failed files again, and reports them.
		return err != nil, nil
	}
	return false, err
}
