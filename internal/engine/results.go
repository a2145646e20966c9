package engine

import (
	"context"
	"errors"
	"sync"

	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
)

// Outcome is what has become of an entry.
type Outcome int

// The outcomes.
const (
	Copied Outcome = iota
	// Linked is copied as a further name of a file, without data of its own.
	Linked
	Skipped
	// Spared is skipped because the destination's version is newer.
	Spared
	// Equal and Differing are the outcomes of a verification.
	Equal
	Differing
	Failed
	// Deferred leaves the outcome to another attempt, or to the end of the job.
	Deferred
)

// Results counts what has become of each entry, and tells the user. It is safe for concurrent use.
type Results struct {
	spec   *job.Spec
	emit   func(job.Event)
	window *listing.Window
	ledger *listing.Ledger
	links  *hardLinks
	room   *shortage
	// The planner sets these before the first entry. The resumer may be nil.
	publisher Publisher
	resumer   storage.Resumer

	// No other lock is taken while mu is held.
	mu       sync.Mutex
	summary  job.Summary
	progress job.Progress
}

// Snapshot returns the totals so far.
func (r *Results) Snapshot() (job.Summary, job.Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.summary, r.progress
}

// Amend lends the summary to a function, which must not call Results.
func (r *Results) Amend(change func(*job.Summary)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.summary)
}

// Notice tells the user of something that is no failure.
func (r *Results) Notice(path, text string) {
	r.emit(job.Event{Type: job.Notice, Path: path, Detail: text})
}

func (r *Results) endScan() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.Scanning = false
}

// expect adds so many bytes of a file to what progress is measured against, in place of those added before.
func (r *Results) expect(f *File, bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expectLocked(f, bytes)
}

func (r *Results) expectLocked(f *File, bytes int64) {
	if !f.counted {
		r.progress.FilesTotal++
	}
	r.progress.BytesTotal += bytes - f.expected
	f.counted, f.expected = true, bytes
}

// countBytes counts bytes of files that have arrived, and those that crossed the network for them.
func (r *Results) countBytes(arrived, sent int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.Bytes += arrived
	r.summary.BytesSent += sent
}

// End ends an attempt, which the caller owns.
func (r *Results) End(ctx context.Context, f *File, outcome Outcome, detail string) {
	r.Record(ctx, &f.Entry, outcome, detail)
	r.mu.Lock()
	if outcome == Copied || outcome == Equal {
		r.expectLocked(f, f.Entry.Size)
		r.progress.Files++
		r.progress.Bytes += f.Entry.Size - f.arrived
	} else if f.counted {
		r.progress.FilesTotal--
		r.progress.BytesTotal -= f.expected
		r.progress.Bytes -= f.arrived
	}
	r.mu.Unlock()
	r.retire(f)
}

// Committed ends a file whose commit has returned err. It returns that if it must end the job too.
func (r *Results) Committed(ctx context.Context, f *File, err error) error {
	if err != nil {
		return r.Fail(ctx, f, err)
	}
	r.End(ctx, f, Copied, "")
	return nil
}

// Fail ends an attempt with an error. It returns that error if it must end the job too.
func (r *Results) Fail(ctx context.Context, f *File, err error) error {
	endsJob := storage.IsFatal(err) || errors.Is(err, context.Canceled)
	if endsJob || storage.IsNoRoom(err) {
		f.KeepForResume()
	} else {
		f.discard()
	}
	if endsJob {
		return err
	}
	if err := r.links.mark(&f.Entry, unusable); err != nil {
		return err
	}
	r.End(ctx, f, Failed, r.room.detail(err))
	return nil
}

// FailEntry is Fail for what has no attempt, such as a directory. It does nothing if err is nil.
func (r *Results) FailEntry(ctx context.Context, e *job.Entry, err error) error {
	if err == nil || storage.IsFatal(err) {
		return err
	}
	r.Record(ctx, e, Failed, r.room.detail(err))
	return nil
}

