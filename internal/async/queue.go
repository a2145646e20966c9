package async

import (
	"context"
	"slices"
	"sync"
)

// Queue passes items between goroutines, and never blocks a producer. Its user must limit how many there can be.
type Queue[T any] struct {
	// Ready is raised while the queue holds items.
	Ready Signal

	mu    sync.Mutex
	items []T
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] { return &Queue[T]{Ready: NewSignal()} }

// Add puts an item at the end of the queue.
func (q *Queue[T]) Add(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	q.Ready.Raise()
}

// Take removes up to limit items, oldest first. It does not wait for any.
func (q *Queue[T]) Take(limit int) []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(limit, len(q.items))
	taken := slices.Clone(q.items[:n])
	clear(q.items[:n])
	q.items = q.items[n:]
	if len(q.items) > 0 {
		q.Ready.Raise()
	}
	return taken
}

// Serve hands batches of up to limit items to handle, until ctx ends or handle fails.
// Any number of goroutines may serve one queue.
func (q *Queue[T]) Serve(ctx context.Context, limit int, handle func([]T) error) error {
	for ctx.Err() == nil {
		var err error
		if batch := q.Take(limit); len(batch) > 0 {
			err = handle(batch)
		} else {
			err = q.Ready.Wait(ctx)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// ServeEach is Serve for one item at a time.
func (q *Queue[T]) ServeEach(ctx context.Context, handle func(T) error) error {
	return q.Serve(ctx, 1, func(batch []T) error { return handle(batch[0]) })
}
