package jobs

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/record"
	"haul/internal/retry"
	"haul/internal/run"
)

// wakeEvery is how often a wait makes sure that this host's jobs still have their process.
const wakeEvery = 2 * time.Second

// Wait calls each with a job's record, and again whenever that has changed, and returns the last once the job has ended.
// Its error is about the wait alone. If it loses the server, it tries to reconnect for retryFor, which is as in run.Job.
// It then fetches the failed list and the manifest that were asked for on this host.
func (c *Client) Wait(ctx context.Context, idOrName string, retryFor time.Duration, each func(Job)) (last Job, err error) {
	c.wakeOrTell(ctx)
	p, id, err := c.find(ctx, idOrName)
	if err != nil {
		return last, err
	}
	if p.service != nil && c.host != nil {
		defer c.keepAwake(ctx)()
	}
	limit := max(cmp.Or(retryFor, run.DefaultRetryFor), 0)
	var backoff retry.Backoff
	var reminder retry.Reminder
	for heard := time.Now(); ; {
		answered := false
		err := c.use(ctx, p, func(s queue.Service) error {
			err := s.Follow(ctx, id, func(r queue.Record) error {
				last, id, answered = Job{r, p.at}, r.ID, true
				each(last)
				return nil
			})
			if err == nil && !last.State.HasEnded() {
				return job.Violation("it stopped reporting on a job that has not ended")
			}
			return cmp.Or(err, fetchWanted(ctx, s, p.receipt, last.Record))
		})
		// The operator's connection cannot be made again from here.
		if !run.IsConnectionLoss(err) || p.service != nil || ctx.Err() != nil {
			return last, err
		}
		if answered {
			heard, backoff, reminder = time.Now(), retry.Backoff{}, retry.Reminder{}
		}
		failure, left := job.AsError(err), limit-time.Since(heard)
		if left <= 0 {
			gaveUp := retry.GaveUp(failure.Path, failure.Cause, limit)
			gaveUp.Remedy = "the job itself is kept there, so wait for it again later"
			return last, gaveUp
		}
		reminder.Remind(c.notice, retry.Reconnecting(failure.Path+": "+failure.Cause, left))
		if err := backoff.Wait(ctx, left); err != nil {
			return last, err
		}
	}
}

// keepAwake starts the background process again if it dies, until stop is called.
func (c *Client) keepAwake(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() {
		for async.Sleep(ctx, wakeEvery) == nil {
			_ = c.wake(ctx) // The wait began with a notice of any failure that lasts.
		}
	})
	return func() {
		cancel()
		keeper.Wait()
	}
}

// fetchWanted saves the files that a receipt, which may be nil, asks for of a job that has ended.
func fetchWanted(ctx context.Context, s queue.Service, wanted *receipt, r queue.Record) error {
	if wanted == nil || !r.State.HasEnded() {
		return nil
	}
	for file, name := range map[queue.File]string{queue.FailedFile: wanted.FailedList, queue.ManifestFile: wanted.Manifest} {
		if name == "" {
			continue
		}
		err := record.Write(name, func(w io.Writer) error { return fetch(ctx, s, r, file, w) })
		if err != nil && (!isNotFound(err) || r.State == queue.Succeeded) {
			return err
		}
	}
	return nil
}

// Outcome returns the error that a job which has ended would have given in the foreground, or nil.
func (j Job) Outcome() error {
	if j.State == queue.Succeeded {
		return nil
	}
	failure := *cmp.Or(j.Error, &job.Error{Code: job.ErrFailed, Cause: "the job has ended as " + string(j.State)})
	if j.State == queue.Partial {
		failure.Remedy = "see to the causes, and retry the job"
	}
	return &failure
}
