package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"haul/internal/async"
	"haul/internal/job"
)

const (
	// publishEvery is the time between two writes of an attempt's progress.
	publishEvery = 500 * time.Millisecond
	// idlePublishEvery takes its place while nothing but the time changes, as in a watch that has nothing to copy.
	idlePublishEvery = 10 * time.Second
)

// These are the reasons for which the queue stops one attempt.
var (
	errCancelled = errors.New("the job was cancelled")
	errYielded   = errors.New("another job needs the slot")
	errOverdue   = errors.New("the job's deadline has passed")
)

// attempt is one run of a job, from storing its start to storing its outcome.
type attempt struct {
	runner   *runner
	id, user string
	stop     context.CancelCauseFunc
	// tracker is nil until the start is stored.
	tracker atomic.Pointer[tracker]
}

func (r *runner) startAttempt(ctx context.Context, j *entry) {
	attemptCtx, stop := context.WithCancelCause(ctx)
	a := &attempt{runner: r, id: j.Record.ID, user: j.Record.User, stop: stop}
	r.attempts[a.id] = a
	attempts := j.Record.Attempts
	r.spawn(func() {
		defer stop(nil)
		s, err := r.queue.update(a.id, func(s *stored) error {
			if s.Holder != "" || s.Record.State.HasEnded() || s.Record.Attempts != attempts || ctx.Err() != nil {
				return errUnchanged
			}
			s.start(r.name, r.queue.Node())
			return nil
		})
		if err == nil {
			a.run(ctx, attemptCtx, s)
		} else if !errors.Is(err, errUnchanged) {
			r.problems.report(a.id, err)
			_ = async.Sleep(ctx, troublePause)
		}
	}, func() { delete(r.attempts, a.id) })
}

func (a *attempt) canYield() bool {
	t := a.tracker.Load()
	return t != nil && t.canYield()
}

// run carries the attempt out under ctx. It tries to store the outcome for as long as runnerCtx lasts.
func (a *attempt) run(runnerCtx, ctx context.Context, s *stored) {
	t := newTracker(s)
	a.tracker.Store(t)
	outcomes := make(chan Outcome, 1)
	go func() { outcomes <- a.execute(ctx, s, t) }()
	outcome := a.watch(t, outcomes)

	isInterrupted := false
	switch cause := context.Cause(ctx); {
	case cause == nil || outcome.Err == nil:
	case errors.Is(cause, errYielded) || errors.Is(cause, errOverdue):
		outcome.WaitFor = cmp.Or(outcome.WaitFor, t.waiting(), itsTurn)
	default:
		isInterrupted = true
	}
	live := t.snapshot()
	a.runner.persist(runnerCtx, a.id, a.ifHeld(func(s *stored) {
		s.finish(live, outcome, isInterrupted)
		if len(s.Endings) > 0 {
			s.Closer = cmp.Or(s.Closer, a.runner.name)
		}
	}))
}

// ifHeld returns a change that is made only if the job has not been taken from this runner.
func (a *attempt) ifHeld(change func(*stored)) func(*stored) error {
	return func(s *stored) error {
		if s.Holder != a.runner.name {
			return errUnchanged
		}
		change(s)
		return nil
	}
}

func (a *attempt) execute(ctx context.Context, s *stored, t *tracker) Outcome {
	told, err := a.runner.queue.describe(s, s.Record, s.Secrets)
	if errors.Is(err, job.ErrFailed) {
		return Outcome{Summary: s.Record.Summary, Err: err}
	}
	if err != nil {
		return Outcome{Summary: s.Record.Summary, Err: err, WaitFor: "the directory for jobs to be readable: " + err.Error()}
	}
	told.Report, told.Wait, told.SetIdle = t.report, t.setWaiting, t.setIdle
	return a.runner.executor.Run(ctx, told)
}

// watch publishes the attempt's state and enforces its deadline, until the outcome arrives.
func (a *attempt) watch(t *tracker, outcomes <-chan Outcome) Outcome {
	q := a.runner.queue
	ticker := time.NewTicker(publishEvery)
	defer ticker.Stop()
	var storedWait string
	var published liveState
	var publishedAt time.Time
	for {
		select {
		case outcome := <-outcomes:
			return outcome
		case <-ticker.C:
		}
		if t.isOverdue() {
			a.stop(errOverdue)
		}
		if live := t.snapshot(); live.hasNewsSince(published) || time.Since(publishedAt) >= idlePublishEvery {
			a.runner.problems.report(a.id, q.store.writeLive(a.id, live))
			published, publishedAt = live, time.Now()
		}
		if what := t.waiting(); what != storedWait {
			_, err := q.update(a.id, a.ifHeld(func(s *stored) { s.setWaiting(what) }))
			a.runner.problems.report(a.id, err)
			if err == nil {
				storedWait = what
			}
		}
	}
}

// persist stores a change that must not be lost to a full disk. It tries at least once, and then until ctx ends.
func (r *runner) persist(ctx context.Context, id string, change func(*stored) error) {
	for {
		_, err := r.queue.update(id, change)
		r.problems.report(id, err)
		_, isDamaged := errors.AsType[*unreadableError](err)
		if err == nil || isDamaged || errors.Is(err, errUnchanged) || errors.Is(err, errNoJob) || async.Sleep(ctx, troublePause) != nil {
			return
		}
	}
}

// describe returns what an Executor is told of a job, with functions that do nothing.
// The error is job.ErrFailed if the job's task or list is damaged.
func (q *Queue) describe(s *stored, r Record, secrets []byte) (Attempt, error) {
	path := func(f File) string { return q.store.path(jobsDir, r.ID, string(f)) }
	task, err := os.ReadFile(path(TaskFile))
	isWhole := err == nil && xxh3.Hash(task) == s.TaskSum
	if isWhole && s.ListSize > 0 {
		var list os.FileInfo
		list, err = os.Stat(path(ListFile))
		isWhole = err == nil && list.Size() == s.ListSize
	}
	if !isWhole && (err == nil || isGone(err)) {
		err = &job.Error{Code: job.ErrFailed, Cause: fmt.Sprintf("the stored task of job %s is damaged", r.ID), Remedy: "submit the job again under another name"}
	}
	return Attempt{
		Record: r, Task: task, Secrets: secrets, Path: path, OnlyFailed: s.OnlyFailed,
		Report: func(job.Event) {}, Wait: func(string) {}, SetIdle: func(bool) {},
	}, err
}
