package swap

import (
	"context"
	"time"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/wire"
)

// This file deals with a set that is rewritten at the source under its old sizes and times.
//
// The job that sees this holds the root back. But the next job would skip the members that
// are in place, and put the new root over them. So their times at the destination are set
// back by a fixed amount, which makes any later job compare their contents. The same
// is done where another job has written the set under those sizes and times.

// noteDoubt takes a file that is about to be compared. If an earlier job has marked it, another may
// have cleared the marks of further members since, for its own version. So it counts as a sign of that job.
func (k *publisher) noteDoubt(e *job.Entry, have *storage.Info) error {
	const coarsest = 2 * time.Second
	if have == nil || have.Size != e.Size || !e.HasData() || have.ModTime.Distance(engine.TimeOfDoubt(e.ModTime)) > coarsest {
		return nil
	}
	return k.copies.noteRival(e.Path)
}

// looksUnchanged reports whether a copy of the listed version would pass for a file as it is now.
func (k *publisher) looksUnchanged(ctx context.Context, path string, listed listedFile, now *wire.Change) bool {
	copied := &storage.Info{Entry: job.Entry{Path: path, Kind: job.File, ModTime: listed.modTime}}
	return listed.kind == job.File && listed.size > 0 && now.Size == listed.size && k.hasTime(ctx, copied, now.ModTime)
}

// markInDoubt marks all of a set's files that are in place, as its writer may not have reached some of them yet.
// That includes those which a parked file was to replace, since they may be another job's.
func (k *publisher) markInDoubt(ctx context.Context, r *root) error {
	return k.eachListed(r, func(path string, file listedFile) error {
		standing, _, err := k.Ledger.Get(path)
		if standing != engine.StateInPlace && standing != engine.StateHeld || file.kind != job.File || file.size == 0 || err != nil {
			return err
		}
		return k.Results.FailEntry(ctx, &job.Entry{Path: path}, k.setBack(ctx, path, file))
	})
}

// setBack gives a file its time of doubt, unless it has ceased to be the listed version.
func (k *publisher) setBack(ctx context.Context, path string, file listedFile) error {
	items, err := k.statNow(ctx, []string{path})
	if err != nil {
		return err
	}
	have := items[0]
	if have == nil || have.Kind != job.File || have.Size != file.size || !k.hasTime(ctx, have, file.modTime) {
		return nil
	}
	marked := have.Entry
	marked.Path, marked.ModTime = path, engine.TimeOfDoubt(file.modTime)
	if k.TimeSetter != nil {
		return k.TimeSetter.SetTime(ctx, path, marked.ModTime)
	}
	return k.Dest.SetMeta(ctx, &marked, have, false)
}
