package door

import (
	"context"
	"time"

	"haul/internal/job"
	"haul/prefork"
)

const (
	// retriesPerSecond bounds the processor time that goes to the handshakes of clients that are only turned away again.
	retriesPerSecond = 40
	// These bound the pause that a client is told. It waits a little longer than that.
	leastRetry, longestRetry = time.Second, 16 * time.Second
	// ftpTurns is how many times an FTP client waits its time in the queue. It would not come back by itself, and waits about
	// a minute for a reply.
	ftpTurns = 10
)

func busy(cause string) *job.Error {
	return &job.Error{Code: job.ErrConnection, Cause: "the server is busy: " + cause, Remedy: "retry later", RetryAfter: leastRetry}
}

// spaceOut lengthens the pause in a "busy" error by the number of other clients that are waiting. It passes other errors
// on.
func (d *door) spaceOut(err error) error {
	answer := *job.AsError(err)
	if answer.RetryAfter == 0 {
		return err
	}
	turn := d.retries.Reserve()
	if turn.Delay() > longestRetry {
		turn.Cancel()
	}
	answer.RetryAfter = min(max(turn.Delay(), answer.RetryAfter), longestRetry)
	return &answer
}

// acquire waits in the queue for a worker. The caller calls release when the session is over.
func (d *door) acquire(ctx context.Context, cc *clientConn) (w *workerConn, release func(), err error) {
	for turn := 1; ; turn++ {
		w, release, err = d.pool.Acquire(ctx, cc.account.pool)
		if err == nil || cc.protocol == "haul" || turn == ftpTurns || d.draining.Load() {
			return w, release, err
		}
	}
}

// maxSessions is how many sessions the door has descriptors for. Each takes two. A quarter of all descriptors are for
// connections without a login, and another quarter for the workers and FTPS's data.
func maxSessions() int { return max(prefork.DescriptorLimit()/4, 1) }
