package sshlaunch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/session"
)

const (
	// rivalPatience, beyond some round trips, is how long a job may miss its heartbeats before one for the same place takes over.
	rivalPatience = 1500 * time.Millisecond
	// rivalLimit ends the wait for one whose storage hangs.
	rivalLimit = 10 * time.Second
)

var errTakenOver = &job.Error{Code: job.ErrConnection, Cause: "the connection was silent, and another job for the same place took over"}

// takePlace lets a rerun find the staged files of an earlier far end that has yet to notice, or
// to finish, its client's death. Jobs of one account and destination meet at an abstract socket,
// which only Linux has. Its holder hangs up once it has heard its own client, or has let go.
func takePlace(ctx context.Context, dest string, s *session.Session) (leave func()) {
	if runtime.GOOS != "linux" {
		return func() {}
	}
	name := fmt.Sprintf("@haul-%d-%.16x", os.Geteuid(), sha256.Sum256([]byte(dest)))
	if rival, err := net.Dial("unix", name); err == nil {
		waiting, cancel := context.WithTimeout(ctx, rivalLimit)
		context.AfterFunc(waiting, func() { rival.Close() })
		_, _ = rival.Read(make([]byte, 1))
		cancel()
	}
	place, err := net.Listen("unix", name)
	if err != nil { // two live jobs share no staged file
		return func() {}
	}
	left := make(chan struct{})
	var holder sync.WaitGroup
	holder.Go(func() {
		for rival, err := place.Accept(); err == nil; rival, err = place.Accept() {
			answerRival(ctx, s, left)
			rival.Close()
		}
	})
	return func() {
		place.Close()
		close(left)
		holder.Wait()
	}
}

func answerRival(ctx context.Context, s *session.Session, left <-chan struct{}) {
	for asked := time.Now(); ctx.Err() != nil || s.Silence() >= time.Since(asked); {
		if s.Silence() > rivalPatience+3*s.RTT() {
			s.End(errTakenOver)
		}
		select {
		case <-left:
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}
