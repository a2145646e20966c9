package posix

import (
	"sync"
	"time"
)

const (
	// smallWriteTimeout bounds the wait for larger files, and smallWritePoll is how often they are checked.
	smallWriteTimeout, smallWritePoll = 2 * time.Second, time.Millisecond
	// maxSmallRetries bounds the attempts of one step while larger files keep filling the disk.
	maxSmallRetries = 16
)

// smallWrites keeps a file that is too small to be resumed from starving still smaller ones. If it
// does not fit, it fills the disk from its failed write until it is discarded, and they wait for that.
// The zero value is ready, and it is safe for concurrent use.
type smallWrites struct {
	mu sync.Mutex
	// pending counts each file's writes that are under way or have found no space.
	pending map[*stagedFile]int
	// discards counts the files that have given their space back.
	discards int
	// timedOut says that a wait has run out, so that no further one slows the job.
	timedOut bool
}

// isSmall leaves out a file of one page, which takes no space if it does not fit.
func isSmall(f *stagedFile) bool { return f.entry.Size > pageSize && !f.isResumable() }

// count is given 1 before each write, and -1 after each that has not failed for lack of space.
func (w *smallWrites) count(f *stagedFile, change int) {
	if !isSmall(f) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == nil {
		w.pending = make(map[*stagedFile]int)
	}
	w.pending[f] += change
	if w.pending[f] <= 0 {
		delete(w.pending, f)
	}
}

// forget takes a file that has been removed, or left for a rerun.
func (w *smallWrites) forget(f *stagedFile) {
	if !isSmall(f) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.pending, f)
	w.discards++
}

// retry repeats a step for a file of some size, which has found no space, whenever larger files may have given theirs back.
func (w *smallWrites) retry(size int64, err error, step func() error) error {
	seen := -1
	for tries := 0; isFull(err) && tries < maxSmallRetries; tries++ {
		discards := w.awaitLarger(size)
		if discards == seen {
			break
		}
		seen = discards
		err = step()
	}
	return err
}

// awaitLarger returns the count of discards once no larger file has a pending write. Since a file waits only for larger ones, none wait for each other.
func (w *smallWrites) awaitLarger(size int64) (discards int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for began := time.Now(); !w.timedOut && w.hasLarger(size); {
		w.timedOut = time.Since(began) > smallWriteTimeout
		w.mu.Unlock()
		time.Sleep(smallWritePoll)
		w.mu.Lock()
	}
	return w.discards
}

// hasLarger is called with mu held.
func (w *smallWrites) hasLarger(size int64) bool {
	for f := range w.pending {
		if f.entry.Size > size {
			return true
		}
	}
	return false
}
