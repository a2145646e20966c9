// Package takeover lets a rerun replace a job whose client has died without a word.
package takeover

import (
	"time"

	"haul/internal/job"
)

const (
	// maxSilence, beyond some round trips, is how long a job may miss its heartbeats before a new one takes over.
	maxSilence = 1500 * time.Millisecond
	// Limit is the longest that a new job waits for an old one, whose storage may hang.
	Limit = 10 * time.Second
)

var errTakenOver = &job.Error{Code: job.ErrConnection, Cause: "the connection was silent, and another job for the same place took over"}

// OldJob is a running job that receives into the destination for which a new job has come.
type OldJob struct {
	// Silence returns how long ago its client last sent anything.
	Silence func() time.Duration
	RTT     time.Duration
	// End ends the job, and IsEnding reports whether anything has begun to.
	End      func(error)
	IsEnding func() bool
	// Done is closed once it has let go of its staged files.
	Done <-chan struct{}
}

// EvictIfSilent ends the job if its client is silent, so that a rerun can resume from its staged files without
// waiting for a timeout. It returns once the job is done, or its client has sent something since the new job came.
func (o OldJob) EvictIfSilent(since time.Time) {
	for waited := time.Since(since); waited < Limit; waited = time.Since(since) {
		silence := o.Silence()
		if silence < waited && !o.IsEnding() {
			return
		}
		if silence > maxSilence+3*o.RTT {
			o.End(errTakenOver)
		}
		select {
		case <-o.Done:
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}
