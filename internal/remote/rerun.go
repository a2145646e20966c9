package remote

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/session"
)

// rivalPatience, beyond some round trips, is how long a job may miss its heartbeats before one for the same place takes over.
const rivalPatience = 1500 * time.Millisecond

// receptions are the jobs that a server is receiving.
type receptions struct {
	mu      sync.Mutex
	running map[*reception]bool
}

type reception struct {
	dest    string
	session *session.Session
	done    chan struct{}
}

var errTakenOver = &job.Error{Code: job.ErrConnection, Cause: "the connection was silent, and another job for the same place took over"}

// begin ends the jobs for the same destination whose clients have gone silent, and
// waits until they have let go of their staged files. One that lives goes on beside it.
func (r *receptions) begin(ctx context.Context, dest string, s *session.Session) (end func()) {
	own := &reception{dest, s, make(chan struct{})}
	r.mu.Lock()
	if r.running == nil {
		r.running = make(map[*reception]bool)
	}
	rivals := slices.DeleteFunc(slices.Collect(maps.Keys(r.running)), func(other *reception) bool { return other.dest != dest })
	r.running[own] = true
	r.mu.Unlock()
	began := time.Now()
	for _, rival := range rivals {
		rival.outlast(ctx, began)
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, own)
		close(own.done)
	}
}

// outlast returns once a job has ended, or has been heard from since a time.
func (r *reception) outlast(ctx context.Context, since time.Time) {
	const giveUp = 10 * time.Second // its storage hangs, or its session has not begun to listen
	for waited := time.Since(since); waited < giveUp; waited = time.Since(since) {
		if silence := r.session.Silence(); silence < waited {
			return
		} else if silence > rivalPatience+3*r.session.RTT() {
			r.session.End(errTakenOver)
		}
		select {
		case <-r.done:
			return
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}
