package queue

import (
	"errors"
	"time"
)

// rereadAfter is the time after which a damaged file is read again, in case it has been restored.
const rereadAfter = time.Minute

// table is a runner's copy of the active jobs. It may be out of date, which is harmless, since each change reads the job anew.
// It belongs to one goroutine.
type table struct {
	store    store
	problems *problemLog
	entries  map[string]*entry
}

type entry struct {
	// stored has no events, and is never changed. It is nil if the job could not be read, and err then says why.
	*stored
	err  error
	head revision
	// seen is when this revision was read.
	seen time.Time
	// nextRenewal and nextRelease are zero until this process has tried that chore.
	nextRenewal, nextRelease time.Time
}

// refresh reads the jobs that have changed. Its cost does not depend on the history.
func (t *table) refresh() error {
	heads, err := t.store.heads(activeDir)
	if err != nil {
		return err
	}
	entries := make(map[string]*entry, len(heads))
	for id, head := range heads {
		e := t.entries[id]
		if e == nil {
			e = &entry{}
		}
		if e.head != head || e.err != nil && (!e.isDamaged() || time.Since(e.seen) > rereadAfter) {
			e.stored, e.head, e.err = t.store.load(head, withoutEvents)
			e.seen = time.Now()
			t.problems.report(id, e.err)
		}
		entries[id] = e
	}
	t.entries = entries
	return nil
}

func (e *entry) isDamaged() bool {
	_, ok := errors.AsType[*unreadableError](e.err)
	return ok
}

// mayRunOn reports whether the job is unfinished, and is not pinned to another host.
func (e *entry) mayRunOn(node string) bool {
	return e.stored != nil && !e.Record.State.HasEnded() && (!e.Record.IsPinned || e.Record.Node == node)
}

// hasWorkFor reports whether any job needs a host now, or may need it later.
func (t *table) hasWorkFor(node string) bool {
	for _, e := range t.entries {
		if e.err != nil && !e.isDamaged() || e.mayRunOn(node) || e.stored != nil && len(e.Endings) > 0 {
			return true
		}
	}
	return false
}

// HasWork reports whether RunUntilIdle would find anything to do on this host. In doubt it says so.
func (q *Queue) HasWork() bool {
	jobs := &table{store: q.store, problems: &problemLog{queue: q, said: map[string]time.Time{}}}
	return jobs.refresh() != nil || jobs.hasWorkFor(q.Node())
}
