package posix

import (
	"encoding/binary"
	"strings"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
)

// leftoverState is what a job has done about a staged file that is not its own.
type leftoverState uint64

const (
	// unclaimed is for no file that the job has met.
	unclaimed leftoverState = iota
	// superseded is for a file that is now in place.
	superseded
	// spared stays, for a rerun or for its owner.
	spared
	// gone has been taken up or removed.
	gone
)

// leftover is a staged file that a job keeps in mind.
type leftover struct {
	dir, name string
	state     leftoverState
}

func (l leftover) path() string { return job.Join(l.dir, l.name) }

// leftovers are the staged files of other jobs, and those that this one has let go of. They are as many as
// a set's members, so they spill to disk. What cannot be noted or read back is left to the next job.
// It is safe for concurrent use.
type leftovers struct {
	mu sync.Mutex
	// records each have the place of the previous one for the same final name, a directory, a NUL and a name.
	// A place is an offset plus one, so that 0 is none.
	records spill.Log
	// latest has the place of the last record for a directory and the hash of a final name.
	latest spill.Table
	// states has each one's leftoverState, by its path.
	states spill.Table
}

func (l *leftovers) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records.Close()
	l.latest.Close()
	l.states.Close()
}

func (l *leftovers) isEmpty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records.End() == 0
}

// has reports whether a name has been added, whatever has become of it.
func (l *leftovers) has(dir, name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, known, _ := l.states.Get(job.Join(dir, name))
	return known
}

// add does nothing for one that is known already.
func (l *leftovers) add(added leftover) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known, _ := l.states.Get(added.path()); known {
		return
	}
	key := job.Join(added.dir, nameHashIn(added.name))
	previous, _, _ := l.latest.Get(key)
	record := append(binary.BigEndian.AppendUint64(nil, previous[0]), added.dir+"\x00"+added.name...)
	offset, err := l.records.Append(record)
	if err == nil {
		_ = l.latest.Put(key, spill.Value{uint64(offset) + 1})
		_ = l.states.Put(added.path(), spill.Value{uint64(added.state)})
	}
}

func (l *leftovers) mark(one leftover, state leftoverState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.states.Put(one.path(), spill.Value{uint64(state)})
}

// read returns a record, the place of the previous one for its final name, and the next offset. The caller holds mu.
func (l *leftovers) read(offset int64) (one leftover, previous uint64, next int64, err error) {
	record, next, err := l.records.At(offset)
	if err != nil {
		return one, 0, 0, err
	}
	previous = binary.BigEndian.Uint64(record)
	one.dir, one.name, _ = strings.Cut(string(record[8:]), "\x00")
	state, _, err := l.states.Get(one.path())
	one.state = leftoverState(state[0])
	return one, previous, next, err
}

// of returns those that are still there for one final name.
func (l *leftovers) of(dir, nameHash string) (found []leftover) {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest, _, _ := l.latest.Get(job.Join(dir, nameHash))
	for place := latest[0]; place > 0; {
		one, previous, _, err := l.read(int64(place - 1))
		if err != nil {
			break
		}
		if one.state != gone {
			found = append(found, one)
		}
		place = previous
	}
	return found
}

// each visits those that are still there. Visit may use the other methods.
func (l *leftovers) each(visit func(leftover)) {
	for offset := int64(0); ; {
		l.mu.Lock()
		one, _, next, err := l.read(offset)
		l.mu.Unlock()
		if err != nil {
			return
		}
		if one.state != gone {
			visit(one)
		}
		offset = next
	}
}
