package swap

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
)

// heldRoom is the storage.RoomHolder of a job. A set of which one file has failed will not be swapped. Its held
// files stay for the rerun, but on a full disk they are cut short by as much as other files need.
// The rerun then has no more to send than if those had failed instead.
type heldRoom struct {
	// ctx is the job's, since storage calls without one.
	ctx   context.Context
	env   *engine.Receiving
	roots *rootTable
	held  *heldFiles

	// failures has the files whose sets have yet to be marked as lost. These two need no lock.
	failures   spill.Queue
	anyFailure atomic.Bool

	// mu is the publisher's, and guards the rest.
	mu *sync.Mutex
	// closed is set before the last swap, which must not be disturbed.
	closed bool
	// scanned is the offset of the first held file that has not been looked at since a set was last lost.
	scanned int64
	// spare has the files that may be cut, from the offset nextSpare on. They have been reported as failed, and so
	// are never committed. The first has lost cut bytes already, and total is what all of them still take.
	spare      spill.Log
	nextSpare  int64
	cut, total int64
}

// noteFailure may be called by any goroutine.
func (h *heldRoom) noteFailure(path string) error {
	h.anyFailure.Store(true)
	return h.failures.Add(path)
}

// Offers is 0 for a file of a lost set, which would only take the place of another.
func (h *heldRoom) Offers(path string) int64 {
	if !h.anyFailure.Load() {
		return 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return 0
	}
	err := h.collect()
	lost, errLost := h.isInLostSet(path)
	if err := cmp.Or(err, errLost); err != nil {
		h.env.Session.End(err)
		return 0
	}
	if lost {
		return 0
	}
	return h.total
}

// rootsOf returns the roots that name a file, and the file itself if it is one.
func (h *heldRoom) rootsOf(path string) ([]*root, error) {
	roots, err := h.roots.naming(path)
	if r := h.roots.byPath[path]; r != nil && !r.done {
		roots = append(roots, r)
	}
	return roots, err
}

func (h *heldRoom) isInLostSet(path string) (bool, error) {
	roots, err := h.rootsOf(path)
	return slices.ContainsFunc(roots, func(r *root) bool { return r.lost }), err
}

// collect marks the sets that have lost a file, and makes their held files spare.
func (h *heldRoom) collect() error {
	err := h.failures.Drain(1, func(paths []string) error {
		roots, err := h.rootsOf(paths[0])
		for _, r := range where(roots, func(r *root) bool { return !r.lost }) {
			r.fail(cmp.Or(r.cause, fmt.Errorf("%s failed", job.Printable(paths[0]))))
			r.lost, r.final, h.scanned = true, true, 0
		}
		return err
	})
	if err != nil {
		return err
	}
	from := h.scanned
	h.scanned = h.held.log.End()
	return h.held.eachFrom(h.ctx, from, func(f heldFile) error {
		// A sparse file takes less room than its size says, and a link to an earlier copy takes none.
		if lost, err := h.isInLostSet(f.Path); !lost || !f.entry.HasData() || f.entry.Sparse || f.entry.SharesEarlier || err != nil {
			return err
		}
		return h.held.fail(h.ctx, f, h.addSpare)
	})
}

func (h *heldRoom) addSpare(ctx context.Context, f heldFile) {
	if _, err := h.spare.Append(f.marshal()); err != nil {
		h.held.keepForResume(ctx, f) // It only keeps its room.
		return
	}
	h.total += f.entry.Size
}

// GiveUp takes the room from the first spare files.
func (h *heldRoom) GiveUp(amount int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for amount > 0 && h.total > 0 && !h.closed {
		f, next, err := heldFileAt(&h.spare, h.nextSpare)
		if err != nil {
			h.env.Session.End(err)
			return
		}
		size := f.entry.Size - h.cut
		shortened := size > amount && h.env.Space.Shorten(h.ctx, f.Staged, size-amount) == nil
		if shortened {
			h.cut, h.total = h.cut+amount, h.total-amount
			return
		}
		h.env.Dest.Discard(h.ctx, f.Staged)
		h.nextSpare, h.cut, h.total = next, 0, h.total-size
		amount -= size
	}
}

// stop leaves the spare files for a rerun, and may be called again. It takes the lock even at the
// end of the job, since a write or a trial for room may outlast its file and still ask.
func (h *heldRoom) stop(ctx context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return
	}
	h.closed = true
	for h.nextSpare < h.spare.End() {
		f, next, err := heldFileAt(&h.spare, h.nextSpare)
		if err != nil {
			break // The next job finds what is missed here as a leftover.
		}
		h.held.keepForResume(ctx, f)
		h.nextSpare = next
	}
	h.spare.Close()
}
