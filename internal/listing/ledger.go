package listing

import (
	"cmp"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
)

// State is how far a path at the destination is from holding the source's version.
type State uint64

// The states.
const (
	// StateInPlace is also that of a path which was never listed.
	StateInPlace State = iota
	StateUnderWay
	// StateHeld is staged, and waits for the Publisher, which chooses the detail.
	StateHeld
	// StateLate gets its name at the end of the job. The detail is for Listing.FirstName.
	StateLate
	StateFailed
	// StateRefused is withheld by the source, together with the files that it names.
	StateRefused
	// StateSpared keeps the destination's own version.
	StateSpared
	// StateToDelete is an extra that will be deleted.
	StateToDelete
	// StateWaiting is left for a later job, because it is still being written.
	StateWaiting
	// StateSkipped is missing or another version, and stays so because of the job's Skip.
	StateSkipped
)

// Ledger has the State of each path, for a Publisher whose files depend on others.
// The zero value is ready, and it is safe for concurrent use.
type Ledger struct {
	mu sync.Mutex
	// underWay counts the attempts at each path that are within the list window.
	underWay map[string]int
	// others has the state and the detail of the few paths that leave the window without being in place.
	others spill.Table
	// failedIn holds the directories in which something has failed.
	failedIn spill.Table
	failures int
	// skippedIn holds the directories in which something has StateSkipped, and firstSkipped is one such path.
	skippedIn    spill.Table
	firstSkipped string
	// err is the first error of a table. Every later Set and Get returns it.
	err error
}

// Close releases the tables.
func (l *Ledger) Close() {
	l.others.Close()
	l.failedIn.Close()
	l.skippedIn.Close()
}

// Begin counts an attempt at a path as under way, until the matching End.
func (l *Ledger) Begin(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.underWay == nil {
		l.underWay = make(map[string]int)
	}
	l.underWay[path]++
}

// End undoes one Begin.
func (l *Ledger) End(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if attempts := l.underWay[path]; attempts > 1 {
		l.underWay[path] = attempts - 1
	} else {
		delete(l.underWay, path)
	}
}

// Set gives a path a state.
func (l *Ledger) Set(path string, state State, detail int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	was, _, err := l.others.Get(path)
	l.err = cmp.Or(l.err, err)
	// If a second entry has the name of a held file, that entry fails alone.
	if l.err == nil && (state != StateFailed || State(was[0]) != StateHeld) {
		l.err = l.others.Put(path, spill.Value{uint64(state), uint64(detail)})
	}
	if l.err == nil && state == StateFailed {
		dir, _ := job.Split(path)
		l.failures++
		l.err = l.failedIn.Put(dir, spill.Value{})
	}
	if l.err == nil && state == StateSkipped {
		dir, _ := job.Split(path)
		l.firstSkipped = cmp.Or(l.firstSkipped, path)
		l.err = l.skippedIn.Put(dir, spill.Value{})
	}
	return l.err
}

// SetFailed notes a failure. What an incomplete set lacks does not count as one, since
// another set may have members with those names. The next Get reports any error.
func (l *Ledger) SetFailed(e *job.Entry) {
	if !e.Incomplete {
		_ = l.Set(e.Path, StateFailed, 0)
	} else if e.Root {
		_ = l.Set(e.Path, StateRefused, 0)
	}
}

// Get returns the state of a path. One below a directory that has failed has failed too.
func (l *Ledger) Get(path string) (state State, detail int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	value, _, err := l.others.Get(path)
	state = State(value[0])
	if state == StateInPlace && l.underWay[path] > 0 {
		state = StateUnderWay
	}
	if (state == StateInPlace || state == StateLate) && l.failures > 0 && err == nil {
		err = l.others.Above(path, func(_ string, above spill.Value) {
			if State(above[0]) == StateFailed {
				state = StateFailed
			}
		})
	}
	return state, int64(value[1]), cmp.Or(l.err, err)
}

// Failures counts the paths that have failed.
func (l *Ledger) Failures() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failures
}

// AnyFailedIn reports whether a name in a directory has failed.
func (l *Ledger) AnyFailedIn(dir string) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, found, err := l.failedIn.Get(dir)
	return found, err
}

// FirstSkipped returns the first path that was given StateSkipped, or nothing.
func (l *Ledger) FirstSkipped() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.firstSkipped
}

// AnySkippedIn reports whether a name in a directory has StateSkipped.
func (l *Ledger) AnySkippedIn(dir string) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, found, err := l.skippedIn.Get(dir)
	return found, err
}
