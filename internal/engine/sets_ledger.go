package engine

import (
	"cmp"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
)

// standing is how far a listed name is from being the source's version at the destination.
type standing uint64

const (
	// isSettled is in place, or was never listed.
	isSettled standing = iota
	isUnderWay
	isParked
	// isLate is put in place at the job's end, as a hard link's further name is.
	isLate
	hasFailed
	// isRefused is the root of a set that is incomplete at the source, of which nothing comes.
	isRefused
	// isSpared is the destination's own version, which the job leaves alone.
	isSpared
	isDoomed
	// isWaiting has not settled at the source.
	isWaiting
)

// ledger is what a root needs to know of its members. It is safe for concurrent use.
type ledger struct {
	mu sync.Mutex
	// underWay counts a path's attempts within the list window.
	underWay map[string]int
	// others holds the few that leave the window without being in place, with a detail.
	others spill.Table
	// failedIn holds the directories in which something has failed.
	failedIn spill.Table
	failures int
	// err is the first of a table's, which lookUp reports.
	err error
}

func (l *ledger) close() {
	l.others.Close()
	l.failedIn.Close()
}

func (l *ledger) begin(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.underWay == nil {
		l.underWay = make(map[string]int)
	}
	l.underWay[path]++
}

func (l *ledger) end(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if attempts := l.underWay[path]; attempts > 1 {
		l.underWay[path] = attempts - 1
	} else {
		delete(l.underWay, path)
	}
}

func (l *ledger) note(path string, s standing, detail int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	was, _, err := l.others.Get(path)
	// A second entry of a parked file's name fails alone.
	if l.err = cmp.Or(l.err, err); l.err == nil && (s != hasFailed || standing(was[0]) != isParked) {
		l.err = l.others.Put(path, spill.Value{uint64(s), uint64(detail)})
	}
	if dir, _ := job.Split(path); s == hasFailed && l.err == nil {
		l.failures++
		l.err = l.failedIn.Put(dir, spill.Value{})
	}
	return l.err
}

// noteFailure keeps an incomplete set from counting against others, whose members may have the names that it lacks.
func (l *ledger) noteFailure(e *job.Entry) error {
	switch {
	case !e.Incomplete:
		return l.note(e.Path, hasFailed, 0)
	case e.Root:
		return l.note(e.Path, isRefused, 0)
	}
	return nil
}

func (l *ledger) failureCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failures
}

// lookUp takes a path below a directory that has failed for failed.
func (l *ledger) lookUp(path string) (s standing, detail int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	value, _, err := l.others.Get(path)
	if s, detail = standing(value[0]), int64(value[1]); s == isSettled && l.underWay[path] > 0 {
		s = isUnderWay
	}
	if (s == isSettled || s == isLate) && l.failures > 0 && err == nil {
		err = l.others.Above(path, func(_ string, above spill.Value) {
			if standing(above[0]) == hasFailed {
				s = hasFailed
			}
		})
	}
	if l.err != nil {
		err = l.err
	}
	return s, detail, err
}

func (l *ledger) anyFailedIn(dir string) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, found, err := l.failedIn.Get(dir)
	return found, err
}
