package pipeline

import (
	"sync/atomic"

	"golang.org/x/sync/errgroup"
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
