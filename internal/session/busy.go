package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"haul/internal/job"
)

// WhileBusy repeats a request for as long as the server turns it away with a time to come back, within limit.
func WhileBusy(ctx context.Context, limit time.Duration, notice func(string), request func() error) error {
	const leastPause, mostJitter, remindEvery = 250 * time.Millisecond, 4 * time.Second, time.Minute
	var told time.Time
	for deadline := time.Now().Add(limit); ; {
		err := request()
		busy, _ := errors.AsType[*job.Error](err)
		left := time.Until(deadline)
		if busy == nil || busy.RetryAfter <= 0 || left <= 0 {
			return err
		}
		if time.Since(told) > remindEvery {
			told = time.Now()
			notice(fmt.Sprintf("%s; waiting, for up to %v", busy.Cause, left.Round(time.Second)))
		}
		pause := min(max(busy.RetryAfter, leastPause), left)
		select { // at random, so that those who were turned away together do not return together
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause + rand.N(min(pause, mostJitter))):
		}
	}
}
