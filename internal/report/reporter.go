// Package report keeps the totals of a job at its receiving end, and brings them and the job's events to the user and to the sender.
package report

import (
	"context"
	"sync/atomic"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// Progress is reported every progressEvery while it changes, or less often in a slow job, and else every unchangedProgressEvery.
const progressEvery, unchangedProgressEvery = 100 * time.Millisecond, time.Second

// Reporter passes on what its Totals are told.
type Reporter struct {
	Totals Totals

	session *session.Session
	// onEvent is nil if the user is at the sender's end. Events then wait in queued.
	onEvent func(job.Event)
	queued  chan job.Event
	jobDone <-chan struct{}
	// Conclude closes stopping, and Run answers by closing stopped.
	stopping, stopped chan struct{}
	concluded         atomic.Bool
}

// New takes the context of the job. The function is nil if the user is at the sender's end.
func New(ctx context.Context, s *session.Session, onEvent func(job.Event)) *Reporter {
	r := &Reporter{
		session: s, onEvent: onEvent, jobDone: ctx.Done(),
		queued:   make(chan job.Event, wire.MaxListEntries),
		stopping: make(chan struct{}),
		stopped:  make(chan struct{}),
	}
	r.Totals.Emit, r.Totals.progress.Scanning = onEvent, true
	if onEvent == nil {
		r.Totals.Emit = r.queue
	}
	return r
}

func (r *Reporter) queue(event job.Event) {
	select {
	case r.queued <- event:
	case <-r.jobDone:
	}
}

func eventCost(e job.Event) int64 {
	return int64(64 + len(e.Path) + len(e.Detail) + len(e.Target) + len(e.Digest))
}

// shownTotals is the part of the totals that a user watches during the job.
type shownTotals struct {
	progress         job.Progress
	skipped, deleted int64
}

// Run sends events as they come and progress at intervals, until the job concludes.
func (r *Reporter) Run(ctx context.Context) error {
	defer close(r.stopped)
	ticker := r.session.NewTicker(progressEvery)
	tick := ticker.Next()
	var sent shownTotals
	var sentAt time.Time
	for last := false; !last || len(r.queued) > 0; {
		var events []job.Event
		withProgress := true
		select {
		case <-ctx.Done():
			return nil
		case <-r.stopping:
			last = true
		case <-tick:
			tick = ticker.Next()
		case first := <-r.queued:
			events = append(events, first)
			withProgress = false
		}
		if len(r.queued) > 0 {
			events, _ = wire.Gather(ctx, r.queued, events, eventCost)
		}
		summary, progress := r.Totals.Snapshot()
		shown := shownTotals{progress, summary.Skipped, summary.Deleted}
		// Each message wakes the sender's process, which counts when a host runs hundreds.
		if len(events) == 0 && !last && shown == sent && time.Since(sentAt) < unchangedProgressEvery {
			continue
		}
		sent, sentAt = shown, time.Now()
		progressed := job.Event{Type: job.Progressed, Progress: &progress, Interim: &job.Interim{Counts: summary}}
		if withProgress && r.onEvent != nil {
			r.onEvent(progressed)
		} else if withProgress {
			events = append(events, progressed)
		}
		if err := r.session.Send(&wire.Message{Report: &wire.Report{Events: events, Summary: summary}}); err != nil {
			return err
		}
	}
	return nil
}

// Conclude ends the job, after all its events. The refusal is nil if all of the job was carried out.
func (r *Reporter) Conclude(refusal *job.Error) error {
	summary, _ := r.Totals.Snapshot()
	close(r.stopping)
	<-r.stopped
	r.concluded.Store(true)
	if err := r.session.SendHeartbeat(); err != nil {
		return err
	}
	if err := r.session.Send(&wire.Message{Report: &wire.Report{Summary: summary, Final: true, Error: refusal}}); err != nil {
		return err
	}
	if refusal != nil {
		return refusal
	}
	r.session.End(nil)
	return nil
}

// Concluded reports whether the final report is on its way, after which the sender may hang up.
func (r *Reporter) Concluded() bool { return r.concluded.Load() }
