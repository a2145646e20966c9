package engine

import (
	"context"
	"errors"
	"time"

	"haul/internal/job"
	"haul/internal/store"
	"haul/internal/wire"
)

// Progress is reported every progressEvery while it changes, and else every unchangedProgressEvery.
const progressEvery, unchangedProgressEvery = 100 * time.Millisecond, time.Second

// tally is the job's account. The receiver's mu guards it.
type tally struct {
	summary  job.Summary
	progress job.Progress
	// existing counts the listed files that the destination had already.
	existing int64
}

type outcome int

const (
	copied outcome = iota
	// linked is copied without data of its own.
	linked
	skipped
	equal
	differing
	failed
	// handedOn leaves the outcome to another attempt, or to the end of the job.
	handedOn
)

// expect adds a file to what progress is measured against. The caller holds mu.
func (r *receiver) expect(f *inFile) {
	if !f.counted {
		f.counted = true
		r.progress.FilesTotal++
		r.progress.BytesTotal += f.entry.Size
	}
}

// settle ends an attempt, which the caller has taken.
func (r *receiver) settle(f *inFile, result outcome, detail string) {
	r.record(&f.entry, result, detail)
	r.mu.Lock()
	defer r.mu.Unlock()
	if result == copied || result == equal {
		r.expect(f)
		r.progress.Files++
		r.progress.Bytes += f.entry.Size - f.arrived
	} else if f.counted {
		r.progress.FilesTotal--
		r.progress.BytesTotal -= f.entry.Size
		r.progress.Bytes -= f.arrived
	}
	if !f.heldBack {
		r.retire(f)
	}
}

// fail ends an attempt, and returns err if that must end the job too.
func (r *receiver) fail(f *inFile, err error) error {
	endsJob := store.Fatal(err) || errors.Is(err, context.Canceled)
	if endsJob || store.NoRoom(err) {
		f.leave()
	} else {
		f.drop()
	}
	if endsJob {
		return err
	}
	if err := r.links.mark(&f.entry, unusable); err != nil {
		return err
	}
	r.settle(f, failed, r.room.detail(err))
	return nil
}

// failEntry is fail for what has no attempt, such as a directory.
func (r *receiver) failEntry(e *job.Entry, err error) error {
	if err == nil || store.Fatal(err) {
		return err
	}
	r.record(e, failed, r.room.detail(err))
	return nil
}

// record counts an entry's outcome and tells the user of it. A failure without a detail is only counted.
func (r *receiver) record(e *job.Entry, result outcome, detail string) {
	if result == failed {
		r.spareLeftovers(e)
	}
	if r.shard.absorbs(e, result, detail) {
		return
	}
	if result == failed && e.Waiting {
		r.postpone(e)
		return
	}
	event := job.Event{Path: e.Path, Kind: e.Kind, Size: e.Size, Detail: detail, Linked: result == linked}
	tell := true
	if result == failed {
		_ = r.ledger.noteFailure(e) // the ledger's next user is told
	} else if result != handedOn || e.Kind != job.File { // a further attempt may yet want what is staged
		r.dest.Forget(e)
	}
	r.mu.Lock()
	switch result {
	case copied, linked, equal:
		if e.Kind != job.Dir {
			r.summary.Files++
		}
		if result != linked {
			r.summary.Bytes += e.Size
		}
		event.Type, tell = job.Copied, result != equal && r.Spec.Itemize
	case skipped:
		r.summary.Skipped++
		tell = false
	case differing:
		r.summary.Differing++
		event.Type = job.Differs
	case failed:
		if r.summary.Failed++; e.Incomplete {
			r.summary.Incomplete = true
		}
		event.Type, tell = job.Failed, detail != "" || !r.room.isShort()
	case handedOn:
		tell = false
	}
	r.mu.Unlock()
	if tell {
		r.emit(event)
	}
}

// postpone counts an entry that is left for a later job. Like a failure, it holds back the sets that need it.
func (r *receiver) postpone(e *job.Entry) {
	_ = r.ledger.note(e.Path, isWaiting, 0) // the ledger's next user is told
	r.mu.Lock()
	r.summary.Waiting++
	r.mu.Unlock()
	if e.Cause != "" {
		r.notice(e.Path, e.Cause)
	}
}

func (r *receiver) notice(path, text string) {
	r.emit(job.Event{Type: job.Notice, Path: path, Detail: text})
}

func (r *receiver) emit(event job.Event) {
	if r.OnEvent != nil {
		r.OnEvent(event)
		return
	}
	select {
	case r.events <- event:
	case <-r.done:
	}
}

func eventCost(e job.Event) int64 { return int64(64 + len(e.Path) + len(e.Detail)) }

// report sends events as they come and progress at intervals, until the job is finished.
func (r *receiver) report(ctx context.Context) error {
	defer close(r.reported)
	ticker := time.NewTicker(progressEvery)
	defer ticker.Stop()
	// told is what the sender has last heard, and when.
	var told tally
	var toldAt time.Time
	for last := false; !last || len(r.events) > 0; {
		var events []job.Event
		withProgress := true
		select {
		case <-ctx.Done():
			return nil
		case <-r.concluding:
			last = true
		case <-ticker.C:
		case first := <-r.events:
			events, withProgress = append(events, first), false
		}
		if len(r.events) > 0 {
			events, _ = gather(ctx, r.events, events, eventCost)
		}
		r.mu.Lock()
		summary, progress := r.summary, r.progress
		r.mu.Unlock()
		// Each message wakes the sender's process, which counts when a host runs hundreds.
		sameCounts := summary.Skipped == told.summary.Skipped && summary.Deleted == told.summary.Deleted
		if len(events) == 0 && !last && progress == told.progress && sameCounts && time.Since(toldAt) < unchangedProgressEvery {
			continue
		}
		told, toldAt = tally{summary: summary, progress: progress}, time.Now()
		if event := (job.Event{Type: job.Progressed, Progress: &progress}); withProgress && r.OnEvent != nil {
			r.OnEvent(event)
		} else if withProgress {
			events = append(events, event)
		}
		if err := r.Session.Send(&wire.Message{Report: &wire.Report{Events: events, Summary: summary}}); err != nil {
			return err
		}
	}
	return nil
}

// conclude ends the job, after all its events. Refusal is nil if all of it was carried out.
func (r *receiver) conclude(refusal *job.Error) error {
	r.tellOfMisfits()
	r.mu.Lock()
	r.summary.Verified = !r.Spec.DryRun && (r.Spec.Mode != job.Verify || r.summary.Differing+r.summary.Failed == 0)
	r.summary.Durable = r.dest.Durable() && r.shard.durable()
	summary := r.summary
	r.mu.Unlock()
	close(r.concluding)
	<-r.reported
	r.finished.Store(true)
	if err := r.Session.SendPulse(); err != nil {
		return err
	}
	if err := r.Session.Send(&wire.Message{Report: &wire.Report{Summary: summary, Final: true, Error: refusal}}); err != nil {
		return err
	}
	if refusal != nil {
		return refusal
	}
	r.Session.End(nil)
	return nil
}
