package pipeline

import (
	"context"
	"sync/atomic"
	"time"
)

// Writer stores the blocks of a batch, and must not keep their slots. Only one worker calls it.
type Writer func([]*Slot) error

// WriteStage is the last stage. It empties a ring into storage.
type WriteStage struct {
	Ring *Ring
	// Request is the most bytes in a batch, as the ring's Gatherer was told.
	Request int
	// Throttle slows the workers down. The ring then fills, which holds the sender back.
	Throttle Throttle
	// Fail is called with a worker's error as soon as that worker ends. It should make the others end too.
	Fail func(error)
	// Busy counts the workers that are storing a block.
	Busy Gauge

	// lastProgress is when a worker last began or finished a block, counted from processStart.
	lastProgress atomic.Int64
}

// processStart lets a time be kept in an integer and still follow the monotonic clock.
var processStart = time.Now()

// Run starts so many workers, each with a Writer of its own. It returns their first error once all have
// ended. That is nil if the ring's input has ended, and all that was queued has been stored.
func (w *WriteStage) Run(ctx context.Context, workers int, newWriter func() Writer) error {
	budget := newBatchBudget(w.Request)
	return runWorkers(workers, w.Fail, func() error { return w.work(ctx, budget, newWriter()) })
}

func (w *WriteStage) work(ctx context.Context, budget batchBudget, write Writer) (err error) {
	var batch []*Slot
	for err == nil {
		budget.reserve()
		batch, err = w.Ring.nextBatch(batch[:0])
		kept := budget.keep(len(batch))
		if err != nil {
			return unlessEOF(err)
		}
		err = w.store(ctx, write, batch)
		releaseAll(batch)
		budget.release(kept)
	}
	return err
}

func (w *WriteStage) store(ctx context.Context, write Writer, batch []*Slot) error {
	for _, slot := range batch {
		if err := w.Throttle.Wait(ctx, slot.Len); err != nil {
			return err
		}
	}
	w.noteProgress()
	defer w.noteProgress()
	w.Busy.Begin()
	defer w.Busy.End()
	return write(batch)
}

func (w *WriteStage) noteProgress() { w.lastProgress.Store(int64(time.Since(processStart))) }

// IsStuck reports whether writes are under way, and none has begun or finished for a second.
func (w *WriteStage) IsStuck() bool {
	return w.Busy.Any() && time.Since(processStart)-time.Duration(w.lastProgress.Load()) > time.Second
}
