package pipeline

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"haul/internal/async"
)

// runWorkers runs work in so many goroutines, and returns the first error once all have ended.
// It calls fail with each error at once, since the other goroutines may be waiting for long.
func runWorkers(count int, fail func(error), work func() error) error {
	var group errgroup.Group
	for range count {
		group.Go(func() error {
			err := work()
			if err != nil {
				fail(err)
			}
			return err
		})
	}
	return group.Wait()
}

// Gauge counts the goroutines that are waiting for one thing, such as storage.
// Together with a ring's Level, it tells what limits a transfer. The zero value is ready.
type Gauge struct{ count atomic.Int32 }

// Begin counts the caller until it calls End.
func (g *Gauge) Begin() { g.count.Add(1) }

// End undoes one Begin.
func (g *Gauge) End() { g.count.Add(-1) }

// Any reports whether a goroutine is counted.
func (g *Gauge) Any() bool { return g.count.Load() > 0 }

// Tasks queues the work on storage that moves no blocks, such as hashing. Its user must limit how much there can be.
type Tasks struct {
	queue *async.Queue[func(context.Context) error]
	busy  *Gauge
}

// NewTasks takes the gauge that is to count the tasks which are running.
func NewTasks(busy *Gauge) Tasks { return Tasks{async.NewQueue[func(context.Context) error](), busy} }

// Add queues a task, and does not block.
func (t Tasks) Add(task func(context.Context) error) { t.queue.Add(task) }

// Run is one worker. It runs the oldest task, over and over, until one fails or ctx ends.
func (t Tasks) Run(ctx context.Context) error {
	return t.queue.ServeEach(ctx, func(task func(context.Context) error) error {
		t.busy.Begin()
		defer t.busy.End()
		return task(ctx)
	})
}
