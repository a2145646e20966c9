// Package slots lends pipeline slots to tests that need no running ring.
package slots

import (
	"testing"

	"haul/internal/lab/check"
	"haul/pipeline"
)

// Take returns a few slots, which are released when the test ends.
func Take(tb testing.TB, count int) (slots []*pipeline.Slot) {
	pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
	check.Must(tb, err)
	tb.Cleanup(func() { pool.Close() })
	ring, err := pool.NewRing(tb.Context(), pipeline.Marks{Low: 1, High: 2})
	check.Must(tb, err)
	tb.Cleanup(ring.Close)
	for range count {
		slot, err := ring.Take()
		check.Must(tb, err)
		tb.Cleanup(slot.Release)
		slots = append(slots, slot)
	}
	return slots
}
