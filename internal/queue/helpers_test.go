package queue

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"haul/internal/job"
)

// executor is an Executor made of functions. One that is nil succeeds.
type executor struct {
	run            func(context.Context, Attempt) Outcome
	renew, release func(Attempt) error
}

func (e executor) Run(ctx context.Context, a Attempt) Outcome {
	if e.run == nil {
		return Outcome{}
	}
	return e.run(ctx, a)
}

func (e executor) Renew(_ context.Context, a Attempt) error {
	if e.renew == nil {
		return nil
	}
	return e.renew(a)
}

func (e executor) Release(_ context.Context, a Attempt) error {
	if e.release == nil {
		return nil
	}
	return e.release(a)
}

var errLinkDown = &job.Error{Code: job.ErrConnection, Cause: "no route"}

func runUntilStopped(ctx context.Context, _ Attempt) Outcome {
	<-ctx.Done()
	return Outcome{Err: ctx.Err()}
}

func reportBytes(a Attempt, n int64) {
	a.Report(job.Event{Type: job.Progressed, Progress: &job.Progress{Bytes: n, BytesTotal: 1e6}, Summary: &job.Summary{BytesSent: n, LimitedBy: job.LimitNetwork}})
}

// fastDir returns a directory in memory where there is one, since flushes would take most of the tests' time.
func fastDir(tb testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "haul-queue-")
	if err != nil {
		return tb.TempDir()
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// open fails the test at any problem, unless o has its own OnProblem.
func open(tb testing.TB, dir string, o Options) *Queue {
	tb.Helper()
	if o.OnProblem == nil {
		o.OnProblem = func(err error) { tb.Errorf("problem: %v", err) }
	}
	q, err := Open(dir, o)
	check(tb, err)
	return q
}

// start runs a queue until stop is called, or the test ends.
func start(t *testing.T, q *Queue, e Executor) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { q.Run(ctx, e) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func submit(tb testing.TB, v Service, s Submission) string {
	tb.Helper()
	time.Sleep(time.Nanosecond) // In a synctest bubble, this gives the jobs an order.
	s.ID = NewID()
	_, isNew, err := v.Submit(tb.Context(), s)
	if err != nil || !isNew {
		tb.Fatalf("submitting: new %v, %v", isNew, err)
	}
	return s.ID
}

func wantState(t *testing.T, q *Queue, id string, want State) Record {
	t.Helper()
	r, err := q.Operator().Show(t.Context(), id)
	check(t, err)
	if r.State != want {
		t.Fatalf("the job is %s, want %s: %+v", r.State, want, r)
	}
	return r
}

func list(tb testing.TB, v Service) (records []Record) {
	tb.Helper()
	check(tb, v.List(tb.Context(), func(r Record) error {
		records = append(records, r)
		return nil
	}))
	return records
}

// pass lets time go by in a synctest bubble, and ends between two of the queue's ticks.
func pass(d time.Duration) { time.Sleep(d + time.Millisecond) }

// journal collects values from several goroutines.
type journal[T any] struct {
	mu     sync.Mutex
	values []T
}

func (j *journal[T]) add(value T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.values = append(j.values, value)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.values
}
