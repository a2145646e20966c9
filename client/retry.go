package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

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
	if !t.spec.Writes() {
		return 0 // its events would all come twice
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

// persist runs the job again each time that its connection is lost, as a user
// would. What is finished is skipped, and what is staged is resumed.
func (t *transfer) persist(ctx context.Context, attempt func(context.Context) (Summary, *session.Session, error)) (total Summary, err error) {
	var lost, told time.Time
	if t.options.resuming {
		lost = time.Now()
	}
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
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
			total, t.routes = add(total, summary), s.Routes()
			// A server that only ever accepts the login does not keep the job alive.
			if lost.IsZero() || summary.BytesSent+summary.Files > 0 {
				lost, told, pause = time.Now().Add(-s.Silence()), time.Time{}, firstPause
			} else if busy := time.Since(began) - s.Silence() - fruitless; busy > 0 {
				lost, told, pause = lost.Add(busy), time.Time{}, firstPause
			}
		}
		failure, _ := errors.AsType[*Error](err)
		if lost.IsZero() || t.retryFor() == 0 || ctx.Err() != nil || failure == nil || failure.Code != ErrConnection || failure.Lasting {
			return total, err
		}
		left := time.Until(lost.Add(t.retryFor()))
		if left <= 0 {
			return total, &Error{Code: ErrConnection, Path: failure.Path, Cause: fmt.Sprintf("%s, and %v of retrying did not help", failure.Cause, t.retryFor()),
				Remedy: "run the same command again to carry on"}
		}
		if len(t.routes) > 1 {
			t.routes = append(slices.Clone(t.routes[1:]), t.routes[0])
		}
		select {
		case <-ctx.Done():
			return total, context.Cause(ctx)
		case <-time.After(min(pause/2+rand.N(pause/2), left)):
		}
		if time.Since(told) > remindEvery { // after the pause, since a user's interrupt may end ssh before it ends ctx
			told = time.Now()
			t.emit(Event{Type: Notice, Detail: fmt.Sprintf("%s; waiting to reconnect, for up to %v", failure.Cause, left.Round(time.Second))})
		}
	}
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
