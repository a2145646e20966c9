package engine

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"haul/internal/job"
	"haul/internal/store"
)

const (
	// maxNamedMisfits is how many of the entries that do not fit are named. The rest are only counted.
	maxNamedMisfits = 100
	// fullFor is how long no file must have arrived before the others are tried ahead of being sent.
	fullFor = 200 * time.Millisecond
	// reliefPoll is how often a write that has no room looks whether old versions have gone.
	reliefPoll = 2 * time.Millisecond
)

// roomStorage is a destination that shares out its last space. The methods are those of store.Dest.
type roomStorage interface {
	WhenFull(awaitRelief func() bool)
	CheckRoom(*job.Entry) error
}

// shortage is a job's account of the files that do not fit. It is safe for concurrent use.
type shortage struct {
	misfits atomic.Int64
	// lastFit is when a file with data was last complete, since the first misfit, in Unix nanoseconds.
	lastFit atomic.Int64
	// replacing counts the new versions that have gone to the publisher, and replaced those that it has dealt with.
	replacing, replaced atomic.Int64
}

func (s *shortage) isShort() bool { return s.misfits.Load() > 0 }

// noteSealed takes a file that goes to the publisher.
func (s *shortage) noteSealed(f *inFile) {
	if f.replaces {
		s.replacing.Add(1)
	}
	if s.isShort() && hasData(&f.entry) {
		s.lastFit.Store(time.Now().UnixNano())
	}
}

func countReplacing(batch []*inFile) (n int64) {
	for _, f := range batch {
		if f.replaces {
			n++
		}
	}
	return n
}

// isFull reports whether so much has failed, and so little fitted of late, that sending more is likely to be in vain.
func (s *shortage) isFull() bool {
	return s.misfits.Load() >= maxNamedMisfits && time.Since(time.Unix(0, s.lastFit.Load())) > fullFor
}

// detail counts a failure for lack of room, and words any. It returns nothing for one that is not to be named.
func (s *shortage) detail(err error) string {
	misfit := store.NoRoom(err) || s.isShort() && errors.Is(err, errNoParent)
	if misfit && s.misfits.Add(1) > maxNamedMisfits {
		return ""
	}
	return job.AsError(err).Detail()
}

// awaitReplacements waits for the publisher to remove the old versions of the files that it has now, and reports whether there were any.
func (r *receiver) awaitReplacements() bool {
	awaited := r.room.replacing.Load()
	if r.room.replaced.Load() >= awaited {
		return false
	}
	for r.room.replaced.Load() < awaited {
		select {
		case <-r.done:
			return false
		case <-time.After(reliefPoll):
		}
	}
	return true
}

// checkRoom returns an error if the destination has proved full and a file cannot fit.
func (r *receiver) checkRoom(f *inFile) error {
	storage, able := r.dest.(roomStorage)
	if !able || !r.room.isFull() {
		return nil
	}
	return storage.CheckRoom(&f.entry)
}

// callOffMisfits fails the files that have been asked for and cannot fit, before they are sent.
func (r *receiver) callOffMisfits() error {
	if !r.room.isFull() || r.Bridge != nil {
		return nil
	}
	var awaited []*inFile
	r.mu.Lock()
	for _, f := range r.files {
		if f.arrived == 0 && f.comparison == nil && f.reuse == nil {
			awaited = append(awaited, f)
		}
	}
	r.mu.Unlock()
	for _, f := range awaited {
		if err := r.abort(f, r.checkRoom(f)); err != nil {
			return err
		}
	}
	return nil
}

// tellOfMisfits accounts for the failures that were not named.
func (r *receiver) tellOfMisfits() {
	if unnamed := r.room.misfits.Load() - maxNamedMisfits; unnamed > 0 {
		r.notice("", fmt.Sprintf("%d more entries did not fit at the destination; --dry-run lists all that is still to be copied", unnamed))
	}
}

// spareExtras keeps a job that has run out of room from deleting, as what it would delete may be the only copy there of a file that was moved.
func (x *extras) spareExtras() {
	if x.room.isShort() && x.doomed.End() > 0 {
		x.notice("", "nothing is deleted, since some files did not fit at the destination")
		x.doomed.Close()
	}
}
