package engine

import (
	"context"
	"errors"

	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/listing"
)

// This file has the entries that a job leaves alone because of job.Skip or Spec.SizeOnly.

// skipFile ends a file that the job's Skip passes over. If the destination has the source's
// version anyway, a set may rely on that. Otherwise the Publisher learns that the file is lacking.
func (r *Receiving) skipFile(ctx context.Context, f *File) error {
	if !r.judge.IsKnownCopy(ctx, &f.Entry, f.Old) {
		return r.Results.Skip(ctx, f)
	}
	err := r.links.Mark(&f.Entry, hardlink.Unusable) // Its metadata may be wrong, and a further name would share that.
	r.Results.nameSkipped(&f.Entry)
	r.Results.End(ctx, f, Skipped, "")
	return err
}

// skipDir ends a directory that the job's Skip passes over. All that lies in it is skipped in turn.
func (p *planner) skipDir(ctx context.Context, dir *pendingDir) error {
	err := p.env.Ledger.Set(dir.Entry.Path, listing.StateSkipped, 0)
	p.env.Results.End(ctx, dir.File, Deferred, "")
	return errors.Join(err, p.env.Listing.Skip(dir.claim, &dir.Entry))
}

// Skip ends an attempt that does not bring the source's version, because the job's Skip passes over the file or over its set.
func (r *Results) Skip(ctx context.Context, f *File) error {
	err := errors.Join(r.env.Ledger.Set(f.Entry.Path, listing.StateSkipped, 0), r.env.links.Mark(&f.Entry, hardlink.Unusable))
	r.nameSkipped(&f.Entry)
	r.End(ctx, f, Spared, "")
	return err
}

// ErrSetSkipped is what a Guard says of a name that stays as it is because its set is skipped.
var ErrSetSkipped = errors.New("its set is skipped")

// failLink is FailEntry for the further name of a file. That is skipped instead if either of the names belongs to a set that is skipped.
func (r *Results) failLink(ctx context.Context, e *job.Entry, err error) error {
	if err == nil || e.LinkTo == "" {
		return r.FailEntry(ctx, e, err)
	}
	first, _, _ := r.env.Ledger.Get(e.LinkTo) // The ledger reports an error to its next user too.
	if first != listing.StateSkipped && !errors.Is(err, ErrSetSkipped) {
		return r.FailEntry(ctx, e, err)
	}
	r.Notice(e.Path, "skipped: it is another name of "+job.Printable(e.LinkTo)+", and one of the two belongs to a set that is skipped")
	r.nameSkipped(e)
	r.Record(ctx, e, Spared, "")
	return r.env.Ledger.Set(e.Path, listing.StateSkipped, 0)
}

func (r *Results) nameSkipped(e *job.Entry) {
	if r.env.Spec.NameSkipped {
		r.Emit(job.Event{Type: job.Skipped, Path: e.Path})
	}
}

// Trust is what becomes of a file that only Spec.SizeOnly takes for the source's version.
type Trust int

// The choices.
const (
	// TrustNow keeps the file and corrects its metadata.
	TrustNow Trust = iota
	// TrustLater keeps the file as it is. Once it has the source's time, no later job
	// can tell that it may be another version. So the Publisher chooses when to call CorrectLater.
	TrustLater
	// Distrust compares its contents.
	Distrust
)

// CorrectLater gives its metadata to a file that was ended with TrustLater, unless it is no longer that version.
// An error ends the job.
func (r *Receiving) CorrectLater(ctx context.Context, e *job.Entry, version uint64) error {
	old, err := r.Dest.Stat(ctx, e.Path)
	if old != nil && old.Version() == version {
		err = r.Dest.SetMeta(ctx, e, old, false)
		if err == nil {
			r.Results.updated(e)
		}
	}
	return r.Results.FailEntry(ctx, e, err)
}
