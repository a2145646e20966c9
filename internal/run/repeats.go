package run

import (
	"strconv"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
)

// repeatFilter recognises the events that an earlier attempt at a job has reported already.
// It lets everything pass unless it is open, and is safe for concurrent use.
type repeatFilter struct {
	mu sync.Mutex
	// users counts the calls of open that have not been closed.
	users int
	// writes says that the job copies and deletes each entry only once, so those events need no remembering.
	writes  bool
	attempt uint64
	// first has the attempt in which each event was first reported.
	first spill.Table
	// failures counts the different failures of all attempts, and latestFailures those that the latest attempt has had.
	failures, latestFailures int64
}

func (f *repeatFilter) open(writes bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users++
	f.writes = writes
}

func (f *repeatFilter) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	if f.users == 0 {
		f.first.Close()
		f.failures, f.latestFailures = 0, 0
	}
}

func (f *repeatFilter) nextAttempt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.attempt++
	f.latestFailures = 0
}

// overcome returns how many failures of earlier attempts the latest one has not had.
func (f *repeatFilter) overcome() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return max(f.failures-f.latestFailures, 0)
}

// retries returns how many attempts have followed the first.
func (f *repeatFilter) retries() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.attempt
}

// isRepeat records an event, and reports whether an earlier attempt had it too.
func (f *repeatFilter) isRepeat(e job.Event) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.users == 0 || !f.mayRecur(e) {
		return false
	}
	if e.Type == job.Updated { // A directory that one attempt has made is no news when the next corrects its time.
		e.Type = job.Copied
	}
	key := strconv.Itoa(int(e.Type)) + "\x00" + e.Path + "\x00" + e.Detail
	first, known, err := f.first.Get(key)
	if err == nil && !known {
		_ = f.first.Put(key, spill.Value{f.attempt}) // At worst the event is reported again.
	}
	if e.Type == job.Failed && !known {
		f.failures++
	}
	if e.Type == job.Failed && (!known || first[0] < f.attempt) {
		f.latestFailures++
	}
	return known && first[0] < f.attempt
}

func (f *repeatFilter) mayRecur(e job.Event) bool {
	switch e.Type {
	case job.Failed, job.NoRoom, job.Differs:
		return true
	case job.Notice:
		return e.Path != "" // The others are about the connection.
	case job.Copied, job.Updated:
		return !f.writes || e.Kind == job.Dir
	case job.Deleted:
		return !f.writes
	default:
		return false
	}
}

// filterSetEvents passes on the events of a removal, but not the failures and notices that an earlier attempt has reported.
func (f *repeatFilter) filterSetEvents(each func(job.SetEvent) error) func(job.SetEvent) error {
	return func(e job.SetEvent) error {
		asEvent := job.Event{Type: job.Notice, Path: e.Path, Detail: e.Detail}
		repeated := e.Type != job.SetRemoved && f.isRepeat(asEvent)
		if repeated {
			return nil
		}
		return each(e)
	}
}
