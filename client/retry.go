package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"haul/internal/job"
	"haul/internal/session"
)

// DefaultRetryFor is how long a job that has started waits for its server to come back.
const DefaultRetryFor = 10 * time.Minute

const (
	firstPause, longestPause = 250 * time.Millisecond, 8 * time.Second
	// leastPatience is how soon silence counts as a loss where there is another path, or little time to retry.
	leastPatience = 5 * time.Second
	// fruitless is the most that an attempt which moves nothing counts as retrying. It may be checking files for hours.
	fruitless = 30 * time.Second
	// remindEvery is how often the user is told that the job still waits.
	remindEvery = time.Minute
)

func (t *transfer) retryFor() time.Duration {
	if t.spec.Mode == job.List && !t.options.resuming {
		return 0 // a listing of its own is no job
	}
	return t.options.retryFor()
}

func (o *Options) retryFor() time.Duration { return max(cmp.Or(o.RetryFor, DefaultRetryFor), 0) }

func (t *transfer) patience() time.Duration {
	if retryFor := t.retryFor(); len(t.routes) > 1 && retryFor > 0 {
		return leastPatience
	} else if retryFor > 0 {
		return max(retryFor, leastPatience)
	}
	return 0
}

// outage times the loss of a job's server.
type outage struct {
	// limit is how long the job may go on retrying.
	limit time.Duration
	// since is when the server was last heard. It is zero until the job has started.
	since time.Time
	// told is when the user last heard that the job waits.
	told  time.Time
	pause time.Duration
	// furthest is the most entries that one attempt has got through, and reached says that there was such an attempt.
	furthest int64
	reached  bool
}

// note takes in an attempt that the server accepted. The time starts anew if that got further than
// those before it, so a server that only ever accepts the login does not keep the job alive.
func (o *outage) note(moved bool, entries int64, began time.Time, silence time.Duration) {
	worked := time.Since(began) - silence - min(fruitless, o.limit/2)
	switch {
	case !o.reached || moved || entries > o.furthest:
		o.since = time.Now().Add(-silence)
	case worked > 0:
		o.since = o.since.Add(worked)
	default:
		return
	}
	o.told, o.pause = time.Time{}, firstPause
	o.reached, o.furthest = true, max(o.furthest, entries)
}

// wait pauses before the next attempt. It returns an error if there is to be none.
func (o *outage) wait(ctx context.Context, failure *Error, tell func(Event)) error {
	left := time.Until(o.since.Add(o.limit))
	if left <= 0 {
		return &Error{
			Code:   ErrConnection,
			Path:   failure.Path,
			Cause:  fmt.Sprintf("%s, and %v of retrying did not help", failure.Cause, o.limit),
			Remedy: "run the same command again to carry on",
		}
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(min(o.pause/2+rand.N(o.pause/2), left)):
	}
	o.pause = min(2*o.pause, longestPause)
	// This comes after the pause, since a user's interrupt may end ssh before it ends ctx.
	if time.Since(o.told) > remindEvery {
		o.told = time.Now()
		tell(Event{Type: Notice, Detail: fmt.Sprintf("%s; waiting to reconnect, for up to %v", failure.Cause, left.Round(time.Second))})
	}
	return nil
}

// persist runs a job, or one phase of it, again each time that its connection is lost, as a
// user would. What is finished is skipped, what is staged is resumed, and no event is told twice.
func (t *transfer) persist(ctx context.Context, attempt attemptFunc) (total Summary, err error) {
	lost := outage{limit: t.retryFor(), pause: firstPause}
	if t.options.resuming {
		lost.since = time.Now()
	}
	if lost.limit > 0 {
		t.told.open(t.spec.Writes())
		defer t.told.close()
	}
	for {
		var summary Summary
		var s *session.Session
		var began time.Time
		err = t.whileBusy(ctx, func() (err error) {
			began = time.Now()
			summary, s, err = attempt(ctx)
			if s != nil && s.Resumed() && !s.Welcomed() && errors.Is(err, ErrConnection) && ctx.Err() == nil {
				summary, s, err = attempt(ctx) // on a new login
			}
			return err
		})
		if s != nil && (s.Welcomed() || err == nil) {
			moved := t.spec.Writes() && summary.BytesSent+summary.Files > 0
			lost.note(moved, summary.Files+summary.Skipped+summary.Differing, began, s.Silence())
			total, t.routes = t.join(total, summary), s.Routes()
		}
		if lost.since.IsZero() || lost.limit == 0 || ctx.Err() != nil || !isLoss(err) {
			return total, err
		}
		if err := lost.wait(ctx, job.AsError(err), t.emit); err != nil {
			return total, err
		}
		if len(t.routes) > 1 {
			t.routes = append(slices.Clone(t.routes[1:]), t.routes[0])
		}
		t.told.nextAttempt()
	}
}

// askPersistently is ask for a later phase of a job, which waits for a lost server. The request must be safe to repeat.
func (t *transfer) askPersistently(ctx context.Context, request func(*session.Session) error) error {
	defer t.options.shareLogin()()
	t.options.resuming = true
	_, err := t.persist(ctx, func(ctx context.Context) (Summary, *session.Session, error) {
		s, err := t.dial(ctx)
		if err != nil {
			return Summary{}, nil, err
		}
		return Summary{}, s, request(s)
	})
	return err
}

// retryLosses repeats a later step of a job, which makes its own connections, for as long as it loses its server.
func retryLosses(ctx context.Context, o Options, step func() error) error {
	o.resuming = true
	t := &transfer{options: &o, spec: &job.Spec{Mode: job.List}}
	_, err := t.persist(ctx, func(context.Context) (Summary, *session.Session, error) { return Summary{}, nil, step() })
	return err
}

// join accounts for a further attempt. One that changes nothing counts everything again.
func (t *transfer) join(earlier, next Summary) Summary {
	if t.spec.Writes() || next.Transport == "" {
		return add(earlier, next)
	}
	return next
}

// add joins the summary of a further attempt, which skips what earlier ones have copied, and meets their failures again.
func add(earlier, next Summary) Summary {
	if next.Transport == "" && earlier.Transport != "" { // it did not begin
		return earlier
	}
	next.Skipped = max(next.Skipped-earlier.Files, 0)
	next.Files += earlier.Files
	next.Deleted += earlier.Deleted
	next.Bytes += earlier.Bytes
	next.BytesSent += earlier.BytesSent
	for _, path := range earlier.Paths {
		if i := slices.IndexFunc(next.Paths, func(p PathShare) bool { return p.Name == path.Name && p.Transport == path.Transport }); i >= 0 {
			next.Paths[i].Bytes += path.Bytes
		} else {
			next.Paths = append(next.Paths, path)
		}
	}
	return next
}
