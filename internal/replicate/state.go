package replicate

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

const stateVersion = 1

// state remembers when each copy was last current. It is safe for concurrent use.
type state struct {
	file string
	lock *os.File

	mu     sync.Mutex
	record stateRecord
}

type stateRecord struct {
	Version int `json:"version"`
	// Current has the time for each copy, under its location.
	Current map[string]time.Time `json:"current"`
}

// openState reads a plan's state from file, or from beside the plan if that is empty. With exclusive,
// it keeps other runs out until close, and may be written.
// A damaged file is treated as empty, because it only says how far each copy is behind.
func openState(plan, file string, exclusive bool) (_ *state, err error) {
	plan, err = filepath.EvalSymlinks(plan) // Two names of a plan must share a lock.
	if err != nil {
		return nil, err
	}
	s := &state{file: cmp.Or(file, plan+".state")}
	if exclusive {
		s.lock, err = os.OpenFile(s.file+".lock", os.O_RDWR|os.O_CREATE, 0o666)
		if err == nil {
			err = unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		}
	}
	if s.lock != nil && err != nil {
		s.lock.Close()
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, &job.Error{Code: job.ErrRunning, Path: plan, Cause: "another run of this plan is under way", Remedy: "let it finish"}
	} else if err != nil {
		return nil, s.failure("cannot lock the plan's state", err)
	}
	text, err := os.ReadFile(s.file)
	if err == nil {
		err = json.Unmarshal(text, &s.record)
	}
	if err != nil || s.record.Current == nil {
		s.record.Current = make(map[string]time.Time)
	}
	s.record.Version = stateVersion
	return s, nil
}

func (s *state) failure(what string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &job.Error{Code: job.ErrUsage, Path: s.file, Cause: what + ": " + err.Error(), Remedy: "set state in the plan to a file in a local directory that you may write"}
}

// currentAt is when the source held nothing that a copy lacks, or zero if that is not known.
func (s *state) currentAt(location string) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record.Current[location]
}

// setCurrentAt records a time, and rewrites the file.
func (s *state) setCurrentAt(location string, current time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Current[location] = current
	text, err := json.MarshalIndent(s.record, "", "  ")
	if err == nil {
		err = os.WriteFile(s.file+".new", append(text, '\n'), 0o666)
	}
	if err == nil {
		err = os.Rename(s.file+".new", s.file)
	}
	if err != nil {
		return s.failure("cannot write the plan's state", err)
	}
	return nil
}

// close lets the next run in.
func (s *state) close() {
	if s.lock != nil {
		s.lock.Close()
	}
}
