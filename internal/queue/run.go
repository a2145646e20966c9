package queue

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"haul/internal/async"
)

const (
	// scanEvery is the time between two looks at the directory, through which other processes' changes arrive.
	scanEvery = 500 * time.Millisecond
	// idleScanEvery is that time while there is nothing to do.
	idleScanEvery = 2 * time.Second
	// restPerJob is the least time between two looks, for each active job. So a long and busy queue does not take a whole core.
	restPerJob = 20 * time.Microsecond
	// troublePause is the wait after the directory could not be read or written.
	troublePause = 2 * time.Second
	// repeatProblemAfter keeps a lasting problem from filling the log.
	repeatProblemAfter = time.Hour
)

// Run carries out jobs until ctx ends, and returns when its attempts have stopped. Those jobs are queued again.
// Trouble with the directory goes to Options.OnProblem, and Run tries again.
func (q *Queue) Run(ctx context.Context, e Executor) { q.run(ctx, e, false) }

// RunUntilIdle is like Run, but also returns when nothing is left that this host could do. See HasRunner.
func (q *Queue) RunUntilIdle(ctx context.Context, e Executor) { q.run(ctx, e, true) }

func (q *Queue) run(ctx context.Context, e Executor, untilIdle bool) {
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	sweeping, stopSweeping := context.WithCancel(ctx)
	defer stopSweeping()
	sweeper.Go(func() { q.keepSweeping(ctx, sweeping) })

	problems := &problemLog{queue: q, said: map[string]time.Time{}}
	jobs := &table{store: q.store, problems: problems}
	for ctx.Err() == nil {
		if !untilIdle && !q.awaitWork(ctx, jobs) {
			return
		}
		err := q.runUnderLease(ctx, e, jobs)
		// The lease is gone before this last look. So a submitter either finds no runner, or its job is seen here.
		if err == nil && untilIdle && jobs.refresh() == nil && !jobs.hasWorkFor(q.Node()) {
			return
		}
		if err != nil && ctx.Err() == nil {
			problems.report("lease", err)
			_ = async.Sleep(ctx, troublePause)
		}
	}
}

// awaitWork returns true once this host has something to do, and false if ctx ends first.
// It holds no lease, so a server without jobs writes nothing to its state directory.
func (q *Queue) awaitWork(ctx context.Context, jobs *table) bool {
	for ctx.Err() == nil {
		err := jobs.refresh()
		jobs.problems.report("scan", err)
		if err == nil && jobs.hasWorkFor(q.Node()) {
			return true
		}
		select {
		case <-ctx.Done():
		case <-q.wake:
		case <-time.After(idleScanEvery):
		}
	}
	return false
}

// runUnderLease returns nil if it has run out of work.
func (q *Queue) runUnderLease(ctx context.Context, e Executor, jobs *table) error {
	l, err := q.takeLease()
	if err != nil {
		return fmt.Errorf("cannot run jobs: %w", err)
	}
	defer l.release()
	ctx, stop := context.WithCancelCause(ctx)

	// The lease is renewed until the last attempt has stopped, however long that takes.
	var keeper sync.WaitGroup
	defer keeper.Wait()
	keeping, stopKeeping := context.WithCancel(context.WithoutCancel(ctx))
	defer stopKeeping()
	keeper.Go(func() { l.keep(keeping, func() { stop(errLeaseLost) }) })

	r := &runner{
		queue: q, executor: e, name: l.runner, jobs: jobs, problems: jobs.problems, leases: q.newLeaseWatch(),
		attempts: map[string]*attempt{}, lastTurn: map[string]int64{}, chores: map[chore]bool{}, done: async.NewQueue[func()](),
	}
	defer r.workers.Wait()
	defer stop(nil)
	return r.loop(ctx)
}

// runner schedules jobs under one lease. Its maps belong to the goroutine of loop.
type runner struct {
	queue    *Queue
	executor Executor
	// name is that of the lease.
	name     string
	jobs     *table
	problems *problemLog
	leases   *leaseWatch

	// attempts are those under way, by the job's id.
	attempts map[string]*attempt
	// lastTurn has the value of turns at which each user's last attempt began.
	lastTurn map[string]int64
	turns    int64
	// chores are those under way.
	chores map[chore]bool

	workers sync.WaitGroup
	// done has what the loop is to do for each worker that has returned.
	done *async.Queue[func()]
}

func (r *runner) loop(ctx context.Context) error {
	ticker := time.NewTicker(scanEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		for _, after := range r.done.Take(math.MaxInt) {
			after()
		}
		err := r.pass(ctx)
		r.problems.report("scan", err)
		if err == nil && len(r.attempts)+len(r.chores) == 0 && !r.jobs.hasWorkFor(r.queue.Node()) {
			return nil
		}
		_ = async.Sleep(ctx, time.Duration(len(r.jobs.entries))*restPerJob)
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-r.queue.wake:
		case <-r.done.Ready:
		}
	}
	return context.Cause(ctx)
}

// spawn runs work in a goroutine, and then has the loop call after.
func (r *runner) spawn(work, after func()) {
	r.workers.Go(func() {
		work()
		r.done.Add(after)
	})
}

func (r *runner) pass(ctx context.Context) error {
	if err := r.jobs.refresh(); err != nil {
		return err
	}
	living, err := r.leases.living()
	if err != nil {
		return err
	}
	isDead := func(runner string) bool { return runner != r.name && !living[runner] && r.leases.isDead(runner) }
	for id, j := range r.jobs.entries {
		a := r.attempts[id]
		switch {
		case j.stored == nil || j.Holder == "":
		case a != nil && j.Holder == r.name:
			if j.IsCancelling {
				a.stop(errCancelled)
			}
		// This runner holds a job without an attempt if storing its start has failed halfway.
		case a == nil && j.Holder == r.name, isDead(j.Holder):
			_, err := r.queue.takeFrom(id, j.Holder)
			r.problems.report(id, err)
		}
	}
	r.startAttempts(ctx)
	r.startChores(ctx, isDead)
	return nil
}

// problemLog passes problems on, but only one an hour for each subject. It is safe for concurrent use.
type problemLog struct {
	queue *Queue
	mu    sync.Mutex
	said  map[string]time.Time
}

func (l *problemLog) report(subject string, err error) {
	if err == nil || errors.Is(err, errUnchanged) || errors.Is(err, errNoJob) {
		return
	}
	l.mu.Lock()
	for subject, at := range l.said {
		if time.Since(at) > repeatProblemAfter {
			delete(l.said, subject)
		}
	}
	_, isRepeat := l.said[subject]
	if !isRepeat {
		l.said[subject] = time.Now()
	}
	l.mu.Unlock()
	if !isRepeat {
		l.queue.problem(err)
	}
}
