package derived

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"haul/internal/job"
)

// These limit what one user may have in the store. A narrow token may be in another person's hands. So all that descends
// from narrow tokens is counted apart, against the same limits, and one narrow token gets only half of those.
const (
	// MaxTokens counts the tokens that are no job's.
	MaxTokens = 100
	// MaxJobCredentials has room for both ends of 2,000 jobs.
	MaxJobCredentials = 4000
	// maxScopeBytes is for the scopes of those jobs together.
	maxScopeBytes = 64 << 20
)

// summary is what the limits need to know of a record. It is remembered, so that a request reads only its own user's records.
type summary struct {
	user, branch string
	isJob        bool
	size         int
}

func (r *Record) summary() summary {
	return summary{user: r.User, branch: r.Branch, isJob: r.Job != "", size: len(r.EncodedScope)}
}

// summarise returns the summaries of all records, by their names. The caller must not change them.
// A record that cannot be read is left out, and is named in the error.
func (s *Store) summarise() (summaries map[string]summary, failures error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	names, err := s.names()
	if err != nil {
		return nil, err
	}
	summaries = make(map[string]summary, len(names))
	for _, name := range names {
		if known, ok := s.summaries[name]; ok {
			summaries[name] = known
			continue
		}
		r, err := s.Read(name)
		if err == nil {
			summaries[name] = r.summary()
		}
		failures = errors.Join(failures, readFailure(name, err))
	}
	s.summaries = summaries
	return summaries, failures
}

// readFailure words an error about a record. A record that has gone meanwhile is no failure.
func readFailure(name string, err error) error {
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return &job.Error{Code: job.ErrUsage, Path: Dir + "/" + name + suffix, Cause: "cannot read the record: " + err.Error(), Remedy: "remove it from the state directory"}
}

// AllUsers stands for every user in List and Sweep.
const AllUsers = ""

// partition returns a user's records, the oldest first. It leaves out those that cannot be read or judged.
func (s *Store) partition(user string) (live, ended []*Record, failures error) {
	summaries, failures := s.summarise()
	for name, summary := range summaries {
		if user != AllUsers && summary.user != user {
			continue
		}
		r, err := s.Read(name)
		hasEnded := false
		if err == nil {
			hasEnded, err = s.HasEnded(r)
		}
		switch {
		case err != nil:
			failures = errors.Join(failures, readFailure(name, err))
		case hasEnded:
			ended = append(ended, r)
		default:
			live = append(live, r)
		}
	}
	slices.SortFunc(live, func(a, b *Record) int { return a.Created.Compare(b.Created) })
	return live, ended, failures
}

// List returns a user's tokens that have not ended, the oldest first, and the errors of records that cannot be read.
// The store may be nil.
func (s *Store) List(user string) ([]*Record, error) {
	if s == nil {
		return nil, nil
	}
	live, _, err := s.partition(user)
	return live, err
}

// Sweep removes the records of a user's tokens that have ended, and what a crash has left of new ones.
func (s *Store) Sweep(user string) error {
	const writingTakes = time.Hour
	_, ended, failures := s.partition(user)
	files, err := s.fileNames()
	for _, file := range files {
		if !strings.HasPrefix(file, tempPrefix) {
			continue
		}
		if info, err := s.root.Lstat(file); err == nil && time.Since(info.ModTime()) > writingTakes {
			_ = s.root.Remove(file) // The next sweep tries again.
		}
	}
	return errors.Join(failures, err, s.Remove(ended...))
}

// makeRoom fails if a user has no room for a new record, even after the records of their ended tokens have been removed.
func (s *Store) makeRoom(wanted summary) error {
	if err := s.checkRoom(wanted); err == nil {
		return nil
	}
	_ = s.Sweep(wanted.user) // What it cannot remove still counts.
	return s.checkRoom(wanted)
}

func (s *Store) checkRoom(wanted summary) error {
	summaries, err := s.summarise()
	if summaries == nil {
		return err
	}
	all, ofBranch := usage{1, wanted.size}, usage{1, wanted.size}
	for _, other := range summaries {
		if other.user != wanted.user || other.isJob != wanted.isJob || (other.branch == "") != (wanted.branch == "") {
			continue
		}
		all.add(other)
		if other.branch == wanted.branch {
			ofBranch.add(other)
		}
	}
	holder, most := "this user", usage{MaxTokens, 0}
	if wanted.isJob {
		most = usage{MaxJobCredentials, maxScopeBytes}
	}
	if wanted.branch != "" && !all.exceeds(most) {
		holder, all, most = "this token's holder", ofBranch, usage{most.count / 2, most.size / 2}
	}
	switch {
	case !all.exceeds(most):
		return nil
	case wanted.isJob:
		return &job.Error{Code: job.ErrRefused, Cause: holder + " has as many credentials of jobs as the server keeps", Remedy: "wait for some jobs to end, or cancel them"}
	}
	return &job.Error{Code: job.ErrRefused, Cause: fmt.Sprintf("%s has their limit of %d tokens", holder, most.count), Remedy: "revoke some with `haul token revoke`"}
}

// usage counts records, and the bytes of their scopes.
type usage struct{ count, size int }

func (u *usage) add(s summary) {
	u.count++
	u.size += s.size
}

func (u *usage) exceeds(most usage) bool { return u.count > most.count || u.size > most.size }
