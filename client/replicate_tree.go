package client

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/replicate"
)

// planSite is a site of a plan. While its bandwidth is capped, the jobs that cross to it take turns.
type planSite struct {
	*config.PlanSite
	crossing sync.Mutex
}

// planCopy is one source at one destination. Its tree's pass writes the report, under the replication's mu.
type planCopy struct {
	CopyReport
	at Location
	// mayHoldSource says that a host has missed the check for overlaps with other sources. Deletions wait for that check.
	mayHoldSource atomic.Bool
}

// tree brings one source to the destinations of one site. Data crosses to the head, and each
// branch gets it from its parent. A parent is only a cache: every branch ends with
// a job from the source itself, which finds little left to do and alone decides the outcome.
type tree struct {
	*planSource
	site   *planSite
	copies []*planCopy
	// moving says that this pass has made progress. A job between servers has no summary if its client loses them.
	moving bool
}

// branch is a copy's part in one pass.
type branch struct {
	*planCopy
	// parent is nil for a branch that the source feeds.
	parent *branch
	// landed has what it has been given, and ends when it will be given no more. Served and flawed are set before that.
	landed replicate.Paths
	served bool
	// flawed says that a file has failed on the way here, so that a name which has not landed may hold anything.
	flawed bool
	// linked has the further names of files, which sent ahead of a whole list would each be a copy.
	linked replicate.Paths
}

const rotationPause = time.Second

func (t *tree) check(c *planCopy) error {
	o := t.optionsFor(c)
	if t.RemoveSourceFiles {
		if err := checkRemoval(t.at, c.at, &o); err != nil {
			return err
		}
	}
	return checkJob(job.Sync, []Location{t.at}, c.at, &o)
}

// optionsFor are those of a job from the source to a copy.
func (t *tree) optionsFor(c *planCopy) Options {
	o := t.options()
	if origin := o.Credentials; c.at.Host != "" {
		o.Credentials, o.originCredentials = t.credentials(t.site.Credentials), &origin
	}
	o.Delete, o.MaxDelete, o.Compress, o.Draining = t.Delete, t.MaxDelete, t.site.Compress, t.RemoveSourceFiles
	o.BackupDir, o.Overwrite = t.BackupDir, t.Overwrite
	return o
}

