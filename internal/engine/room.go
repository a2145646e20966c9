package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
)

const (
	// maxNamedNoRoom is how many of the entries that do not fit are named. The rest are only counted.
	maxNamedNoRoom = 100
	// fullFor is how long no file must have been completed before the destination counts as full.
	fullFor = 200 * time.Millisecond
	// roomPoll is how often a write that has no room looks whether old versions have gone.
	roomPoll = 2 * time.Millisecond
)

// shortage is a job's account of the files that do not fit. It is safe for concurrent use.
type shortage struct {
	failures atomic.Int64
	// lastFit is when a file with data was last complete, since the first failure, in Unix nanoseconds.
	lastFit atomic.Int64
	// replacing counts the new versions that have gone to the publish stage, and replaced those that it has dealt with.
	replacing, replaced atomic.Int64
}

func (s *shortage) isShort() bool { return s.failures.Load() > 0 }

// isFull reports whether so much has failed, and so little has fitted of late, that sending more is likely to be in vain.
func (s *shortage) isFull() bool {
	return s.failures.Load() >= maxNamedNoRoom && time.Since(time.Unix(0, s.lastFit.Load())) > fullFor
}

// check returns an error if the destination has proved full and a file cannot fit. The space may be nil.
func (s *shortage) check(ctx context.Context, space storage.Space, e *job.Entry) error {
	if space == nil || !s.isFull() {
		return nil
	}
	return space.CheckRoom(ctx, e)
}

// noteSealed counts a file that goes to the publish stage.
func (s *shortage) noteSealed(f *File) {
	if f.Replaces {
		s.replacing.Add(1)
	}
	if s.isShort() && f.Entry.HasData() {
		s.lastFit.Store(time.Now().UnixNano())
	}
}

func countReplacing(batch []*File) (n int64) {
	for _, f := range batch {
		if f.Replaces {
			n++
		}
	}
	return n
}

// detail returns the text of a failure, and counts it if the cause is a lack of room.
// It returns nothing for one that is not to be named.
func (s *shortage) detail(err error) string {
	noRoom := storage.IsNoRoom(err) || s.isShort() && errors.Is(err, errNoParent)
	if noRoom {
		failures := s.failures.Add(1)
		if failures > maxNamedNoRoom {
			return ""
		}
	}
	return job.AsError(err).Detail()
}

// awaitReplacements waits until the files that are now in the publish stage have
// replaced their old versions, which frees room. It reports whether there were any.
func (s *shortage) awaitReplacements(ctx context.Context) bool {
	awaited := s.replacing.Load()
	if s.replaced.Load() >= awaited {
		return false
	}
	for s.replaced.Load() < awaited {
		if async.Sleep(ctx, roomPoll) != nil {
			return false
		}
	}
	return true
}

// reportUnnamed tells the user how many failures were not named.
func (s *shortage) reportUnnamed(results *Results) {
	if unnamed := s.failures.Load() - maxNamedNoRoom; unnamed > 0 {
		results.Notice("", fmt.Sprintf("%d more entries did not fit at the destination; --dry-run lists all that is still to be copied", unnamed))
	}
}
