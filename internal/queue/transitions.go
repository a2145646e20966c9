package queue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"haul/internal/job"
	"haul/internal/wording"
)

// This file has every change of a job's state. The changes touch no file: Queue.update stores them.

// The pause between two attempts is a share of the time for which the job has made no progress.
// So a job goes on within 5 s after an outage of a minute, and tries once a minute during a long one.
const (
	pauseShare = 12
	minPause   = time.Second
	maxPause   = time.Minute
)

const itsTurn = "its turn"

func (s *stored) note(detail string) {
	s.Record.Events = mergeEvents(s.Record.Events, []Event{newEvent("", detail, false)})
}

// noteOnce leaves out what the last event has said already, so that a long wait does not push out all other events.
func (s *stored) noteOnce(detail string) {
	if events := s.Record.Events; len(events) == 0 || events[len(events)-1].Detail != shorten(detail) {
		s.note(detail)
	}
}

// enqueue gives a new or retried job its full patience.
func (s *stored) enqueue(secrets []byte, event string) {
	s.Record.State, s.Record.WaitingFor = Queued, itsTurn
	s.Secrets, s.Enqueued = secrets, time.Now()
	s.Stalled, s.Pause = 0, 0
	s.note(event)
}

func (s *stored) retry(secrets []byte, hasFailedList, byOperator bool) {
	r := &s.Record
	// A job that was cut short has files that it never tried, unless it was such a retry itself.
	s.OnlyFailed = hasFailedList && (r.State == Partial || s.OnlyFailed)
	s.ByOperator, s.Furthest = byOperator, job.Progress{}
	r.Ended, r.Error, r.Summary.Failed = time.Time{}, nil, 0 // What fails again is counted again.
	s.enqueue(secrets, "retried by "+s.actor())
}

func (s *stored) actor() string {
	if s.ByOperator {
		return "the operator"
	}
	return "its user"
}

// start begins an attempt. The time that the job has spent in the queue does not count against its deadline.
func (s *stored) start(runner, node string) {
	r := &s.Record
	if r.State == Queued {
		s.note("started on " + node)
	}
	if r.Started.IsZero() {
		r.Started = time.Now()
	}
	r.State, r.WaitingFor, r.Node = Running, "", node
	r.Deadline = time.Now().Add(s.Patience - s.Stalled)
	r.Attempts++
	s.Holder, s.Pause = runner, 0
}

// setWaiting notes that the present attempt waits for something, or with "" that it runs again.
func (s *stored) setWaiting(what string) {
	s.Record.WaitingFor = what
	if what == "" {
		s.Record.State = Running
		s.note("running again")
		return
	}
	s.Record.State = Waiting
	s.noteOnce("waiting for " + what)
}

func (s *stored) cancel(byOperator bool) error {
	if s.Record.State.HasEnded() || s.IsCancelling {
		return errUnchanged
	}
	s.ByOperator, s.IsCancelling = byOperator, true
	if s.Holder == "" {
		s.endCancelled()
	}
	return nil
}

// absorb takes in what an attempt has reported, and frees the job of its holder.
func (s *stored) absorb(live liveState) {
	r := &s.Record
	r.Progress, r.Summary = live.Record.Progress, live.Record.Summary
	r.Events = mergeEvents(r.Events, live.Record.Events)
	s.Stalled, s.Furthest = live.Stalled, live.Furthest
	s.Holder = ""
}

// finish ends an attempt. isInterrupted says that the queue has stopped it because its runner stops.
func (s *stored) finish(live liveState, o Outcome, isInterrupted bool) {
	s.absorb(live)
	s.Record.Summary = boundSummary(o.Summary)
	switch {
	case o.Err == nil && o.WaitFor == "":
		s.end(Succeeded, nil)
	case s.IsCancelling:
		s.endCancelled()
	case isInterrupted:
		s.requeue("haul was stopped on " + s.Record.Node)
	case o.WaitFor != "" && s.Stalled >= s.Patience:
		s.end(Failed, s.deadlineError(o))
	case o.WaitFor != "":
		s.pause(o)
	case job.RanToEnd(o.Err):
		s.end(Partial, job.AsError(o.Err))
	default:
		s.end(Failed, job.AsError(o.Err))
	}
}

// orphan ends the attempt of a runner that has died. live is the last that the attempt has reported.
func (s *stored) orphan(live liveState) {
	s.absorb(live)
	if s.IsCancelling {
		s.endCancelled()
		return
	}
	s.requeue("haul has died or lost touch on " + s.Record.Node)
}

func (s *stored) requeue(why string) {
	r := &s.Record
	r.State, r.WaitingFor, r.Deadline = Queued, itsTurn, time.Time{}
	if r.IsPinned {
		r.WaitingFor = "its turn, once haul runs on " + r.Node
	}
	s.note("interrupted: " + why)
}

func (s *stored) pause(o Outcome) {
	left := s.Patience - s.Stalled
	pause := max(s.Stalled/pauseShare, minPause)
	if o.Err != nil {
		pause = max(pause, job.AsError(o.Err).RetryAfter)
	}
	s.Pause = min(pause, maxPause, left)
	s.Stalled += s.Pause
	s.Record.Deadline = time.Now().Add(left)
	s.setWaiting(shorten(o.WaitFor))
}

// deadlineError has the code of the last attempt's error, so that the exit status tells a lost link from a full disk.
func (s *stored) deadlineError(o Outcome) *job.Error {
	e := &job.Error{
		Code:   job.ErrFailed,
		Cause:  fmt.Sprintf("the job made no progress for %s, waiting for %s", wording.Duration(s.Patience), o.WaitFor),
		Remedy: "retry it once that is mended",
	}
	if o.Err != nil && !job.RanToEnd(o.Err) {
		e.Code = cmp.Or(job.AsError(o.Err).Code, e.Code)
	}
	return e
}

func (s *stored) endCancelled() {
	s.end(Cancelled, &job.Error{Code: job.ErrFailed, Cause: "the job was cancelled by " + s.actor()})
}

func (s *stored) end(state State, failure *job.Error) {
	r := &s.Record
	r.State, r.WaitingFor, r.Ended, r.Deadline = state, "", time.Now(), time.Time{}
	r.Progress.Scanning = false
	if failure == nil {
		files, bytes := r.Summary.Files, r.Summary.Bytes
		r.Progress = job.Progress{Files: files, FilesTotal: files, Bytes: bytes, BytesTotal: bytes}
		s.note(string(state))
	} else {
		e := *failure
		e.Path, e.Cause, e.Remedy = shorten(e.Path), shorten(e.Cause), shorten(e.Remedy)
		r.Error = &e
		s.note(string(state) + ": " + e.Cause)
	}
	s.Ends++
	s.Endings = append(s.Endings, ending{Number: s.Ends, Record: *r, Secrets: s.Secrets, NeedsRelease: true, NeedsNotify: true})
	s.Secrets, s.IsCancelling = nil, false
}

// settle applies a change to one ending, and drops the endings that need no more work.
func (s *stored) settle(number int, change func(*ending)) {
	for i := range s.Endings {
		if s.Endings[i].Number == number {
			change(&s.Endings[i])
		}
	}
	s.Endings = slices.DeleteFunc(s.Endings, func(e ending) bool { return !e.NeedsRelease && !e.NeedsNotify })
	if len(s.Endings) == 0 {
		s.Closer = ""
	}
}
