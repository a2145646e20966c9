// Package queue keeps jobs on stable storage and runs them in turn, until each has ended.
// It knows nothing of what a job does: an Executor carries that out.
package queue

import (
	"context"
	"crypto/rand"
	"io"
	"strings"
	"time"

	"haul/internal/job"
)

// Service is a queue as one user sees it, be it on this host or on a server. Another user's job does not exist for it,
// unless the user is the operator. An id may also be a job's name. A job or a file that does not exist gives job.ErrNoSource.
type Service interface {
	// Submit returns once the job is on stable storage. If the user has a job of that id or name already, it returns that one,
	// provided that Command, Source, Dest, Task and List are the same.
	Submit(ctx context.Context, s Submission) (_ Record, isNew bool, err error)
	// List calls each for every job, the oldest first. The records have no Events.
	List(ctx context.Context, each func(Record) error) error
	Show(ctx context.Context, id string) (Record, error)
	// Follow calls each at once, and again whenever the record has changed, until the job has ended.
	Follow(ctx context.Context, id string, each func(Record) error) error
	// Cancel waits for a running job to stop. A job that has ended already is returned as it is.
	Cancel(ctx context.Context, id string) (Record, error)
	// Retry queues a job that has ended without success. It needs new secrets, since the old ones ended with the job.
	Retry(ctx context.Context, id string, secrets []byte) (Record, error)
	// Fetch copies one of a job's files to w.
	Fetch(ctx context.Context, id string, file File, w io.Writer) error
}

// NewID returns a random id for a job.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Submission is a new job.
type Submission struct {
	// These are as in Record. The submitter makes the ID, so that the job's credentials can name it, and so that
	// a submission whose answer was lost can be repeated.
	ID, Name, Command, Source, Dest string
	// Task tells the Executor what to do. Secrets are its credentials, which are never given out, and are removed when the job ends.
	Task, Secrets []byte
	// List, unless nil, becomes the job's ListFile.
	List io.Reader
	// Patience, unless 0, replaces the queue's own time for which a job may make no progress.
	// It can be longer than that only with Options.IsPersonal.
	Patience time.Duration
	// IsPinned says that only the host which takes the submission may run the job, as when it has local paths.
	IsPinned bool `cbor:"-"`
	// Notify, unless empty, replaces Options.Notify for this job. It is refused without Options.IsPersonal.
	Notify []string `cbor:"-"`
}

// File names one of the files that the queue keeps for a job.
type File string

// The files of a job.
const (
	TaskFile     File = "task"
	ListFile     File = "list"
	FailedFile   File = "failed"
	ManifestFile File = "manifest"
)

// Executor carries out the jobs of a queue. It is safe for concurrent use.
type Executor interface {
	// Run makes one attempt at a job. It returns soon after ctx has ended.
	Run(ctx context.Context, a Attempt) Outcome
	// Renew keeps the credentials of a job that has not ended valid. The queue calls it now and then, also while the job is queued.
	Renew(ctx context.Context, a Attempt) error
	// Release ends the credentials of a job that has ended. The queue calls it again later if it fails.
	Release(ctx context.Context, a Attempt) error
}

// Attempt is what an Executor is told of a job. Its functions are safe for concurrent use, and do not block.
type Attempt struct {
	Record        Record
	Task, Secrets []byte
	// Path returns where one of the job's files lies, or is to be written.
	Path func(File) string
	// OnlyFailed says that the user has asked to retry what is in the FailedFile. The next attempt may need that file too,
	// so only an attempt that has run to its end may replace it.
	OnlyFailed bool
	// Report takes the events of the attempt. Their Progress and Summary are those of the whole job so far. The deadline moves on
	// when the files or bytes done are more than ever before, when a file is deleted, and at each job.Passed.
	Report func(job.Event)
	// Wait says what the job waits for while the attempt goes on. The job runs again after Wait(""), or once it makes progress.
	// If another job needs the slot meanwhile, the queue ends the attempt's context, and makes a new attempt later.
	Wait func(what string)
	// SetIdle says whether the job has done all that it can for now, as a watch has between its passes.
	// An idle job counts as running, but may have to give up its slot like one that waits.
	SetIdle func(isIdle bool)
}

// Outcome is how an attempt has ended.
type Outcome struct {
	// Summary is that of the whole job. It includes the Summary of the Attempt's Record.
	Summary job.Summary
	// Err is nil for success.
	Err error
	// WaitFor, unless empty, says that the cause may pass, and what the job now waits for.
	WaitFor string
}
