// Package compare judges by their metadata whether the destination has the source's version of a file or symlink.
package compare

import (
	"context"
	"fmt"
	"time"

	"haul/internal/async"
	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/storage"
)

// Judge follows the options of one job. It is safe for concurrent use.
type Judge struct {
	Spec *job.Spec
	// Dest says how finely the destination keeps times.
	Dest  storage.Optional
	Links *hardlink.Table
}

// IsNewer reports whether the destination's version is later than the source's, by as much as the destination can tell.
func (j Judge) IsNewer(ctx context.Context, e *job.Entry, old *storage.Info) bool {
	if old == nil || old.Kind != e.Kind {
		return false
	}
	lead := old.ModTime.Std().Sub(e.ModTime.Std())
	return lead > 0 && lead >= j.Dest.TimeResolution(ctx, old)
}

// Verdict is what the metadata of two files says about their contents.
type Verdict int

// The verdicts.
const (
	Different Verdict = iota
	Same
	// Unsure needs both contents hashed.
	Unsure
	// Racy is unsure because the last copy was made around the file's own time.
	Racy
	// SameSize has another time, and is the same only by Spec.SizeOnly.
	SameSize
)

// RacyWindow is how soon after a file's time a copy must have been published for
// a rewrite within that same second to have been missed. It allows for syncing,
// and for clocks that differ.
const RacyWindow = 10 * time.Second

// TimeOfDoubt is the time that marks a copy which may not be the source's version, although it was made
// from a file with the time t. Any job compares the contents of such a copy. The time is two days
// earlier, which shows even on storage that keeps only dates.
func TimeOfDoubt(t job.Time) job.Time { return job.Time{Sec: t.Sec - 2*24*60*60, Nsec: t.Nsec} }

// Verdict takes an entry and what the destination has under its name, which may be nil. An error ends the job.
func (j Judge) Verdict(ctx context.Context, e *job.Entry, old *storage.Info) (Verdict, error) {
	verdict := j.Contents(ctx, e, old)
	if verdict != Different && old.Links > 1 && !j.verifies() {
		if wrongly, err := j.Links.WronglyShared(e, old); wrongly || err != nil {
			return Different, err
		}
	}
	return verdict, nil
}

func (j Judge) verifies() bool { return j.Spec.Mode == job.Verify || j.Spec.Confirm }

// Contents is Verdict without regard to the other names that old may have.
func (j Judge) Contents(ctx context.Context, e *job.Entry, old *storage.Info) Verdict {
	switch {
	case old == nil || e.Unsized || old.Kind != e.Kind || old.Size != e.Size || old.Target != e.Target || !e.SameSpecial(&old.Entry):
		return Different
	case !e.HasData():
		return Same
	case j.verifies() || j.Spec.Checksum:
		return Unsure
	}
	verdict := j.judgeTimes(ctx, e, old)
	if j.Spec.SizeOnly && verdict != Same && !j.isInDoubt(ctx, e, old) {
		return SameSize
	}
	if verdict != Same && old.Offline { // Nobody has asked for a comparison, so the old version stays on tape.
		return Different
	}
	return verdict
}

// isInDoubt reports whether a job has marked old with the TimeOfDoubt.
func (j Judge) isInDoubt(ctx context.Context, e *job.Entry, old *storage.Info) bool {
	return old.ModTime.Distance(TimeOfDoubt(e.ModTime)) < j.Dest.TimeResolution(ctx, old)
}

func (j Judge) judgeTimes(ctx context.Context, e *job.Entry, old *storage.Info) Verdict {
	coarse := e.ModTime.Nsec == 0
	if old.ModTime != e.ModTime && j.Spec.Omit.Times { // An earlier run of this job has left the file with the time of its copying.
		return Unsure
	}
	if old.ModTime != e.ModTime {
		unit := j.Dest.TimeResolution(ctx, old)
		if unit == storage.TimesNotKept || j.isInDoubt(ctx, e, old) {
			return Unsure
		}
		if old.ModTime.Distance(e.ModTime) >= unit {
			return Different
		}
		coarse = unit >= time.Second
	}
	if coarse && old.ChangeTime.Distance(e.ModTime) <= RacyWindow {
		return Racy
	}
	return Same
}

// AwaitCoarseTick holds back a file that has just been written, until a rewrite would have a time
// that the destination can tell from this one. The sender notices any rewrite before that.
func (j Judge) AwaitCoarseTick(ctx context.Context, e *job.Entry) {
	const coarsest = 2 * time.Second
	age := time.Since(e.ModTime.Std())
	if age.Abs() >= coarsest {
		return
	}
	if unit := j.Dest.TimeResolution(ctx, &storage.Info{Entry: *e}); unit >= time.Second {
		_ = async.Sleep(ctx, unit-max(age, 0)) // The next step notices that the job has ended.
	}
}

// Difference says how a destination's entry, which may be nil, differs from the source's.
func Difference(e *job.Entry, old *storage.Info) string {
	switch {
	case old == nil:
		return "missing at the destination"
	case old.Kind != e.Kind:
		return fmt.Sprintf("a %v at the source and a %v at the destination", e.Kind, old.Kind)
	case old.Size != e.Size:
		return fmt.Sprintf("%d bytes at the source and %d at the destination", e.Size, old.Size)
	case old.Target != e.Target:
		return fmt.Sprintf("points to %q at the source and to %q at the destination", e.Target, old.Target)
	}
	if !e.SameSpecial(&old.Entry) {
		return "another type of special file, or another device, at the destination"
	}
	return "the contents differ"
}
