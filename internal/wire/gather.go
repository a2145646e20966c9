package wire

import (
	"context"
	"time"
)

const (
	// A message is small, so that an urgent one waits little behind it.
	maxGatheredCost = 256 << 10
	// gatherFor is how long a message waits for more values to fill it.
	gatherFor = 2 * time.Millisecond
)

// Gather waits for one value and appends those that follow at once, as many as
// suit one message. It reports whether the channel was closed.
func Gather[T any](ctx context.Context, from <-chan T, batch []T, cost func(T) int64) (_ []T, closed bool) {
	var linger <-chan time.Time
	for total := int64(0); len(batch) < MaxListEntries && total < maxGatheredCost; {
		var value T
		var ok bool
		select {
		case value, ok = <-from: // Most values are there already, and a select of one case is far cheaper.
		default:
			select {
			case value, ok = <-from:
			case <-linger:
				return batch, false
			case <-ctx.Done():
				return batch, false
			}
		}
		if !ok {
			return batch, true
		}
		batch, total = append(batch, value), total+cost(value)
		if linger == nil {
			linger = time.After(gatherFor)
		}
	}
	return batch, false
}
