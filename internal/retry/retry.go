// Package retry has the pauses and the messages of all code that waits for a lost or busy server, or for a lock.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"

	"haul/internal/async"
	"haul/internal/job"
)

// Backoff spaces the attempts to reach a lost server. The first pause is at most 250 ms, and that bound doubles up to 8 s.
// Each pause is drawn from the upper half of its bound, so that clients which were cut off together do not return together.
// The zero value is ready. It is for one goroutine.
type Backoff struct {
	pauses *backoff.ExponentialBackOff
}

// Reset makes the next pause a first one. Call it when an attempt has made progress.
func (b *Backoff) Reset() { b.pauses = nil }

// Next returns the length of the next pause.
func (b *Backoff) Next() time.Duration {
	const firstBound, lastBound = 250 * time.Millisecond, 8 * time.Second
	if b.pauses == nil {
		// The upper half of a bound is three quarters of it, give or take a third.
		b.pauses = &backoff.ExponentialBackOff{
			InitialInterval: firstBound * 3 / 4, MaxInterval: lastBound * 3 / 4, RandomizationFactor: 1.0 / 3, Multiplier: 2,
		}
	}
	return b.pauses.NextBackOff()
}

// Wait makes the next pause, but for no longer than limit. If ctx ends sooner, it returns the context's cause.
func (b *Backoff) Wait(ctx context.Context, limit time.Duration) error {
	return sleep(ctx, min(b.Next(), limit))
}

// Contention spaces the attempts at a lock that others want too. Each pause is drawn from the whole of its bound,
// so that one contender soon goes well before the rest. The bound doubles from 10 ms to 1 s.
// The zero value is ready. It is for one goroutine.
type Contention struct {
	bound time.Duration
}

// Next returns the length of the next pause. Its bound is longer by twice the time that the last attempt took,
// or attempts on slow storage would keep overlapping.
func (c *Contention) Next(attempt time.Duration) time.Duration {
	const firstBound, lastBound = 10 * time.Millisecond, time.Second
	c.bound = min(max(2*c.bound, firstBound), lastBound)
	return rand.N(c.bound + 2*attempt)
}

// Pause waits for at least d and at most twice that, and adds no more than four seconds.
// The random part keeps apart those who began to wait together. If ctx ends sooner, it returns the context's cause.
func Pause(ctx context.Context, d time.Duration) error {
	const mostJitter = 4 * time.Second
	return sleep(ctx, d+rand.N(min(d, mostJitter)))
}

func sleep(ctx context.Context, d time.Duration) error {
	if err := async.Sleep(ctx, d); err != nil {
		return context.Cause(ctx)
	}
	return nil
}

// Reminder limits to one a minute the notices that a job is still waiting. The zero value is due. It has no lock.
type Reminder struct {
	last time.Time
}

// Remind calls notice with the text, unless it has done so within the last minute.
func (r *Reminder) Remind(notice func(string), text string) {
	if time.Since(r.last) > time.Minute {
		r.last = time.Now()
		notice(text)
	}
}

// Reconnecting is the notice that a job waits for a server which it has lost for this cause.
func Reconnecting(cause string, left time.Duration) string {
	return fmt.Sprintf("%s; waiting to reconnect, for up to %v", cause, left.Round(time.Second))
}

// GaveUp is the failure of a job whose server has not come back within limit, which may be zero.
func GaveUp(path, cause string, limit time.Duration) *job.Error {
	if limit > 0 {
		cause = fmt.Sprintf("%s, and %v of retrying did not help", cause, limit)
	}
	return &job.Error{Code: job.ErrConnection, Path: path, Cause: cause, Remedy: "run the same command again to carry on"}
}

// WhileBusy repeats a request for as long as the server turns it away with a time to come back, within limit.
func WhileBusy(ctx context.Context, limit time.Duration, notice func(string), request func() error) error {
	const leastPause = 250 * time.Millisecond
	var reminder Reminder
	deadline := time.Now().Add(limit)
	for {
		err := request()
		busy, _ := errors.AsType[*job.Error](err)
		left := time.Until(deadline)
		if busy == nil || busy.RetryAfter <= 0 || left <= 0 {
			return err
		}
		reminder.Remind(notice, fmt.Sprintf("%s; waiting, for up to %v", busy.Cause, left.Round(time.Second)))
		if err := Pause(ctx, min(max(busy.RetryAfter, leastPause), left)); err != nil {
			return err
		}
	}
}
