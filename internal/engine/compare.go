package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/storage"
)

// comparer finds out whether the destination has the source's version of each file and symlink,
// and hands the result to the consumer. It is safe for concurrent use.
type comparer struct {
	env       *Receiving
	job       *Job
	rules     *filter.Filter
	publisher Publisher
	consumer  consumer
	links     *hardLinks
	hasher    *hasher
	answers   *async.Queue[answer]
	// streams is nil if both ends have random access.
	streams *streams

	// existing counts the listed files that the destination had already.
	existing atomic.Int64
}

// candidate is an entry that the planner has accepted.
type candidate struct {
	*File
	// absent says that its directory is new, so there is nothing to compare it with.
	absent bool

	// The rest is the result of comparing it.
	reply reply
	// follows says that it is to be linked to its first name at the end of the job.
	follows bool
	// outdated says that the destination has a version which is known to differ.
	outdated bool
	// err ends the job.
	err error
}

func (c *comparer) compare(ctx context.Context, cand *candidate) error {
	f, e, results := cand.File, &cand.Entry, c.env.Results
	if err := c.lookUp(ctx, cand); err != nil {
		return results.Fail(ctx, f, err)
	}
	if c.env.Spec.Update && c.isNewer(ctx, f.Old, e) {
		return results.Spare(ctx, f)
	}
	follows, err := c.links.canFollow(e)
	cand.follows = follows
	if follows || err != nil {
		return err
	}
	verdict, err := c.judge(ctx, e, f.Old)
	switch {
	case err != nil:
		return err
	case verdict == same:
		return c.keep(ctx, f, false)
	case verdict == different || c.job.WriteOnly:
		cand.outdated = f.Old != nil
		cand.reply, err = c.consumer.different(ctx, f)
		if cand.reply == replyWant {
			c.env.table.addUnasked(e.Size)
		}
		return err
	}

	f.Hashed = true
	results.expect(f, e.Size)
	c.env.table.add(f, nil)
	pending := &comparison{file: f, touch: verdict == racy}
	if c.streams != nil && c.streams.streaming.Digest != "" {
		c.streams.compare(pending, c.hasher, c.hashed)
		cand.reply = replyLater
	} else {
		c.hasher.add(pending)
		cand.reply = replyHash
	}
	return nil
}

// lookUp finds what the destination has under a file's name. An error fails the file.
func (c *comparer) lookUp(ctx context.Context, cand *candidate) (err error) {
	f := cand.File
	if !cand.absent {
		f.Old, err = c.env.Dest.Stat(ctx, f.Entry.Path)
	}
	switch {
	case err != nil || f.Old == nil:
	case f.Old.Kind != job.Dir && !f.Retried:
		c.existing.Add(1)
	case f.Old.Kind == job.Dir && c.env.Spec.Mode != job.Verify:
		f.blocked, err = c.mustEmpty(ctx, f.Entry.Path)
	}
	if err != nil {
		return err
	}
	return c.publisher.Found(ctx, f)
}

var errExcludedInTheWay = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "a directory that holds excluded files has this name at the destination",
	Remedy: "move it away, or do not exclude them",
}

// mustEmpty reports whether a directory that has a file's name must be emptied
// first. It returns an error if this job may not do that.
func (c *comparer) mustEmpty(ctx context.Context, dir string) (bool, error) {
	holdsAnything := false
	err := c.env.Dest.List(ctx, dir, func(name string) error {
		holdsAnything = true
		if !c.env.Spec.Delete {
			return storage.ErrDirInTheWay
		}
		if len(c.env.Spec.Rules) == 0 {
			return nil
		}
		inside, err := c.env.Dest.Stat(ctx, job.Join(dir, name))
		switch {
		case inside == nil:
		case c.rules.Excludes(inside.Path, inside.Kind == job.Dir):
			err = errExcludedInTheWay
		case inside.Kind == job.Dir:
			_, err = c.mustEmpty(ctx, inside.Path)
		}
		return err
	})
	return holdsAnything && err == nil, err
}

func (c *comparer) isNewer(ctx context.Context, old *storage.Info, e *job.Entry) bool {
	if old == nil || old.Kind != e.Kind {
		return false
	}
	lead := old.ModTime.Std().Sub(e.ModTime.Std())
	return lead > 0 && lead >= c.env.TimeResolution(ctx, old)
}

// verdict is what the metadata of two files says about their contents.
type verdict int

const (
	different verdict = iota
	same
	// unsure needs both contents hashed.
	unsure
	// racy is unsure because the last copy was made around the file's own time.
	racy
)

// RacyWindow is how soon after a file's time a copy must have been published for
// a rewrite within that same second to have been missed. It allows for syncing,
// and for clocks that differ.
const RacyWindow = 10 * time.Second

// TimeOfDoubt is the time that marks a copy which may not be the source's version, although it was made
// from a file with the time t. Any job compares the contents of such a copy. The time is two days
// earlier, which shows even on storage that keeps only dates.
func TimeOfDoubt(t job.Time) job.Time { return job.Time{Sec: t.Sec - 2*24*60*60, Nsec: t.Nsec} }

func (c *comparer) judge(ctx context.Context, e *job.Entry, old *storage.Info) (verdict, error) {
	if old == nil || old.Kind != e.Kind || old.Size != e.Size || old.Target != e.Target {
		return different, nil
	}
	spec := c.env.Spec
	verifying := spec.Mode == job.Verify || spec.Confirm
	if old.Links > 1 && !verifying {
		if wrongly, err := c.links.wronglyShared(e, old); wrongly || err != nil {
			return different, err
		}
	}
	switch {
	case !e.HasData():
		return same, nil
	case verifying || spec.Checksum:
		return unsure, nil
	}
	verdict := c.judgeTimes(ctx, e, old)
	if verdict != same && old.Offline { // Nobody has asked for a comparison, so the old version stays on tape.
		return different, nil
	}
	return verdict, nil
}

func (c *comparer) judgeTimes(ctx context.Context, e *job.Entry, old *storage.Info) verdict {
	coarse := e.ModTime.Nsec == 0
	if old.ModTime != e.ModTime {
		unit := c.env.TimeResolution(ctx, old)
		if unit == storage.TimesNotKept || old.ModTime.Distance(TimeOfDoubt(e.ModTime)) < unit {
			return unsure
		}
		if old.ModTime.Distance(e.ModTime) >= unit {
			return different
		}
		coarse = unit >= time.Second
	}
	if coarse && old.ChangeTime.Distance(e.ModTime) <= RacyWindow {
		return racy
	}
	return same
}

// hashed acts on a comparison of contents, and tells the sender what follows.
func (c *comparer) hashed(ctx context.Context, result *comparison, equal bool) (err error) {
	f := result.file
	next := answer{file: f.ID, reply: replySkip, size: f.Entry.Size}
	unreadable := result.readErr != nil && !errors.Is(result.readErr, storage.ErrChanged)
	switch {
	case storage.IsFatal(result.readErr):
		return result.readErr
	case equal:
		err = c.keep(ctx, f, result.touch)
	case unreadable && c.env.Spec.Mode == job.Verify: // Any other job replaces a copy that it cannot read.
		err = c.env.Results.Fail(ctx, f, result.readErr)
	default:
		next.reply, err = c.consumer.different(ctx, f)
	}
	c.answers.Add(next)
	return err
}

func (c *comparer) keep(ctx context.Context, f *File, touch bool) error {
	if err := c.publisher.Kept(ctx, f); err != nil {
		return c.env.Results.Fail(ctx, f, err)
	}
	return c.consumer.same(ctx, f, touch)
}