// Spare ends an attempt by keeping the destination's own version, which is not the source's.
func (r *Results) Spare(ctx context.Context, f *File) error {
	err := errors.Join(r.ledger.Set(f.Entry.Path, listing.StateSpared, 0), r.links.mark(&f.Entry, unusable))
	r.End(ctx, f, Spared, "")
	return err
}

// Detach takes a complete file out of the list window, so that a Publisher can hold any number without
// stopping the list. The Publisher keeps only the entry, and ends the file through Reattach.
func (r *Results) Detach(f *File) {
	r.mu.Lock()
	r.expectLocked(f, f.Entry.Size)
	r.progress.Bytes += f.Entry.Size - f.arrived
	r.mu.Unlock()
	r.retire(f)
}

// Reattach returns the File of an entry that has been detached.
func Reattach(e *job.Entry) *File {
	return &File{Entry: *e, counted: true, expected: e.Size, arrived: e.Size, detached: true}
}

// HandOver ends a file, or a part of one, that is staged for another job to commit. It counts the bytes, and the file too if asked.
func (r *Results) HandOver(f *File, countFile bool) {
	r.mu.Lock()
	if countFile {
		r.summary.Files++
	}
	r.summary.Bytes += f.arrived
	r.progress.Files++
	r.mu.Unlock()
	r.retire(f)
}

// retire takes a file out of the list window, unless it has left already.
func (r *Results) retire(f *File) {
	if !f.detached {
		f.detached = true
		r.ledger.End(f.Entry.Path)
		r.window.Retire(f.cost)
	}
}

// Record counts the outcome of an entry and tells the user of it. A failure without a detail may be only counted.
func (r *Results) Record(ctx context.Context, e *job.Entry, outcome Outcome, detail string) {
	if outcome == Failed && r.resumer != nil {
		r.resumer.KeepLeftoversOf(e)
	}
	if !r.publisher.Ended(e, outcome, detail) {
		return
	}
	mayBeRetried := outcome == Deferred && e.Kind == job.File
	switch {
	case outcome == Failed && e.Waiting:
		r.postpone(e)
		return
	case outcome == Failed:
		r.ledger.SetFailed(e)
	case !mayBeRetried && r.resumer != nil:
		r.resumer.DropLeftoversOf(ctx, e)
	}
	r.count(e, outcome)

	event := job.Event{Path: e.Path, Kind: e.Kind, Size: e.Size, Detail: detail, Linked: outcome == Linked}
	switch {
	case (outcome == Copied || outcome == Linked) && r.spec.Itemize:
		event.Type = job.Copied
	case outcome == Differing:
		event.Type = job.Differs
	case outcome == Failed && (detail != "" || !r.room.isShort()):
		event.Type = job.Failed
	default:
		return
	}
	r.emit(event)
}

func (r *Results) count(e *job.Entry, outcome Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch outcome {
	case Copied, Linked, Equal:
		if e.Kind != job.Dir {
			r.summary.Files++
		}
		if outcome != Linked {
			r.summary.Bytes += e.Size
		}
	case Skipped, Spared:
		r.summary.Skipped++
	case Differing:
		r.summary.Differing++
	case Failed:
		r.summary.Failed++
		r.summary.Incomplete = r.summary.Incomplete || e.Incomplete
	case Deferred:
	}
}

// postpone counts an entry that is left for a later job, which is no failure.
func (r *Results) postpone(e *job.Entry) {
	_ = r.ledger.Set(e.Path, listing.StateWaiting, 0) // The ledger reports an error to its next user too.
	r.Amend(func(s *job.Summary) { s.Waiting++ })
	if e.Cause != "" {
		r.Notice(e.Path, e.Cause)
	}
}

func (r *Results) deleted(e *job.Entry) {
	if e.Kind != job.Dir {
		r.Amend(func(s *job.Summary) { s.Deleted++ })
	}
	if r.spec.Itemize {
		r.emit(job.Event{Type: job.Deleted, Path: e.Path, Kind: e.Kind, Size: e.Size})
	}
}
