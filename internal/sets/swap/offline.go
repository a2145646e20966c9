package swap

import (
	"context"
	"sync"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/spill"
)

// offlineRoots has the directories in which the destination has on tape a likely root that the job lists. That version is not
// recalled, so its members are unknown. Each file that is replaced at or below such a directory is therefore held. A new root
// claims those that it names, and an unchanged one is away while any are committed.
// The zero value is ready, and it is safe for concurrent use.
type offlineRoots struct {
	mu   sync.Mutex
	dirs spill.Table
	// unchanged has the paths of those roots that have the size and time of the source's.
	unchanged spill.Log
}

func (o *offlineRoots) close() {
	o.dirs.Close()
	o.unchanged.Close()
}

// note takes any file whose old version has been looked up.
func (o *offlineRoots) note(f *engine.File) error {
	old, e := f.Old, &f.Entry
	if old == nil || !old.Offline || !mayBeRoot(e) {
		return nil
	}
	dir, _ := job.Split(e.Path)
	o.mu.Lock()
	defer o.mu.Unlock()
	if old.Size == e.Size && old.ModTime.Sec == e.ModTime.Sec {
		if _, err := o.unchanged.Append([]byte(e.Path)); err != nil {
			return err
		}
	}
	return o.dirs.Put(dir, spill.Value{})
}

// enterUnchangedOffline has the last swap withdraw the unchanged roots on tape that may name a file which no other root has claimed.
// A rename recalls nothing, and after a crash the source still has them.
func (p *publisher) enterUnchangedOffline(ctx context.Context) error {
	changesIn := make(map[string]bool)
	for dir := range p.held.unclaimed {
		for !changesIn[dir] {
			changesIn[dir] = true
			dir, _ = job.Split(dir)
		}
	}
	return p.offline.unchanged.Each(ctx, func(record []byte) error {
		path := string(record)
		dir, _ := job.Split(path)
		fileState, _, err := p.Ledger.Get(path)
		if err != nil || fileState != listing.StateInPlace || !changesIn[dir] {
			return err
		}
		if err := p.finder.read(ctx, []string{path}, false); err != nil {
			return err
		}
		if r := p.roots.byPath[path]; r != nil {
			r.changes += 2 // One commit cannot be known to turn the old set into the new one.
		}
		return nil
	})
}

// anyAbove reports whether such a root lies beside or above a file.
func (o *offlineRoots) anyAbove(path string) (found bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	err = o.dirs.Above(path, func(string, spill.Value) { found = true })
	return found, err
}
