package detach

import (
	"context"
	"errors"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/queue"
)

func TestOnlyCausesThatPassAreWaitedFor(t *testing.T) {
	const room = "room at there (its disk or quota is full)"
	for err, want := range map[error]string{
		&job.Error{Code: job.ErrConnection, Path: "haul://b:1/x", Cause: "cut"}:                          "a connection to haul://b:1 (cut)",
		&job.Error{Code: job.ErrConnection, Path: "haul://b:1/", Cause: "busy", RetryAfter: time.Second}: "its turn at haul://b:1 (busy)",
		&job.Error{Code: job.ErrFailed, Topic: job.DestinationFull}:                                      room,
		&job.Error{Code: job.ErrFailed, Remedy: "free some space there and run the same command again"}:  room,
		&job.Error{Code: job.ErrRunning}:                                                                 "another run of the plan to end",
		&job.Error{Code: job.ErrConnection, Permanent: true}:                                             "",
		&job.Error{Code: job.ErrRefused}:                                                                 "",
		&job.Error{Code: job.ErrNoSource}:                                                                "",
		&job.Error{Code: job.ErrPartial}:                                                                 "",
		errors.New("a failure"):                                                                          "",
		context.Canceled:                                                                                 "",
	} {
		if got := waitFor(err, "there"); got != want {
			t.Errorf("after %#v the job waits for %q, want %q", err, got, want)
		}
	}
}

func TestProgressAndCountsAddUpOverAttempts(t *testing.T) {
	var last job.Event
	var waitingFor string
	w := newWatcher(queue.Attempt{
		Record: queue.Record{Summary: job.Summary{Files: 3, Bytes: 30, BytesSent: 35, Skipped: 1, Transport: "tcp"}},
		Report: func(e job.Event) { last = e }, Wait: func(what string) { waitingFor = what },
	})
	w.task = serverTask()
	w.onWait(&job.Error{Code: job.ErrConnection, Path: "haul://b:1/", Cause: "cut"})
	if waitingFor != "a connection to haul://b:1 (cut)" {
		t.Errorf("while it reconnects, the job waits for %q", waitingFor)
	}
	// The runner had copied 2 files before it reconnected, and has copied 1 and a half of the last 4 since.
	w.onEvent(job.Event{
		Type: job.Progressed, Progress: &job.Progress{Files: 1, Bytes: 15, FilesTotal: 4, BytesTotal: 40},
		Interim: &job.Interim{Counts: job.Summary{Files: 1, Bytes: 10, Skipped: 6}}, Summary: &job.Summary{Files: 3, Bytes: 30, Skipped: 4, Transport: "tcp"},
	})
	if want := (job.Progress{Files: 6, Bytes: 65, FilesTotal: 9, BytesTotal: 90}); *last.Progress != want || waitingFor != "" {
		t.Errorf("the progress is %+v, and the job waits for %q", last.Progress, waitingFor)
	}
	if s := w.finish(job.Summary{Files: 6, Bytes: 60, BytesSent: 55, Skipped: 4, Transport: "tcp"}); s.Files != 9 || s.Bytes != 90 || s.BytesSent != 90 || s.Skipped != 1 {
		t.Errorf("the summary is %+v", s)
	}
}

func TestAWatchIsIdleOnlyBetweenItsPasses(t *testing.T) {
	isIdle := false
	w := newWatcher(queue.Attempt{Report: func(job.Event) {}, Wait: func(string) {}, SetIdle: func(is bool) { isIdle = is }})
	w.task = serverTask()
	for i, step := range []struct {
		event    job.Event
		wantIdle bool
	}{
		{job.Event{Type: job.Passed, Summary: &job.Summary{}}, true},
		{job.Event{Type: job.Progressed, Progress: &job.Progress{}}, false},
		{job.Event{Type: job.Passed, Summary: &job.Summary{}}, true},
		{job.Event{Type: job.Passed, Summary: &job.Summary{LacksRoom: true}}, false},
	} {
		w.onEvent(step.event)
		if isIdle != step.wantIdle {
			t.Errorf("after event %d, idle is %v", i, isIdle)
		}
	}
}
