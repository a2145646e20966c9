// Package async has the small tools with which goroutines share work and wake each other.
package async

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Each calls do for 0 to n-1, with at most so many calls at a time, and returns when all have.
func Each(n, workers int, do func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			do(i)
		}
	}
	var helpers sync.WaitGroup
	for range min(workers, n) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
}

// Sleep waits for a time, or returns the error of a context that ends sooner.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Signal wakes one goroutine. If that goroutine is not waiting, its next wait returns at once.
type Signal chan struct{}

// NewSignal returns a Signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Clear takes back a Raise that no Wait has seen.
func (s Signal) Clear() {
	select {
	case <-s:
	default:
	}
}

// Wait returns when the signal has been raised, or with the error of a context that ends sooner.
func (s Signal) Wait(ctx context.Context) error {
	select {
	case <-s:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
