package report

import (
	"sync"

	"haul/internal/job"
)

// Totals is what a job has done so far. It is safe for concurrent use, and takes no other lock while it holds its own.
type Totals struct {
	// Emit tells the user of an event.
	Emit func(job.Event)

	mu       sync.Mutex
	summary  job.Summary
	progress job.Progress
}

// Snapshot returns the totals so far.
func (t *Totals) Snapshot() (job.Summary, job.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.summary, t.progress
}

// Amend lends the summary to a function, which must not call Totals.
func (t *Totals) Amend(change func(*job.Summary)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.summary)
}

// Notice tells the user of something that is no failure.
func (t *Totals) Notice(path, text string) {
	t.Emit(job.Event{Type: job.Notice, Path: path, Detail: text})
}

// EndScan says that the list is complete.
func (t *Totals) EndScan() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.Scanning = false
}

// Count adds a change to the progress, and counts the bytes that have crossed the network for it.
func (t *Totals) Count(change job.Progress, sent int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.Files += change.Files
	t.progress.Bytes += change.Bytes
	t.progress.FilesTotal += change.FilesTotal
	t.progress.BytesTotal += change.BytesTotal
	t.summary.BytesSent += sent
}
