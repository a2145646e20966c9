package queue

import (
	"time"

	"haul/internal/job"
)

// State is where a job stands. Its text is stored, sent and shown.
type State string

// The states.
const (
	// Queued waits for its turn.
	Queued State = "queued"
	// Running is being worked on.
	Running State = "running"
	// Waiting cannot go on for now, and will be tried again until its deadline.
	Waiting State = "waiting"
	// Succeeded has copied all that was asked for.
	Succeeded State = "succeeded"
	// Partial ran to its end, and some files failed.
	Partial State = "partial"
	// Failed was ended by an error, or by its deadline.
	Failed State = "failed"
	// Cancelled was ended by its user or by the operator.
	Cancelled State = "cancelled"
)

// HasEnded reports whether a job in this state stays so unless it is retried.
func (s State) HasEnded() bool { return s != Queued && s != Running && s != Waiting }

// Record is all that is known of a job, except its secrets.
type Record struct {
	// ID comes from NewID. Name is the user's own, and may be empty.
	ID, Name string
	User     string
	// Command is "cp", "sync" or "replicate". Source and Dest say what is copied where, for people to read.
	Command, Source, Dest string

	State State
	// WaitingFor says in plain words what a job that is Waiting or Queued needs.
	WaitingFor string
	// Node is the host that runs the job, or ran it last.
	Node                      string
	Submitted, Started, Ended time.Time
	// Deadline is when the job fails unless it makes progress.
	Deadline time.Time
	// Attempts counts the times that it has been started.
	Attempts int

	Progress       job.Progress
	BytesPerSecond int64
	// Summary adds up the attempts so far.
	Summary job.Summary
	// Error is why a job that has ended did not succeed. Its code gives the exit status.
	Error *job.Error
	// Events are the most recent ones, the oldest first.
	Events []Event
}

// Event is a notice, a file that has failed, or a change of state.
type Event struct {
	Time         time.Time
	Path, Detail string
	IsFailure    bool
}
