package compare

import (
	"context"

	"haul/internal/job"
	"haul/internal/storage"
)

// Changes says how an entry differs from what the destination has under its name, which may be nil, as far as
// their metadata shows. Unless the job is itemized, it looks no further than their kinds.
func (j Judge) Changes(ctx context.Context, e *job.Entry, old *storage.Info) (changes job.Changes) {
	switch {
	case old == nil:
		return job.IsNew
	case old.Kind != e.Kind || old.SpecialType != e.SpecialType:
		return job.NewKind
	case !j.Spec.Itemize || j.Spec.Confirm || j.Spec.Mode == job.Verify:
		return 0
	case e.Unsized:
		return job.NotCompared
	case e.Kind == job.File && old.Size != e.Size:
		changes = job.NewSize
	case old.Target != e.Target || old.Device != e.Device:
		changes = job.NewContents
	}
	return changes | j.MetaChanges(ctx, e, old)
}

// MetaChanges says what would be changed about old, which is of the entry's kind, if its contents were kept.
func (j Judge) MetaChanges(ctx context.Context, e *job.Entry, old *storage.Info) (changes job.Changes) {
	if j.Dest.Itemizer != nil {
		return j.Dest.Itemizer.MetaChanges(ctx, e, old)
	}
	if old.Mode != e.Mode && e.Kind != job.Symlink && !j.Spec.Omit.Modes {
		changes |= job.NewMode
	}
	if old.ModTime != e.ModTime && !j.Spec.Omit.Time(e.Kind) {
		changes |= job.NewTime
	}
	return changes
}

// WhyCopied returns the Changes of an entry that is copied without its contents having been compared, with the reason for that among them.
func WhyCopied(e *job.Entry, old *storage.Info) job.Changes {
	switch {
	case e.Changes&(job.IsNew|job.NewKind|job.NewContents|job.NewSize|job.NewTime) != 0:
		return e.Changes
	case old.ModTime.Sec != e.ModTime.Sec: // The job sets no times, and still goes by them.
		return e.Changes | job.NewTime
	case old.Links > 1:
		return e.Changes | job.NewLinks
	}
	return e.Changes | job.NotCompared
}
