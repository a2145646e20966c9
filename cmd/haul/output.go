package main

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"haul/internal/job"
)

// outputGrace is how long in all a stream may wait for its reader after a signal.
const outputGrace = time.Second

var errStalled = errors.New("its reader has stalled")

// outputStream is standard output or standard error. It remembers its first failure,
// and after a signal it gives up on a reader that has stalled, so that the command
// can stop in good order. It is safe for concurrent use.
type outputStream struct {
	signalled context.Context
	file      *os.File

	mu        sync.Mutex
	graceLeft time.Duration
	// lent is the copy of the data that a write gets, since one that is abandoned goes on using it.
	lent      []byte
	abandoned bool
	err       error
}

func newOutputStream(signalled context.Context, file *os.File) *outputStream {
	return &outputStream{signalled: signalled, file: file, graceLeft: outputGrace}
}

// File is for those who need the descriptor itself: the progress bar and child processes.
func (s *outputStream) File() *os.File { return s.file }

func (s *outputStream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.abandoned {
		return 0, errStalled
	}
	n, err := s.writeOrAbandon(p)
	if s.err == nil {
		s.err = err
	}
	return n, err
}

// writeOrAbandon writes in a goroutine, because a blocked write cannot be
// cancelled. One that is abandoned ends with the process.
func (s *outputStream) writeOrAbandon(p []byte) (int, error) {
	type outcome struct {
		n   int
		err error
	}
	done := make(chan outcome, 1)
	s.lent = append(s.lent[:0], p...)
	go func(data []byte) {
		n, err := s.file.Write(data)
		done <- outcome{n, err}
	}(s.lent)

	select {
	case o := <-done:
		return o.n, o.err
	case <-s.signalled.Done():
	}
	began := time.Now()
	select {
	case o := <-done:
		s.graceLeft -= time.Since(began)
		return o.n, o.err
	case <-time.After(s.graceLeft):
		s.abandoned = true
		return 0, errStalled
	}
}

// close returns an error unless all that was written has arrived. A network
// file system may report a full disk only now.
func (s *outputStream) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.abandoned {
		return context.Cause(s.signalled)
	}
	if s.err == nil {
		s.err = s.file.Close()
	}
	if s.err != nil {
		return &job.Error{Code: job.ErrFailed, Cause: "cannot write to standard output: " + s.err.Error()}
	}
	return nil
}
