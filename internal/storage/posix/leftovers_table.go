package posix

import (
	"encoding/binary"
	"strings"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage/staging"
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
	// gone has been adopted or removed.
	gone
)

// leftover is a staged file that a job remembers.
type leftover struct {
	dir, name string
	state     leftoverState
}

func (l leftover) path() string { return job.Join(l.dir, l.name) }

// leftoverTable has the staged files of other jobs, and those that this one has released. They are as many as
// a set's members, so they spill to disk. What cannot be noted or read back is left to the next job.
// It is safe for concurrent use.
type leftoverTable struct {
	mu sync.Mutex
	// records each have the place of the previous one for the same final name, a directory, a NUL and a name.
	// A place is an offset plus one, so that 0 is none.
	records spill.Log
	// latest has the place of the last record for a directory and the hash of a final name.
	latest spill.Table
	// states has each one's leftoverState, by its path.
	states spill.Table
}

func (t *leftoverTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.records.Close()
	t.latest.Close()
	t.states.Close()
}

func (t *leftoverTable) isEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.records.End() == 0
}

// has reports whether a name has been added, whatever has become of it.
func (t *leftoverTable) has(dir, name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, known, _ := t.states.Get(job.Join(dir, name))
	return known
}

// add does nothing for one that is known already.
func (t *leftoverTable) add(added leftover) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known, _ := t.states.Get(added.path()); known {
		return
	}
	key := job.Join(added.dir, staging.FileHash(added.name))
	previous, _, _ := t.latest.Get(key)
	record := append(binary.BigEndian.AppendUint64(nil, previous[0]), added.dir+"\x00"+added.name...)
	offset, err := t.records.Append(record)
	if err == nil {
		_ = t.latest.Put(key, spill.Value{uint64(offset) + 1})
		_ = t.states.Put(added.path(), spill.Value{uint64(added.state)})
	}
}

func (t *leftoverTable) mark(one leftover, state leftoverState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.states.Put(one.path(), spill.Value{uint64(state)})
}

// read returns a record, the place of the previous one for its final name, and the next offset. The caller holds mu.
func (t *leftoverTable) read(offset int64) (one leftover, previous uint64, next int64, err error) {
	record, next, err := t.records.At(offset)
	if err != nil {
		return one, 0, 0, err
	}
	previous = binary.BigEndian.Uint64(record)
	one.dir, one.name, _ = strings.Cut(string(record[8:]), "\x00")
	state, _, err := t.states.Get(one.path())
	one.state = leftoverState(state[0])
	return one, previous, next, err
}

// of returns those that are still there for one final name.
func (t *leftoverTable) of(dir, nameHash string) (found []leftover) {
	t.mu.Lock()
	defer t.mu.Unlock()
	latest, _, _ := t.latest.Get(job.Join(dir, nameHash))
	for place := latest[0]; place > 0; {
		one, previous, _, err := t.read(int64(place - 1))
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
func (t *leftoverTable) each(visit func(leftover)) {
	for offset := int64(0); ; {
		t.mu.Lock()
		one, _, next, err := t.read(offset)
		t.mu.Unlock()
		if err != nil {
			return
		}
		if one.state != gone {
			visit(one)
		}
		offset = next
	}
}
