package compare

import (
	"context"

	"haul/internal/job"
	"haul/internal/storage"
)

// Skips reports whether the job's Skip passes over an entry. Old is what the destination has under its name, or nil.
// A directory that both ends have is never skipped, so that the job reaches what lies in it.
func (j Judge) Skips(e *job.Entry, old *storage.Info) bool {
	skip := &j.Spec.Skip
	switch {
	case e.Path == ".":
		return false
	case old == nil && skip.Missing:
		return true
	case old != nil && skip.Existing:
		return e.Kind != job.Dir || old.Kind != job.Dir
	case e.Kind != job.File:
		return false
	}
	return e.Size < skip.SmallerThan || skip.LargerThan != nil && e.Size > *skip.LargerThan
}

// IsKnownCopy reports whether old, which may be nil, is known to be the source's version without reading it.
func (j Judge) IsKnownCopy(ctx context.Context, e *job.Entry, old *storage.Info) bool {
	return j.Contents(ctx, e, old) == Same
}
