package posix

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// shelvedPrefix goes before the name of a file while that is shelved. The 1 is the version of this format.
// It is no staging name, so nothing sweeps such a file away.
const shelvedPrefix = ".haul-withdrawn-1-"

// shelf implements storage.Shelf. It is safe for concurrent use.
type shelf struct {
	tree *destTree

	mu sync.Mutex
	// shelved has the final names of the files that are known to be shelved.
	shelved map[string]bool
}

// notice takes any name in a directory that the job has entered.
func (s *shelf) notice(dir, name string) {
	if own, isShelved := strings.CutPrefix(name, shelvedPrefix); isShelved && job.ValidPath(own) && own != "." {
		s.set(job.Join(dir, own), true)
	}
}

// has reports whether a name is that of a file which is known to be shelved.
func (s *shelf) has(dir, name string) bool {
	own, isShelved := strings.CutPrefix(name, shelvedPrefix)
	if !isShelved {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shelved[job.Join(dir, own)]
}

func (s *shelf) set(path string, shelved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if shelved {
		s.shelved[path] = true
	} else {
		delete(s.shelved, path)
	}
}

func (s *shelf) Shelve(_ context.Context, path string) error {
	err := s.tree.change(path, func(dir *directory, name string) error {
		if _, err := lookAt(dir.fd, shelvedPrefix+name); !isErrno(err, unix.ENOENT) {
			return unix.EEXIST // An earlier one is never replaced.
		}
		return renameAt(dir.fd, name, shelvedPrefix+name)
	})
	if err == nil {
		s.set(path, true)
	}
	return s.tree.fail(path, "withdraw it", err)
}

func (s *shelf) Unshelve(_ context.Context, path string) error {
	err := s.tree.change(path, func(dir *directory, name string) error { return putBack(dir.fd, shelvedPrefix+name, name) })
	if err == nil || isErrno(err, unix.ENOENT) { // Another job has been quicker.
		s.set(path, false)
		return nil
	}
	return s.tree.fail(path, "give it its name back", err)
}

func (s *shelf) Shelved() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.shelved))
}

func (s *shelf) HiddenPath(path string) string {
	dir, name := job.Split(path)
	return job.Join(dir, shelvedPrefix+name)
}
