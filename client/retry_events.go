package client

import (
	"strconv"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
)

// toldEvents remembers the events that a further attempt at a job would repeat.
// It lets everything pass unless it is open, and is safe for concurrent use.
type toldEvents struct {
	mu sync.Mutex
	// users counts the calls of open that have not been closed.
	users int
	// writes says that the job copies and deletes each entry only once, so those events need no remembering.
	writes  bool
	attempt uint64
	// first has the attempt in which each event was first told.
	first spill.Table
}

func (t *toldEvents) open(writes bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.users++
	t.writes = writes
}

func (t *toldEvents) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.users--
	if t.users == 0 {
		t.first.Close()
	}
}

func (t *toldEvents) nextAttempt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attempt++
}

// attempts returns how many have followed the first.
func (t *toldEvents) attempts() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.attempt
}

// repeats notes an event, and reports whether an earlier attempt has told it already.
func (t *toldEvents) repeats(e Event) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.users == 0 || !t.mayRecur(e) {
		return false
	}
	key := strconv.Itoa(int(e.Type)) + "\x00" + e.Path + "\x00" + e.Detail
	first, known, err := t.first.Get(key)
	if err == nil && !known {
		_ = t.first.Put(key, spill.Value{t.attempt}) // at worst the event is told again
	}
	return known && first[0] < t.attempt
}

func (t *toldEvents) mayRecur(e Event) bool {
	switch e.Type {
	case Failed, Differs:
		return true
	case Notice:
		return e.Path != "" // the others are about the connection
	case Copied, Deleted:
		return !t.writes
	default:
		return false
	}
}

// once passes on the events of a removal, but not the failures and notices that an earlier attempt has told.
func (t *toldEvents) once(each func(job.SetEvent) error) func(job.SetEvent) error {
	return func(e job.SetEvent) error {
		asEvent := Event{Type: Notice, Path: e.Path, Detail: e.Detail}
		if e.Type != job.SetRemoved && t.repeats(asEvent) {
			return nil
		}
		return each(e)
	}
}
