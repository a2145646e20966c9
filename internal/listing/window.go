package listing

import (
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/wire"
)

const (
	// NearWindow is the most that the entries which a job has in hand may cost on a short path, by wire.Cost. That is about 30,000 files.
	NearWindow = 12 << 20
	// MaxWindow is the same for any path.
	MaxWindow = 2 * NearWindow
	// listRate is the cost in a second that a window allows for. That is about 500,000 files, more than two ends compare.
	listRate = 200 << 20
	// grantsPerWindow is in how many steps the credit for a window is given back.
	grantsPerWindow = 32
)

// WindowFor returns the window that a path needs, since no more than one window is listed in a round trip.
func WindowFor(rtt time.Duration) int64 {
	return int64(min(max(rtt.Seconds()*listRate, NearWindow), MaxWindow))
}

// Window bounds the memory of the entries that the receiver has in hand. The sender
// lists only as far as its credit goes, and gets more as entries are retired.
type Window struct {
	size func() int64
	// Emptied is raised when no entry is in hand any more, and Due when the sender should be sent an acknowledgement.
	Emptied, Due async.Signal

	mu                      sync.Mutex
	listed, retired, credit int64
	// dueAt is how much must have been retired before the credit is worth a message of its own.
	dueAt    int64
	sawFinal bool
}

// NewWindow takes a function that returns how much the entries in hand may cost at present.
func NewWindow(size func() int64) *Window {
	return &Window{size: size, Emptied: async.NewSignal(), Due: async.NewSignal(), credit: wire.InitialListCredit}
}

// Charge holds the sender to its credit. The last part within the credit may overshoot
// it, and a further attempt at a file needs none.
func (w *Window) Charge(list *wire.List) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range list.Entries {
		w.listed += wire.Cost(&list.Entries[i].Entry)
	}
	pointless := len(list.Entries) == 0 && (!list.Final || w.sawFinal)
	if pointless || w.listed > w.credit+MaxWindow+wire.MaxFrame {
		return job.Violation("it listed beyond its credit")
	}
	w.sawFinal = w.sawFinal || list.Final
	return nil
}

// Retire frees the share of an entry that needs no more memory.
func (w *Window) Retire(cost int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retired += cost
	if w.retired == w.listed {
		w.Emptied.Raise()
	}
	if w.retired >= w.dueAt {
		w.Due.Raise()
	}
}

// InHand returns the cost of the entries that have been listed and not retired.
func (w *Window) InHand() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.listed - w.retired
}

// Grant returns the sender's credit, which never shrinks.
func (w *Window) Grant() int64 {
	size := w.size()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.credit = max(w.credit, w.retired+size)
	w.dueAt = w.retired + size/grantsPerWindow
	return w.credit
}
