package pipeline

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// maxBatchSlots bounds what the workers of one stage hold together, to 96 MiB.
const maxBatchSlots = 384

// BatchSlots returns the most slots that so many workers hold, if each makes requests of up to so many bytes.
func BatchSlots(workers, request int) int { return min(workers*slotsFor(request), maxBatchSlots) }

func slotsFor(request int) int { return min(max(request/Payload, 1), maxBatchSlots) }

// batchBudget keeps a stage within maxBatchSlots. Where requests are very large, fewer workers
// make one at a time, and each still gets a whole one. All workers stay at work on small files.
type batchBudget struct {
	slots *semaphore.Weighted
	// whole is the number of slots in a whole request.
	whole int
}

func newBatchBudget(request int) batchBudget {
	return batchBudget{semaphore.NewWeighted(maxBatchSlots), slotsFor(request)}
}

// reserve waits until a whole request fits. It needs no context, since the other workers give their slots back when the ring stops.
func (b batchBudget) reserve() { _ = b.slots.Acquire(context.Background(), int64(b.whole)) }

// keep gives back what a batch of so many slots does not need of its reservation. The caller must release the rest, which it returns.
func (b batchBudget) keep(slots int) (kept int) {
	kept = min(slots, b.whole)
	b.release(b.whole - kept)
	return kept
}

func (b batchBudget) release(slots int) {
	if slots > 0 {
		b.slots.Release(int64(slots))
	}
}
