package detach

import (
	"slices"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/run"
)

// watcher follows one attempt. It tells the queue how far the whole job has got, and what it waits for.
type watcher struct {
	attempt queue.Attempt
	task    *Task
	began   time.Time

	// mu guards the rest.
	mu sync.Mutex
	// earlier adds up the earlier attempts, and the passes of a watch that have ended in this one.
	earlier job.Summary
	// progressed is when progress was last reported.
	progressed time.Time
	// lastLoss, unless nil, is why the runner is reconnecting.
	lastLoss *job.Error
	// isIdle says that a watch has done all that it can, and waits for its source to change.
	isIdle bool
	// lacksRoom says that a server which is too old to set job.Summary.LacksRoom has named a file that did not fit.
	lacksRoom bool
	// copies has the latest report of each copy of a plan.
	copies map[string]job.CopyReport
}

func newWatcher(a queue.Attempt) *watcher {
	return &watcher{attempt: a, began: time.Now(), earlier: a.Record.Summary, copies: make(map[string]job.CopyReport)}
}

// add joins the summary of further work to that of the earlier.
func (w *watcher) add(earlier, next job.Summary) job.Summary {
	next.Paths = slices.Clone(next.Paths)
	total := run.AddAttempt(earlier, next)
	total.Removed, total.Elapsed = earlier.Removed+next.Removed, w.attempt.Record.Summary.Elapsed+time.Since(w.began)
	if w.attempt.OnlyFailed { // It does not come to the files that were skipped before.
		total.Skipped, total.SkippedBytes = earlier.Skipped, earlier.SkippedBytes
	}
	return total
}

func (w *watcher) onEvent(e job.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e.Type {
	case job.Progressed:
		w.progressed = time.Now()
		w.endIdleness()
		if w.lastLoss != nil {
			w.lastLoss = nil
			w.attempt.Wait("")
		}
		w.reportProgress(e)
	case job.Passed:
		w.earlier = w.add(w.earlier, *e.Summary)
		if e.Summary.LacksRoom || w.lacksRoom {
			w.endPass(w.earlier, roomAt(w.task.Job.Dest.String()))
		} else {
			w.endPass(w.earlier, "")
		}
	case job.Failed:
		w.lacksRoom = w.lacksRoom || saysFull(e.Detail)
		w.attempt.Report(e)
	default:
		w.attempt.Report(e)
	}
}

// reportProgress turns the progress since the runner last connected into that of the whole job.
func (w *watcher) reportProgress(e job.Event) {
	if e.Interim != nil && e.Summary == nil {
		return // It counts the files that are checked before their sources are removed, which have been counted as copied.
	}
	whole := job.Event{Type: job.Progressed, Progress: new(*e.Progress)}
	files, bytes := w.earlier.Files, w.earlier.Bytes
	if e.Interim != nil {
		whole.Summary = new(w.add(w.earlier, *e.Summary))
		files, bytes = whole.Summary.Files-e.Interim.Counts.Files, whole.Summary.Bytes-e.Interim.Counts.Bytes
	}
	p := whole.Progress
	p.Files, p.FilesTotal, p.Bytes, p.BytesTotal = p.Files+files, p.FilesTotal+files, p.Bytes+bytes, p.BytesTotal+bytes
	w.attempt.Report(whole)
}

// endPass takes the job's counts at the end of a pass of a watch, and what it has to wait for, if anything.
func (w *watcher) endPass(total job.Summary, waitFor string) {
	w.endIdleness()
	w.lacksRoom, w.lastLoss, w.isIdle = false, nil, waitFor == ""
	if w.isIdle {
		w.attempt.Report(job.Event{Type: job.Passed, Summary: &total})
		w.attempt.SetIdle(true)
	}
	w.attempt.Wait(waitFor)
}

// endIdleness has the deadline of a watch count from now, since it has lost no time while it was idle.
func (w *watcher) endIdleness() {
	if w.isIdle {
		w.isIdle = false
		w.attempt.SetIdle(false)
		w.attempt.Report(job.Event{Type: job.Passed})
	}
}

// onCopy takes the end of a pass at one copy of a plan.
func (w *watcher) onCopy(report job.CopyReport) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if report.Err != nil && report.State != w.copies[report.Location].State {
		detail := "the copy is " + string(report.State) + ": " + job.AsError(report.Err).Cause
		w.attempt.Report(job.Event{Type: job.Notice, Path: report.Location, Detail: detail})
	}
	w.copies[report.Location] = report
	if !w.task.Plan.Watch {
		return
	}
	var reports []job.CopyReport
	waitFor := ""
	for _, other := range w.copies {
		reports = append(reports, other)
		waitFor = max(waitFor, copyWaitsFor(other)) // The greatest is the same one each time.
	}
	w.endPass(w.add(w.earlier, sumUp(reports)), waitFor)
}

// onWait is run.Unattended.OnWait.
func (w *watcher) onWait(cause *job.Error) {
	// While one site of a plan is down, the job runs for as long as another makes progress.
	const stalledAfter = 3 * time.Second
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endIdleness()
	w.lastLoss = cause
	if w.task.Plan == nil || time.Since(w.progressed) > stalledAfter {
		w.attempt.Wait(connectionTo(cause))
	}
}

// jobWaitsFor returns what a copy or a sync needs whose attempt has ended so. It returns nothing if waiting would not help.
func (w *watcher) jobWaitsFor(summary job.Summary, err error) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	dest := w.task.Job.Dest.String()
	switch {
	case run.IsConnectionLoss(err) && w.lastLoss != nil:
		return connectionTo(w.lastLoss) // The error itself says that the runner has given up, which the job has not.
	case err != nil && job.RanToEnd(err) && (summary.LacksRoom || w.lacksRoom):
		return roomAt(dest)
	}
	return waitFor(err, dest)
}

// loss returns why the runner was reconnecting when it was last heard of, or nil.
func (w *watcher) loss() *job.Error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastLoss
}

// finish ends the attempt, and returns the summary of the whole job.
func (w *watcher) finish(attempt job.Summary) job.Summary {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endIdleness()
	return w.add(w.attempt.Record.Summary, attempt)
}
