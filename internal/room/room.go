// Package room deals with a destination that is full. It keeps a job from sending what cannot fit and from naming
// thousands of such files, and lets a write wait for the room that replacing old versions is about to free.
package room

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
)

const (
	// maxNamed is how many of the entries that do not fit are named. The rest are only counted.
	maxNamed = 100
	// fullFor is how long no file must have been completed before the destination counts as full.
	fullFor = 200 * time.Millisecond
	// pollEvery is how often a write that has no room looks whether old versions have gone.
	pollEvery = 2 * time.Millisecond
)

// Shortage is a job's account of the files that do not fit. The zero value is ready, and it is safe for concurrent use.
type Shortage struct {
	failures atomic.Int64
	// tests counts the files that have been tested only because the destination was full before the job.
	tests atomic.Int64
	// lastFit is when a file with data was last complete, since the first failure, in Unix nanoseconds.
	lastFit atomic.Int64
	// replacing counts the new versions that have been queued for their names, and replaced those that have left the queue.
	replacing, replaced atomic.Int64
}

// IsShort reports whether anything has failed for lack of room.
func (s *Shortage) IsShort() bool { return s.failures.Load() > 0 }

// IsFull reports whether so much has failed, and so little has fitted of late, that sending more is likely to be in vain.
func (s *Shortage) IsFull() bool {
	return s.failures.Load() >= maxNamed && time.Since(time.Unix(0, s.lastFit.Load())) > fullFor
}

// isInDoubt reports whether a destination that was full has yet to show that it has room again. Each call counts as one test.
func (s *Shortage) isInDoubt() bool { return s.IsShort() || s.tests.Add(1) <= maxNamed }

// Check returns an error if the destination has proved full and a file cannot fit. The space may be nil.
func (s *Shortage) Check(ctx context.Context, space storage.Space, e *job.Entry) error {
	if space == nil || !s.IsFull() {
		return nil
	}
	return space.CheckRoom(ctx, e)
}

// CheckAgain is Check for a job whose destination was full in an earlier attempt. It does not wait for files to fail,
// so that the attempts at a destination that stays full send next to nothing.
func (s *Shortage) CheckAgain(ctx context.Context, space storage.Space, e *job.Entry) error {
	if space == nil || !s.isInDoubt() {
		return nil
	}
	return space.CheckRoom(ctx, e)
}

// NoteFailure counts an entry that has not fitted, and reports whether the user is to be told its name.
func (s *Shortage) NoteFailure() (named bool) { return s.failures.Add(1) <= maxNamed }

// NoteSealed counts a complete file that is queued for its name, and says whether it replaces another version.
func (s *Shortage) NoteSealed(e *job.Entry, replaces bool) {
	if replaces {
		s.replacing.Add(1)
	}
	if s.IsShort() && e.HasData() {
		s.lastFit.Store(time.Now().UnixNano())
	}
}

// NoteReplaced counts the files that replace another version and have left that queue.
func (s *Shortage) NoteReplaced(files int64) { s.replaced.Add(files) }

// AwaitReplacements waits until the files that are now queued for their names have
// replaced their old versions, which frees room. It reports whether there were any.
func (s *Shortage) AwaitReplacements(ctx context.Context) bool {
	awaited := s.replacing.Load()
	if s.replaced.Load() >= awaited {
		return false
	}
	for s.replaced.Load() < awaited {
		if err := async.Sleep(ctx, pollEvery); err != nil {
			return false
		}
	}
	return true
}

// ReportUnnamed tells the user how many failures were not named.
func (s *Shortage) ReportUnnamed(notice func(path, text string)) {
	if unnamed := s.failures.Load() - maxNamed; unnamed > 0 {
		notice("", fmt.Sprintf("%d more entries did not fit at the destination; --dry-run lists all that is still to be copied", unnamed))
	}
}
