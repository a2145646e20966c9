package ui

import (
	"cmp"
	"time"

	"haul/internal/detach/jobs"
	"haul/internal/job"
	"haul/internal/queue"
)

// JobFollower shows a detached job as if it ran in the foreground. With JSON it writes the job's object
// at each change of state, at most once a second otherwise, and last. It is for one goroutine.
type JobFollower struct {
	json output
	// text shows progress and events. With JSON it is quiet, and shows only errors.
	text *textReporter

	// state is the last that was shown, and lastEvent the time of the last event that was.
	state              string
	lastEvent, emitted time.Time
}

// NewJobFollower returns a follower that has seen nothing yet.
func NewJobFollower(o Options) *JobFollower {
	text := o
	text.JSON, text.Quiet = false, o.Quiet || o.JSON
	return &JobFollower{json: output{Options: o}, text: newTextReporter(text)}
}

// Notice shows something about the wait itself.
func (f *JobFollower) Notice(text string) { f.text.Event(job.Event{Type: job.Notice, Detail: text}) }

// Update takes the job's record.
func (f *JobFollower) Update(j jobs.Job) {
	state := stateOf(j)
	if !j.State.HasEnded() && !f.json.Quiet && (state != f.state || time.Since(f.emitted) >= jsonInterval) {
		f.json.emit(newJobObject(j))
		f.emitted = time.Now()
	}
	f.showEvents(j)
	// Every job is queued for a moment, which is no news.
	isNews := j.State == queue.Waiting || j.State == queue.Queued && time.Since(j.Submitted) > 2*time.Second
	if state != f.state && isNews {
		f.Notice("the job is " + state)
	}
	f.state = state
	if j.State == queue.Running {
		f.text.Event(job.Event{Type: job.Progressed, Progress: &j.Progress})
	}
}

// showEvents shows what is new about single files. Of what came before the wait, that is only the files which have still failed.
func (f *JobFollower) showEvents(j jobs.Job) {
	events := j.Events
	if f.state == "" {
		events = failedFiles(j)
	}
	for _, e := range events {
		if e.Path != "" && e.Time.After(f.lastEvent) {
			kind := job.Notice
			if e.IsFailure {
				kind = job.Failed
			}
			f.text.Event(job.Event{Type: kind, Path: e.Path, Detail: e.Detail})
		}
	}
	if len(j.Events) > 0 {
		f.lastEvent = j.Events[len(j.Events)-1].Time
	}
}

// Finish must be called once, with the last record and the error of the wait. It returns that error, or else the job's own.
func (f *JobFollower) Finish(last jobs.Job, err error) error {
	if err != nil {
		f.json.emit(newFailureObject(err))
		return f.text.Finish(job.Summary{}, err)
	}
	f.json.emit(newJobObject(last))
	return cmp.Or(f.text.Finish(last.Summary, last.Outcome()), f.json.conclude(nil))
}
