package run

import (
	"context"
	"errors"
	"time"

	"haul/internal/job"
	"haul/internal/retry"
	"haul/internal/session"
	"haul/internal/wording"
)

// reconnectLimit is how long the operation waits for a server that it has lost.
func (o *operation) reconnectLimit() time.Duration {
	if o.spec.Mode == job.List && !o.Continues {
		return 0 // A listing that is no step of a job fails at once.
	}
	return o.retryLimit()
}

// whileBusy makes an attempt, and makes it again for as long as the server turns it away as busy, within RetryFor.
func (o *operation) whileBusy(ctx context.Context, attempt attemptFunc) (summary job.Summary, s *session.Client, err error) {
	setQueued := func(queued bool) {
		if server := o.soleServer(); server != nil {
			server.queued = queued
		}
	}
	defer setQueued(false)
	notice := func(text string) {
		setQueued(true)
		o.waitNotice(text)
	}
	err = retry.WhileBusy(ctx, o.retryLimit(), notice, func() (err error) {
		summary, s, err = attempt(ctx)
		if s != nil && s.Resumed() && !s.Welcomed() && errors.Is(err, job.ErrConnection) && ctx.Err() == nil {
			// A kept login had died unnoticed, so this attempt makes a new one.
			summary, s, err = attempt(ctx)
		}
		if err != nil && job.AsError(err).RetryAfter > 0 {
			o.noteWait(ctx, err)
		}
		return err
	})
	return summary, s, err
}

// reconnecting is whileBusy, and also makes the attempt again each time that its connection is lost, as a user would.
// What is finished is then skipped, what is staged is resumed, and no event is reported twice.
func (o *operation) reconnecting(ctx context.Context, attempt attemptFunc) (total job.Summary, _ *session.Client, _ error) {
	lost, server := outage{limit: o.reconnectLimit()}, o.soleServer()
	if o.Continues {
		lost.since = time.Now()
	}
	if lost.limit > 0 {
		o.repeats.open(o.spec.Writes())
		defer o.repeats.close()
	}
	for {
		var started time.Time
		summary, s, err := o.whileBusy(ctx, func(ctx context.Context) (job.Summary, *session.Client, error) {
			started = time.Now()
			return attempt(ctx)
		})
		if s != nil && (s.Welcomed() || err == nil) {
			moved := o.spec.Writes() && summary.BytesSent+summary.Files > 0
			lost.recordAttempt(moved, summary.Files+summary.Skipped+summary.Differing, started, s.Silence())
			if o.spec.Writes() || summary.Transport == "" {
				total = AddAttempt(total, summary)
			} else { // An attempt that changes nothing has counted everything again.
				total = summary
			}
			if server != nil {
				server.routes = s.Routes()
			}
		}
		if lost.since.IsZero() || lost.limit == 0 || ctx.Err() != nil || !IsConnectionLoss(err) {
			if overcome := o.repeats.overcome(); overcome > 0 && RanToEnd(err) {
				o.linkNotice(wording.Plural(overcome, "failure") + " from before the connection was lost did not recur; the summary counts only those that did")
			}
			return total, s, err
		}
		o.noteWait(ctx, err)
		if err := lost.wait(ctx, job.AsError(err), o.waitNotice); err != nil {
			return total, s, err
		}
		if server != nil {
			server.rotateRoutes()
		}
		o.repeats.nextAttempt()
	}
}

// Repeat calls step, which must be safe to repeat, for as long as it loses its server, within the job's RetryFor.
// It is for a request such as List that does not wait by itself, when that is a later step of larger work.
func Repeat(ctx context.Context, j Job, step func() error) error {
	lost := outage{limit: j.retryLimit(), since: time.Now()}
	for {
		err := step()
		if lost.limit == 0 || ctx.Err() != nil || !IsConnectionLoss(err) {
			return err
		}
		if err := lost.wait(ctx, job.AsError(err), func(string) {}); err != nil {
			return err
		}
	}
}

// outage measures how long a job has been without its server.
type outage struct {
	// limit is how long the job may go on retrying.
	limit time.Duration
	// since is when the outage began. It is zero until the job has started.
	since    time.Time
	backoff  retry.Backoff
	reminder retry.Reminder
	// accepted says that the server has accepted an attempt, and furthest is the most entries that one has got through.
	accepted bool
	furthest int64
}

// recordAttempt takes in an attempt that the server accepted, and that ended in so long a silence. The outage begins
// anew only if the attempt got further than those before it, so that a server which only accepts logins does not keep a job alive.
func (o *outage) recordAttempt(moved bool, entries int64, started time.Time, silence time.Duration) {
	// An attempt that moves nothing may still be checking files, for hours. Only so much of it counts as retrying.
	const mostCounted = 30 * time.Second
	worked := time.Since(started) - silence - min(mostCounted, o.limit/2)
	switch {
	case !o.accepted || moved || entries > o.furthest:
		o.since = time.Now().Add(-silence)
	case worked > 0:
		o.since = o.since.Add(worked)
	default:
		return
	}
	o.backoff.Reset()
	o.reminder = retry.Reminder{}
	o.accepted, o.furthest = true, max(o.furthest, entries)
}

// wait pauses before the next attempt. It returns an error if there is to be none.
func (o *outage) wait(ctx context.Context, failure *job.Error, notice func(string)) error {
	left := time.Until(o.since.Add(o.limit))
	if left <= 0 {
		return retry.GaveUp(failure.Path, failure.Cause, o.limit)
	}
	if err := o.backoff.Wait(ctx, left); err != nil {
		return err
	}
	// The notice follows the pause, because a user's interrupt may end ssh a moment before it ends ctx.
	o.reminder.Remind(notice, retry.Reconnecting(failure.Cause, left))
	return nil
}
