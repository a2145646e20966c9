package async

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestEachCallsEveryIndexOnceWithinItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls [10]atomic.Int32
		var begun atomic.Int32
		proceed := make(chan struct{})
		go Each(len(calls), 3, func(i int) {
			begun.Add(1)
			<-proceed
			calls[i].Add(1)
		})
		synctest.Wait()
		if begun.Load() != 3 {
			t.Errorf("%d calls run at once", begun.Load())
		}
		close(proceed)
		synctest.Wait()
		for i := range calls {
			if calls[i].Load() != 1 {
				t.Errorf("%d calls have had the index %d", calls[i].Load(), i)
			}
		}
	})
}

// A Signal wakes only one goroutine, so each one that takes an item must wake the next.
func TestNoItemWaitsWhileAGoroutineIsIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		q := NewQueue[int]()
		var sum atomic.Int64
		for range 8 {
			go func() {
				err := q.ServeEach(ctx, func(item int) error {
					sum.Add(int64(item))
					<-ctx.Done()
					return nil
				})
				if !errors.Is(err, context.Canceled) {
					t.Errorf("serving has ended with %v", err)
				}
			}()
		}
		synctest.Wait()
		q.items = []int{1, 2, 4, 8, 16}
		q.Add(32)
		synctest.Wait()
		if sum.Load() != 63 {
			t.Errorf("the items that have been taken add up to %d", sum.Load())
		}
	})
}
