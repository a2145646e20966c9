package sets

import (
	"context"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

const (
	// longestWait bounds the time for which a job watches its files. The writer's clock is trusted for the rest of a longer Settle.
	longestWait = 10 * time.Minute
	// largestLag is how far a writer's clock may be behind at all. Nothing is watched if every file is older than that explains.
	largestLag = 24 * time.Hour
)

// Quiet decides which files of a job's source have settled. Where each writer's own clock sets the times, those prove
// little. There the job looks at its files twice, with Await in between, and a file must be the same both times.
// It is safe for concurrent use, and must be closed.
type Quiet struct {
	// settledBy is the latest change time that a settled file may have.
	settledBy time.Time
	// wait is the time between the two looks, or zero if one is enough.
	wait time.Duration

	mu sync.Mutex
	// firstSeen maps the identity of each file that seemed settled at the first look to its version.
	firstSeen spill.Table
	// doubtful says that one of them may have a lagging writer, and waited that the first look is over.
	doubtful, waited bool
}

// NewQuiet goes by the present moment.
func NewQuiet(ctx context.Context, trees storage.Trees, spec *job.Spec) *Quiet {
	now := time.Now()
	q := &Quiet{settledBy: now.Add(-spec.Settle - trees.ClockLag(ctx, spec))}
	if spec.Settle > 0 && spec.Writes() && trees.WritersSetTimes(ctx, spec) {
		q.wait = min(spec.Settle, longestWait)
	}
	return q
}

// Close releases what has been seen.
func (q *Quiet) Close() { q.firstSeen.Close() }

// Settled reports whether a file has stopped changing. If the table fails, the file waits.
func (q *Quiet) Settled(item *storage.Info) bool {
	quiet := item.QuietSince(q.settledBy)
	if !quiet || q.wait == 0 {
		return quiet
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	version := spill.Value{item.Version()}
	if q.waited {
		first, found, _ := q.firstSeen.Get(item.Identity())
		return found && first == version
	}
	q.doubtful = q.doubtful || !item.QuietSince(q.settledBy.Add(-largestLag))
	return q.firstSeen.Put(item.Identity(), version) == nil
}

// Await ends a look at all files. If it reports true, it has waited, and what Settled has said so far is void.
func (q *Quiet) Await(ctx context.Context) (lookAgain bool, err error) {
	q.mu.Lock()
	lookAgain = q.doubtful && !q.waited
	q.waited = true
	q.mu.Unlock()
	if !lookAgain {
		return false, nil
	}
	return true, async.Sleep(ctx, q.wait)
}
