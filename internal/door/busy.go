package door

import (
	"context"
	"time"

	"haul/internal/job"
	"haul/prefork"
)

const (
	// returnsPerSecond bounds the processor time that goes to the handshakes of clients that are only turned away again.
	returnsPerSecond = 40
	// A client waits a little longer than it is told.
	leastRetry, longestRetry = time.Second, 16 * time.Second
	// ftpTurns is how often an FTP client waits out the queue. It would not come back by itself, and gives a reply about a minute.
	ftpTurns = 10
)

func busy(cause string) *job.Error {
	return &job.Error{Code: job.ErrConnection, Cause: "the server is busy: " + cause, Remedy: "retry later", RetryAfter: leastRetry}
}

// spaceOut has a client that finds the server busy wait the longer, the more others wait. It passes other errors on.
func (d *door) spaceOut(err error) error {
	answer := *job.AsError(err)
	if answer.RetryAfter == 0 {
		return err
	}
	turn := d.returns.Reserve()
	if turn.Delay() > longestRetry {
		turn.Cancel()
	}
	answer.RetryAfter = min(max(turn.Delay(), answer.RetryAfter), longestRetry)
	return &answer
}

// acquire waits in the queue for a worker. The caller calls release when the session is over.
func (d *door) acquire(ctx context.Context, g *guest) (l *link, release func(), err error) {
	for turn := 1; ; turn++ {
		l, release, err = d.pool.Acquire(ctx, g.site.pools[g.user])
		if err == nil || g.protocol == "haul" || turn == ftpTurns || d.draining.Load() {
			return l, release, err
		}
	}
}

// mostSessions is how many the door has descriptors for. Each takes two, a quarter of all
// are for connections without a login, and another for the workers and FTPS's data.
func mostSessions() int { return max(prefork.DescriptorLimit()/4, 1) }
