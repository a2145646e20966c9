package swap

import (
	"errors"
	"sync"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
)

// This file keeps sets whole in a job that skips files by their size, or by whether the destination has them.
// A set is skipped as a whole if one of its files is, unless the destination has the source's version of that file.

// skippedError is the path of a file that the job's Skip passes over, and of which the destination lacks the source's version.
type skippedError string

func (s skippedError) Error() string { return job.Printable(string(s)) + " is skipped" }

func isSkipped(cause error) bool {
	_, skipped := errors.AsType[skippedError](cause)
	return skipped
}

// skipsFiles reports whether a job may leave an old version in place beside the files that it adds.
func skipsFiles(spec *job.Spec) bool { return spec.Skip != job.Skip{} }

// reportSkippedSets tells the user of each set that the job would have changed, had it not skipped one of its files.
func reportSkippedSets(env *engine.Receiving, roots []*root) {
	for _, r := range roots {
		if cause := r.failure(); !r.done && isSkipped(cause) && (r.hasNew || r.membersChange()) {
			env.Results.Notice(r.path, "this root is not copied, and none of its members is replaced, since "+cause.Error()+" and the set would not be whole")
		}
	}
}

// dirSet holds directories. The zero value is ready, and it is safe for concurrent use.
type dirSet struct {
	mu   sync.Mutex
	dirs spill.Table
}

func (d *dirSet) close() { d.dirs.Close() }

// addDirOf adds the directory in which a path lies.
func (d *dirSet) addDirOf(path string) error {
	dir, _ := job.Split(path)
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.dirs.Put(dir, spill.Value{})
}

// anyAbove reports whether a path lies in one of the directories, at any depth.
func (d *dirSet) anyAbove(path string) (found bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err = d.dirs.Above(path, func(string, spill.Value) { found = true })
	return found, err
}
