package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"haul/internal/async"
	"haul/internal/job"
)

// choreKind is a kind of work on a job other than an attempt.
type choreKind int

const (
	renewing choreKind = iota
	releasing
	notifying
	// adopting makes this runner the one that releases and notifies.
	adopting
)

const (
	// maxChores is how many chores of each kind run at once. So a slow program does not delay the end of credentials.
	maxChores = 4
	// credentialTimeout limits a call of Renew or Release.
	credentialTimeout = 30 * time.Second
	// releaseFor is how long Release is tried after a job's end. Credentials that are not renewed expire by themselves.
	releaseFor = time.Hour
)

type chore struct {
	kind choreKind
	id   string
}

func (r *runner) startChores(ctx context.Context, isDead func(runner string) bool) {
	var busy [adopting + 1]int
	for c := range r.chores {
		busy[c.kind]++
	}
	start := func(c chore, work, after func()) {
		if r.chores[c] || busy[c.kind] >= maxChores || ctx.Err() != nil {
			return
		}
		r.chores[c] = true
		busy[c.kind]++
		r.spawn(work, func() {
			delete(r.chores, c)
			after()
		})
	}
	now, every := time.Now(), r.queue.settings.Load().RenewEvery
	for id, j := range r.jobs.entries {
		s := j.stored
		if j.mayRunOn(r.queue.Node()) && now.Sub(s.Enqueued) >= every && !now.Before(j.nextRenewal) {
			var pause time.Duration
			start(chore{renewing, id}, func() { pause = r.renew(ctx, s, every) }, func() { j.nextRenewal = time.Now().Add(pause) })
		}
		if s == nil || len(s.Endings) == 0 {
			continue
		}
		if s.Closer != r.name {
			if s.Closer == "" || isDead(s.Closer) {
				start(chore{adopting, id}, func() { r.adopt(ctx, s) }, func() {})
			}
			continue
		}
		if i := slices.IndexFunc(s.Endings, func(e ending) bool { return e.NeedsRelease }); i >= 0 && !now.Before(j.nextRelease) {
			var pause time.Duration
			start(chore{releasing, id}, func() { pause = r.release(ctx, s, s.Endings[i]) }, func() { j.nextRelease = time.Now().Add(pause) })
		}
		// Without a program, release saves a write by settling both.
		isDue := func(e ending) bool { return e.NeedsNotify && (!e.NeedsRelease || len(r.queue.notifyProgram(s)) > 0) }
		if i := slices.IndexFunc(s.Endings, isDue); i >= 0 {
			start(chore{notifying, id}, func() { r.notify(ctx, s, s.Endings[i]) }, func() {})
		}
	}
}

func (r *runner) adopt(ctx context.Context, seen *stored) {
	_, err := r.queue.update(seen.Record.ID, func(s *stored) error {
		if s.Closer != seen.Closer || len(s.Endings) == 0 {
			return errUnchanged
		}
		s.Closer = r.name
		return nil
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		r.problems.report(seen.Record.ID, err)
		_ = async.Sleep(ctx, troublePause)
	}
}

// callExecutor calls Renew or Release.
func (r *runner) callExecutor(ctx context.Context, method func(context.Context, Attempt) error, s *stored, record Record, secrets []byte) error {
	told, err := r.queue.describe(s, record, secrets)
	if err != nil && !errors.Is(err, job.ErrFailed) { // The secrets may be of use even if the task is damaged.
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()
	return method(ctx, told)
}

// renew returns the time until the next renewal.
func (r *runner) renew(ctx context.Context, s *stored, every time.Duration) time.Duration {
	err := r.callExecutor(ctx, r.executor.Renew, s, s.Record, s.Secrets)
	if err == nil {
		return every
	}
	detail := shorten("the job's credentials could not be renewed: " + err.Error())
	_, err = r.queue.update(s.Record.ID, func(s *stored) error {
		if ctx.Err() != nil || s.Record.State.HasEnded() || slices.ContainsFunc(s.Record.Events, func(e Event) bool { return e.Detail == detail }) {
			return errUnchanged
		}
		s.note(detail)
		return nil
	})
	r.problems.report(s.Record.ID, err)
	return min(every, maxPause)
}

// release returns the time until it may be called again for this job.
func (r *runner) release(ctx context.Context, s *stored, e ending) time.Duration {
	err := r.callExecutor(ctx, r.executor.Release, s, e.Record, e.Secrets)
	if age := time.Since(e.Record.Ended); err != nil && (age < releaseFor || ctx.Err() != nil) {
		return min(max(age/pauseShare, minPause), maxPause)
	}
	r.persist(ctx, s.Record.ID, func(s *stored) error {
		if err != nil {
			s.note("the job's credentials could not be ended, and are left to expire: " + err.Error())
		}
		s.settle(e.Number, func(e *ending) {
			e.Secrets, e.NeedsRelease = nil, false
			e.NeedsNotify = e.NeedsNotify && len(r.queue.notifyProgram(s)) > 0
		})
		return nil
	})
	return 0
}

// notify runs the program before it stores that it has, so a crash makes it run again.
func (r *runner) notify(ctx context.Context, s *stored, e ending) {
	var err error
	if program := r.queue.notifyProgram(s); len(program) > 0 {
		err = runNotify(ctx, program, r.queue.settings.Load().NotifyTimeout, e.Record)
	}
	if err != nil && ctx.Err() != nil {
		return
	}
	r.problems.report("notify", err)
	r.persist(ctx, s.Record.ID, func(s *stored) error {
		if err != nil {
			s.note(err.Error())
		}
		s.settle(e.Number, func(e *ending) { e.NeedsNotify = false })
		return nil
	})
}
