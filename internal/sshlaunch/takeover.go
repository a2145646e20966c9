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

	"haul/internal/session"
	"haul/internal/takeover"
)

// lockDestination lets a rerun find the staged files of an earlier far end that has not yet noticed its client's death, or
// is still cleaning up. Jobs with the same account and destination meet at an abstract socket, which only Linux has. The
// job that listens there hangs up on a new one once its own client has shown that it lives, or once it has let go of its
// files.
func lockDestination(ctx context.Context, dest string, s *session.Session) (unlock func()) {
	if runtime.GOOS != "linux" {
		return func() {}
	}
	name := fmt.Sprintf("@haul-%d-%.16x", os.Geteuid(), sha256.Sum256([]byte(dest)))
	if older, err := net.Dial("unix", name); err == nil {
		waiting, cancel := context.WithTimeout(ctx, takeover.Limit)
		context.AfterFunc(waiting, func() { older.Close() })
		_, _ = older.Read(make([]byte, 1))
		cancel()
	}
	listener, err := net.Listen("unix", name)
	if err != nil { // Another job is alive and keeps the socket. Two live jobs share no staged file.
		return func() {}
	}
	unlocked := make(chan struct{})
	own := takeover.OldJob{Silence: s.Silence, RTT: s.RTT(), End: s.End, IsEnding: func() bool { return ctx.Err() != nil }, Done: unlocked}
	var holder sync.WaitGroup
	holder.Go(func() {
		for {
			newer, err := listener.Accept()
			if err != nil {
				return
			}
			own.EvictIfSilent(time.Now())
			newer.Close()
		}
	})
	return func() {
		listener.Close()
		close(unlocked)
		holder.Wait()
	}
}
