package engine

import (
	"context"
	"errors"

	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/report"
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
	// Spared is skipped although the destination lacks the source's version: its own is newer, or the job's Skip says so.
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
	*report.Totals
	env *Receiving
}

// End ends an attempt, which the caller owns.
func (r *Results) End(ctx context.Context, f *File, outcome Outcome, detail string) {
	if outcome == Copied && f.Entry.SharesEarlier {
		outcome = Linked
	}
	r.Record(ctx, &f.Entry, outcome, detail)
	if outcome == Copied || outcome == Equal {
		r.countWhole(f, 1)
	} else if f.counted {
		r.Count(job.Progress{Bytes: -f.arrived, FilesTotal: -1, BytesTotal: -f.expected}, 0)
	}
	r.retire(f)
}

// countWhole counts all of a file's bytes as done, and so many files.
func (r *Results) countWhole(f *File, files int64) {
	change := f.expect(f.Entry.Size)
	change.Files, change.Bytes = files, f.Entry.Size-f.arrived
	r.Count(change, 0)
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
	if err := r.env.links.Mark(&f.Entry, hardlink.Unusable); err != nil {
		return err
	}
	r.End(ctx, f, Failed, r.detail(err))
	return nil
}

// FailEntry is Fail for what has no attempt, such as a directory. It does nothing if err is nil.
func (r *Results) FailEntry(ctx context.Context, e *job.Entry, err error) error {
	if err == nil || storage.IsFatal(err) {
		return err
	}
	r.Record(ctx, e, Failed, r.detail(err))
	return nil
}

// detail returns the text of a failure, or nothing for one of too many that are due to a lack of room.
func (r *Results) detail(err error) string {
	if noRoom, _ := errors.AsType[storage.NoRoomError](err); noRoom.Full {
		r.Amend(func(s *job.Summary) { s.LacksRoom = true })
	}
	if storage.IsNoRoom(err) || r.env.room.IsShort() && errors.Is(err, errNoParent) {
		named := r.env.room.NoteFailure()
		if !named {
			return ""
		}
	}
	return job.AsError(err).Detail()
}

// Spare ends an attempt by keeping the destination's own version, which is not the source's.
func (r *Results) Spare(ctx context.Context, f *File) error {
	err := errors.Join(r.env.Ledger.Set(f.Entry.Path, listing.StateSpared, 0), r.env.links.Mark(&f.Entry, hardlink.Unusable))
	r.End(ctx, f, Spared, "")
	return err
}

// Detach takes a complete file out of the list window, so that a Publisher can hold any number without
// stopping the list. The Publisher keeps only the entry, and ends the file through Reattach.
func (r *Results) Detach(f *File) {
	r.countWhole(f, 0)
	r.retire(f)
}

// Reattach returns the File of an entry that has been detached.
func Reattach(e *job.Entry) *File {
	return &File{Entry: *e, counted: true, expected: e.Size, arrived: e.Size, detached: true}
}

// HandOver ends a file, or a part of one, that is staged for another job to commit. It counts the bytes, and the file too if asked.
func (r *Results) HandOver(f *File, countFile bool) {
	r.Amend(func(s *job.Summary) {
		if countFile {
			s.Files++
		}
		s.Bytes += f.arrived
	})
	r.Count(job.Progress{Files: 1}, 0)
	r.retire(f)
}

// retire takes a file out of the list window, unless it has left already.
func (r *Results) retire(f *File) {
	if !f.detached {
		f.detached = true
		r.env.Ledger.End(f.Entry.Path)
		r.env.Listing.Window.Retire(f.cost)
	}
}

// Record counts the outcome of an entry and tells the user of it. A failure without a detail may be reported as job.NoRoom.
func (r *Results) Record(ctx context.Context, e *job.Entry, outcome Outcome, detail string) {
	r.record(ctx, e, outcome, job.Event{Detail: detail})
}

// record is Record for an event that has been begun.
func (r *Results) record(ctx context.Context, e *job.Entry, outcome Outcome, event job.Event) {
	if outcome == Failed && r.env.Resumer != nil {
		r.env.Resumer.KeepLeftoversOf(e)
	}
	if !r.env.publisher.Ended(e, outcome, event.Detail) {
		return
	}
	mayBeRetried := outcome == Deferred && e.Kind == job.File
	switch {
	case outcome == Failed && e.Waiting:
		r.postpone(e)
		return
	case outcome == Failed:
		r.env.Ledger.SetFailed(e)
	case !mayBeRetried && r.env.Resumer != nil:
		r.env.Resumer.DropLeftoversOf(ctx, e)
	}
	r.Amend(func(s *job.Summary) { count(s, e, outcome) })
	r.noteGrowing(e, outcome)

	switch {
	case outcome == Copied || outcome == Linked:
		r.copied(e, outcome == Linked)
		return
	case outcome == Differing:
		event.Type = job.Differs
	case outcome == Failed && event.Detail == "" && r.env.room.IsShort():
		event.Type = job.NoRoom
	case outcome == Failed:
		event.Type = job.Failed
	default:
		return
	}
	event.Path, event.Kind, event.Size, event.Vanished = e.Path, e.Kind, e.Size, e.Vanished
	event.Target = e.LinkTo
	r.Emit(event)
}

func count(s *job.Summary, e *job.Entry, outcome Outcome) {
	switch outcome {
	case Copied, Linked, Equal:
		if e.Kind != job.Dir {
			s.Files++
		}
		if outcome != Linked {
			s.Bytes += e.Size
		}
		if outcome == Linked && e.SharesEarlier {
			s.Linked++
		}
		if outcome == Copied && e.Kind != job.Dir && e.Earlier == 0 {
			s.Moved.Count(e)
		}
		if e.Changes&(job.IsNew|job.NewKind) != 0 {
			s.Created.Count(e)
		}
	case Skipped, Spared:
		s.Skipped++
		s.SkippedBytes += e.Size
	case Differing:
		s.Differing++
	case Failed:
		s.Failed++
		if e.Vanished {
			s.Vanished++
		}
		s.Incomplete = s.Incomplete || e.Incomplete
	case Deferred:
	}
}

// postpone counts an entry that is left for a later job, which is no failure.
func (r *Results) postpone(e *job.Entry) {
	_ = r.env.Ledger.Set(e.Path, listing.StateWaiting, 0) // The ledger reports an error to its next user too.
	r.Amend(func(s *job.Summary) {
		s.Waiting++
		if len(s.WaitingPaths) < job.MaxWaitingPaths {
			s.WaitingPaths = append(s.WaitingPaths, e.Path)
		}
	})
	if e.Cause != "" {
		r.Notice(e.Path, e.Cause)
	}
}
