package engine

import (
	"sync"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/wire"
)

// listWindow bounds the memory of the entries that the receiver has in hand. The sender
// lists only as far as its credit goes, and gets more as entries are retired.
type listWindow struct {
	// size returns how much the entries in hand may cost, by wire.Cost.
	size func() int64
	// emptied wakes the planner, and creditDue the acknowledger.
	emptied, creditDue async.Signal

	mu                      sync.Mutex
	listed, retired, credit int64
	sawFinal                bool
}

// charge holds the sender to its credit. The last part within the credit may overshoot
// it, and a further attempt at a file needs none.
func (w *listWindow) charge(list *wire.List) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range list.Entries {
		w.listed += wire.Cost(&list.Entries[i].Entry)
	}
	pointless := len(list.Entries) == 0 && (!list.Final || w.sawFinal)
	if pointless || w.listed > w.credit+maxListWindow+wire.MaxFrame {
		return job.Violation("it listed beyond its credit")
	}
	w.sawFinal = w.sawFinal || list.Final
	return nil
}

// retire frees the share of an entry that needs no more memory.
func (w *listWindow) retire(cost int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retired += cost
	if w.retired == w.listed {
		w.emptied.Raise()
	}
	w.creditDue.Raise()
}

// inHand returns the cost of the entries that have been listed and not retired.
func (w *listWindow) inHand() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.listed - w.retired
}

// grant returns the sender's credit, which never shrinks.
func (w *listWindow) grant() int64 {
	size := w.size()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.credit = max(w.credit, w.retired+size)
	return w.credit
}
