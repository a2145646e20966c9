package client

import (
	"time"

	"haul/internal/detach/jobs"
	"haul/internal/queue"
)

// JobState is where a detached job stands.
type JobState string

// The states of a job.
const (
	JobQueued    = JobState(queue.Queued)    // It waits for its turn.
	JobRunning   = JobState(queue.Running)   // It is being worked on.
	JobWaiting   = JobState(queue.Waiting)   // It cannot go on for now, and tries again until its Deadline.
	JobSucceeded = JobState(queue.Succeeded) // It has copied all that was asked for.
	JobPartial   = JobState(queue.Partial)   // It ran to its end, and some files failed.
	JobFailed    = JobState(queue.Failed)    // An error or its deadline has ended it.
	JobCancelled = JobState(queue.Cancelled) // Its user or the operator has ended it.
	JobUnknown   = JobState(jobs.Unknown)    // Its server could not be asked.
)

// HasEnded reports whether a job is known to stay in this state unless it is retried.
func (s JobState) HasEnded() bool { return s != JobUnknown && queue.State(s).HasEnded() }

// Job is what is known of a detached job. Its texts may come from a server, and hold any bytes.
type Job struct {
	ID, Name, User string
	// Command is "cp", "sync" or "replicate". Source and Dest say what is copied where, for people to read.
	Command, Source, Dest string
	// At is the server that runs the job. If it is zero, the host named Node does, and must stay up.
	At   Location
	Node string

	State JobState
	// WaitingFor says in plain words what a job that is queued or waiting needs.
	WaitingFor string
	// Deadline is when the job fails unless it makes progress. Each time is zero if it does not apply.
	Submitted, Started, Ended, Deadline time.Time
	Attempts                            int

	// Progress and Summary add up all attempts. TimeLeft is 0 if it is unknown.
	Progress       Progress
	BytesPerSecond int64
	TimeLeft       time.Duration
	Summary        Summary
	// Err is why a job that has ended did not succeed.
	Err error
	// Events are the most recent ones, the oldest first.
	Events []JobEvent
}

// JobEvent is a notice, a file that has failed, or a change of state. Path may be empty.
type JobEvent struct {
	Time         time.Time
	Path, Detail string
	IsFailure    bool
}

func newJob(j jobs.Job) Job {
	converted := Job{
		ID: j.ID, Name: j.Name, User: j.User, Command: j.Command, Source: j.Source, Dest: j.Dest, At: Location(j.At), Node: j.Node,
		State: JobState(j.State), WaitingFor: j.WaitingFor, Submitted: j.Submitted, Started: j.Started, Ended: j.Ended, Deadline: j.Deadline, Attempts: j.Attempts,
		Progress: Progress(j.Progress), BytesPerSecond: j.BytesPerSecond, TimeLeft: j.TimeLeft(), Summary: newSummary(j.Summary),
		Events: convertAll(j.Events, func(e queue.Event) JobEvent { return JobEvent(e) }),
	}
	if j.Error != nil {
		converted.Err = newError(j.Outcome())
	}
	return converted
}
