package engine

import (
	"context"
	"sync/atomic"

	"haul/internal/job"
)

// minCloned is the least size at which a clone, which costs a change to both files' block maps, is cheaper than a copy.
const minCloned = 1 << 20

// Local joins a sender and a receiver that run in one process, so that the receiver can clone the source's files.
// The zero value is ready, and serves one job.
type Local struct {
	// offers is set before the sender lists anything.
	offers atomic.Pointer[offers]
}

// clone gives a file a Writer that has all its data, and reports whether it could.
// It takes the version that the sender has listed, as a copy would.
func (r *Receiving) clone(ctx context.Context, f *File) bool {
	if r.job.Local == nil || r.Cloner == nil || r.streams != nil || f.Entry.Size < minCloned || f.Entry.Growing {
		return false
	}
	offers := r.job.Local.offers.Load()
	offered := offers.find(f.ID)
	if offered == nil {
		return false
	}
	cloned := r.Cloner.Clone(ctx, &f.Entry, offers.source, offered.item)
	if cloned == nil {
		return false
	}
	f.setWriter(cloned)
	f.Pieced, f.arrived = true, f.Entry.Size
	r.Results.Count(f.expect(f.Entry.Size), 0)
	r.Results.Count(job.Progress{Bytes: f.arrived}, 0)
	return true
}
