package swap

import (
	"sync"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
)

// offlineRoots has the directories in which the job is to replace a likely root that is on tape. That version is not
// recalled, so its members are unknown. Each file that is replaced at or below such a directory is therefore held, and the
// new root claims those that it names. The zero value is ready, and it is safe for concurrent use.
type offlineRoots struct {
	mu   sync.Mutex
	dirs spill.Table
}

func (o *offlineRoots) close() { o.dirs.Close() }

// note takes any file whose old version has been looked up.
func (o *offlineRoots) note(f *engine.File) error {
	old, e := f.Old, &f.Entry
	if old == nil || !old.Offline || !mayBeRoot(e) || old.Size == e.Size && old.ModTime.Sec == e.ModTime.Sec {
		return nil
	}
	dir, _ := job.Split(e.Path)
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.dirs.Put(dir, spill.Value{})
}

// anyAbove reports whether such a root lies beside or above a file.
func (o *offlineRoots) anyAbove(path string) (found bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	err = o.dirs.Above(path, func(string, spill.Value) { found = true })
	return found, err
}
