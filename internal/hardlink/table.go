package hardlink

import (
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Fate is what has become of the first name of a hard-linked file.
type Fate uint64

// The fates.
const (
	unchanged Fate = iota
	Rewritten
	// Unusable does not hold the source's version, so no other name may be linked to it.
	Unusable
)

// Table is what a receiver knows about files with several names. The zero value is ready, and it is safe for concurrent use.
type Table struct {
	// Omit is the job's. Overridden, unless nil, reports whether the job wants another mode or owner for a file than the source's,
	// and old lacks that. Both are set before the first call.
	Omit       job.Omit
	Overridden func(e *job.Entry, old *storage.Info) bool

	mu    sync.Mutex
	fates spill.Table
	// inUse holds the destination's files that a source file has been matched with.
	inUse spill.Table
}

// Close releases the tables.
func (t *Table) Close() {
	t.fates.Close()
	t.inUse.Close()
}

// Mark notes what becomes of a file, if it has several names.
func (t *Table) Mark(e *job.Entry, f Fate) error {
	if !e.Linked {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.fates.Put(e.Path, spill.Value{uint64(f)})
}

// Fate returns what has been marked.
func (t *Table) Fate(firstName string) (Fate, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, _, err := t.fates.Get(firstName)
	return Fate(value[0]), err
}

// CanFollow reports whether an entry is to be linked to its first name instead of sent.
func (t *Table) CanFollow(e *job.Entry) (bool, error) {
	if e.LinkTo == "" {
		return false, nil
	}
	f, err := t.Fate(e.LinkTo)
	return f != Unusable, err
}

// WronglyShared reports whether a destination file with several names must not be kept
// as the copy of e: because it is the copy of another source file, or because setting its
// metadata would change a name outside the job, such as one in a snapshot.
func (t *Table) WronglyShared(e *job.Entry, old *storage.Info) (bool, error) {
	otherMode := !t.Omit.Modes && old.Mode&0o777 != e.Mode&0o777
	otherTime := !t.Omit.Time(e.Kind) && old.ModTime.Sec != e.ModTime.Sec
	if !e.Linked && (otherMode || otherTime) || t.Overridden != nil && t.Overridden(e, old) {
		return true, nil
	}
	return t.Claim(old)
}

// Claim matches a file at the destination's end with a file of the source, and reports whether another has been matched with it before.
func (t *Table) Claim(file *storage.Info) (taken bool, err error) {
	if t.Omit.HardLinks { // The job cannot tell which names belong together, and leaves them as they are.
		return false, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	_, taken, err = t.inUse.Add(file.Identity(), spill.Value{})
	return taken, err
}
