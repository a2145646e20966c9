package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// whileBusy repeats a request for as long as the server turns it away with a time to come back, within RetryFor.
func (t *transfer) whileBusy(ctx context.Context, request func() error) error {
	var told time.Time
	for deadline := time.Now().Add(t.options.retryFor()); ; {
		err := request()
		busy, _ := errors.AsType[*Error](err)
		left := time.Until(deadline)
		if busy == nil || busy.RetryAfter <= 0 || left <= 0 {
			return err
		}
		if time.Since(told) > remindEvery {
			told = time.Now()
			t.emit(Event{Type: Notice, Detail: fmt.Sprintf("%s; waiting, for up to %v", busy.Cause, left.Round(time.Second))})
		}
		pause := min(max(busy.RetryAfter, firstPause), left)
		select { // at random, so that those who were turned away together do not return together
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause + rand.N(pause)):
		}
	}
}
