package filter

import (
	"crypto/sha256"
	"errors"
	"io"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
)

// Match is how a path relates to a Selection.
type Match uint8

const (
	// Unlisted is any other path, even one below a listed directory.
	Unlisted Match = iota
	// Listed is a path that the list names.
	Listed
	// Ancestor is a directory that is not listed but leads to a listed path.
	// The top of the tree always is one, unless it is listed.
	Ancestor
)

// Selection is the list that --files-from gives, of any length. The zero value
// is an empty list. Once nothing more is added, it is safe for concurrent use.
type Selection struct {
	// Within, unless empty, says that the list is of the failures of a copy whose sources land under their own
	// names. It is the path below the destination to which the list is relative, and may be ".".
	Within string

	mu      sync.Mutex
	order   spill.Log
	matches spill.Table
}

// Add lists a valid path, unless it is listed already.
func (s *Selection) Add(path string) error {
	if !job.ValidPath(path) {
		return &job.Error{
			Code:   job.ErrUsage,
			Path:   path,
			Cause:  "the list of files holds a path that is not plain and relative",
			Remedy: `list paths below the source, without ".."`,
		}
	}
	was, found, err := s.matches.Add(path, spill.Value{uint64(Listed)})
	if err != nil || Match(was[0]) == Listed {
		return err
	}
	if found {
		err = s.matches.Put(path, spill.Value{uint64(Listed)})
	} else {
		err = s.markAncestors(path)
	}
	if err != nil {
		return err
	}
	_, err = s.order.Append([]byte(path))
	return err
}

// markAncestors marks the directories above a path. It stops at the first known one, whose ancestors are marked
// already.
func (s *Selection) markAncestors(path string) error {
	for dir, _ := job.Split(path); dir != "."; dir, _ = job.Split(dir) {
		if _, found, err := s.matches.Add(dir, spill.Value{uint64(Ancestor)}); err != nil || found {
			return err
		}
	}
	return nil
}

// Each calls fn with the listed paths in the order in which they first came,
// until it fails. fn may call Lookup.
func (s *Selection) Each(fn func(path string) error) error {
	for offset := int64(0); ; {
		s.mu.Lock()
		record, next, err := s.order.At(offset)
		path := string(record)
		s.mu.Unlock()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := fn(path); err != nil {
			return err
		}
		offset = next
	}
}

// Sum returns the SHA-256 hash of the listed paths, in their order.
func (s *Selection) Sum() ([]byte, error) {
	hash := sha256.New()
	err := s.Each(func(path string) error {
		_, err := io.WriteString(hash, path+"\x00")
		return err
	})
	return hash.Sum(nil), err
}

// Lookup returns how path relates to the list.
func (s *Selection) Lookup(path string) (Match, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, found, err := s.matches.Get(path)
	if err == nil && !found && path == "." {
		return Ancestor, nil
	}
	return Match(v[0]), err
}

// Close frees the list's memory and temporary files.
func (s *Selection) Close() error {
	return errors.Join(s.order.Close(), s.matches.Close())
}