// pass brings each copy up to date once. A head that fails gives way to the next, and goes last if it may come back.
func (t *tree) pass(ctx context.Context) {
	began := time.Now()
	f, err := t.findFeed(ctx)
	for _, e := range f.unread {
		t.tell(t.at, Event{Type: Failed, Path: e.Path, Detail: e.Cause})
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
	t.moving = false
	for waiting := t.freshestFirst(); len(waiting) > 0; {
		head := waiting[0]
		started, err := t.grow(ctx, f, waiting)
		if err == nil || isTally(err) {
			return
		}
		if started || t.moving && retryUntil.IsZero() {
			retryUntil = time.Now().Add(t.RetryFor)
		}
		if waiting = waiting[1:]; !isLoss(err) || len(waiting) == 0 || time.Now().After(retryUntil) {
			t.conclude(ctx, head, began, err)
			continue
		}
		if waiting = append(waiting, head); !started {
			select {
			case <-ctx.Done():
			case <-time.After(rotationPause):
			}
		}
	}
}

// freshestFirst has a copy that has missed a pass catch up inside the site.
func (t *tree) freshestFirst() []*planCopy {
	return slices.SortedStableFunc(slices.Values(t.copies), func(a, b *planCopy) int {
		return t.state.CurrentAt(b.Location).Compare(t.state.CurrentAt(a.Location))
	})
}

func (t *tree) branches(copies []*planCopy) (all []*branch) {
	for i, c := range copies {
		b := &branch{planCopy: c}
		if i > 0 && t.site.FanOut > 0 && !c.at.isFTP() && !all[(i-1)/t.site.FanOut].at.isFTP() {
			b.parent = all[(i-1)/t.site.FanOut]
		}
		all = append(all, b)
	}
	return all
}

// grow runs the tree that has the first copy for its head, and returns how that fared. If its job
// failed as a whole, no copy is concluded. Started says that the job had moved data by then.
func (t *tree) grow(ctx context.Context, f feed, copies []*planCopy) (started bool, err error) {
	began, all := time.Now(), t.branches(copies)
	growing, cut := context.WithCancel(ctx)
	defer cut()
	var others sync.WaitGroup
	for _, b := range all[1:] {
		others.Go(func() {
			if err := t.extend(growing, f, b, all[0], began); growing.Err() == nil {
				t.conclude(ctx, b.planCopy, began, f.outcome(err))
			}
		})
	}
	head, o := all[0], t.optionsFor(copies[0])
	if len(copies) > 1 {
		o.RetryFor = -1 // the next is tried instead
	}
	t.account(func() { head.Via = "" })
	summary, err := t.cross(ctx, f, head, o)
	if head.served, head.flawed = err == nil || isTally(err), err != nil; head.served {
		t.conclude(ctx, head.planCopy, began, f.outcome(err))
	} else {
		cut()
	}
	head.landed.End()
	others.Wait()
	for _, b := range all {
		b.landed.Close()
		b.linked.Close()
	}
	return summary.BytesSent > 0, err
}

// cross runs a job from the source, and starts it again whenever the site's bandwidth changes.
func (t *tree) cross(ctx context.Context, f feed, b *branch, o Options) (total Summary, err error) {
	if t.site.Bandwidth != nil {
		t.site.crossing.Lock()
		defer t.site.crossing.Unlock()
	}
	if o.Delete {
		if err := t.recheck(ctx, b.planCopy); err != nil {
			return total, err
		}
	}
	deletionsWait := o.Delete && b.mayHoldSource.Load()
	if deletionsWait {
		o.Delete, o.MaxDelete = false, nil
	}
	o.Itemize, o.OnEvent = true, func(e Event) { t.hear(b, e) }
	dest, o := f.aim(t.at, b.at, o)
	errNewRate := &Error{Code: ErrConnection, Cause: "the job starts again, at another bandwidth"}
	for again := true; again; again = errors.Is(err, errNewRate) {
		var until time.Time
		if o.BytesPerSecond, until = t.site.Bandwidth.At(time.Now()); until.IsZero() {
			until = time.Now().Add(math.MaxInt64)
		}
		hour, cancel := context.WithDeadlineCause(ctx, until, errNewRate)
		var summary Summary
		summary, err = runJob(hour, f.mode, f.operands, dest, o)
		if cancel(); ctx.Err() == nil && err != nil && errors.Is(context.Cause(hour), errNewRate) {
			err = errNewRate
		}
		total, o.resuming = add(total, summary), true
	}
	t.account(func() {
		b.Files, b.Bytes, b.BytesSent, b.Deleted = b.Files+total.Files, b.Bytes+total.Bytes, b.BytesSent+total.BytesSent, b.Deleted+total.Deleted
		b.Failed, b.Waiting, b.Unverified, b.Unflushed = total.Failed, total.Waiting, !total.Verified, !total.Durable
	})
	if err == nil && deletionsWait {
		return total, errDeletionsWait
	}
	return total, err
}

func (t *tree) hear(b *branch, e Event) {
	if e.Type == Copied && e.Linked {
		b.linked.Add(e.Path)
	} else if e.Type == Copied && e.Kind != Dir {
		b.landed.Add(e.Path)
	} else if e.Type == Failed {
		t.noteFailed(e.Path)
	}
	if e.Type == Progressed {
		t.account(func() { t.moving = t.moving || e.Progress.Bytes > 0 })
		t.advance(b.planCopy, *e.Progress)
	} else if t.Itemize || e.Type != Copied && e.Type != Deleted {
		t.tell(b.at, e)
	}
}

// extend feeds a branch from its parent, and then has the source finish it.
func (t *tree) extend(ctx context.Context, f feed, b, head *branch, began time.Time) error {
	o := t.optionsFor(b.planCopy)
	forwarded, err := t.forward(ctx, f, b)
	b.served = forwarded
	b.landed.End()
	if head.landed.Await(ctx, math.MaxInt64); err != nil || ctx.Err() != nil {
		return err
	}
	if forwarded && !b.flawed { // what the head's job came too early for would cross once for each branch
		o.Settle, o.asItIs = o.Settle+time.Since(began), o.Settle == 0
	}
	o.resuming = forwarded // its server has been reached, so a loss is waited out
	_, err = t.cross(ctx, f, b, o)
	return err
}

// forward reports whether a branch has had all that it lacks and a relay holds. A relay that fails is bypassed.
func (t *tree) forward(ctx context.Context, f feed, b *branch) (forwarded bool, err error) {
	t.account(func() { b.Via = "" })
	if b.parent == nil {
		return false, nil
	}
	var lacking replicate.Paths
	defer lacking.Close()
	o := t.optionsFor(b.planCopy)
	o.DryRun, o.Delete, o.MaxDelete, o.Checksum = true, false, nil, false
	o.OnEvent = func(e Event) {
		if e.Type == Copied && e.Kind != Dir {
			lacking.Add(e.Path)
		}
	}
	dest, o := f.aim(t.at, b.at, o)
	if _, err := runJob(ctx, f.mode, f.operands, dest, o); err != nil && !isTally(err) {
		return false, err
	}
	for relay := b.parent; relay != nil && ctx.Err() == nil; relay = relay.parent {
		if fed, err := t.feedFrom(ctx, relay, b, &lacking); fed {
			t.account(func() { b.Via = relay.Location })
			return true, nil
		} else if err != nil && ctx.Err() == nil {
			why := strings.TrimSuffix(job.AsError(err).Error(), orRelay) // a plan has no such flag
			t.tell(b.at, Event{Type: Notice, Detail: "it is not fed from " + relay.Location + ": " + why})
		}
	}
	return false, nil
}

// feedFrom is one relay's turn. It passes files on as they land there, and then all that the branch may lack, if the relay was served itself.
func (t *tree) feedFrom(ctx context.Context, relay, b *branch, lacking *replicate.Paths) (fed bool, err error) {
	for offset := int64(0); relay.landed.Await(ctx, offset); {
		batch := relay.landed.From(offset)
		offset += batch.Size()
		if _, err := t.relay(ctx, relay, b, batch, true); err != nil {
			return false, err
		}
	}
	if ctx.Err() != nil || !relay.served {
		return false, nil
	}
	asked, given, linked := lacking.From(0), relay.landed.From(0), relay.linked.From(0)
	if relay.flawed {
		asked = io.NewSectionReader(asked, 0, 0)
	}
	if asked.Size()+given.Size()+linked.Size() > 0 {
		if b.flawed, err = t.relay(ctx, relay, b, io.MultiReader(asked, given, linked), false); err != nil {
			return false, err
		}
	}
	b.flawed = b.flawed || relay.flawed
	return true, nil
}

// relay copies listed files inside the site. Ahead, their sets may be yet to come whole, and are left staged.
func (t *tree) relay(ctx context.Context, from, to *branch, list io.Reader, ahead bool) (flawed bool, err error) {
	o := t.base
	o.Credentials, o.FilesFrom, o.From0, o.ahead = t.credentials(t.site.Credentials), list, true, ahead
	o.RetryFor, o.Itemize, o.mustSeeWriters = -1, true, false
	own := t.optionsFor(to.planCopy)
	o.relayBackup = own.backup()
	o.OnEvent = func(e Event) {
		if e.Type == Copied || e.Type == Notice && e.Path != "" && o.relayBackup != nil {
			t.hear(to, e)
		}
	}
	summary, err := Sync(ctx, from.at, to.at, o)
	t.account(func() {
		to.Files, to.Bytes, to.BytesRelayed = to.Files+summary.Files, to.Bytes+summary.Bytes, to.BytesRelayed+summary.BytesSent
	})
	if isTally(err) { // the source's own job meets these files again
		return true, nil
	}
	return false, err
}
