package swap

import (
	"context"
	"time"

	"haul/internal/compare"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
	"haul/internal/wire"
)

// hasTime reports whether a file at the destination has a time, as nearly as its storage keeps times.
func hasTime(ctx context.Context, env *engine.Receiving, existing *storage.Info, want job.Time) bool {
	return existing.ModTime == want || existing.ModTime.Distance(want) < env.TimeResolution(ctx, existing)
}

// isPortableTime reports whether all storage can keep a time. Some takes only the years from 1980 to 2037.
func isPortableTime(t job.Time) bool {
	year := t.Std().UTC().Year()
	return year > 1980 && year < 2038
}

// looksUnchanged reports whether a copy of the listed version would pass for a file as it is at the source now.
func looksUnchanged(ctx context.Context, env *engine.Receiving, path string, listed listedFile, now *wire.Change) bool {
	copied := &storage.Info{Entry: job.Entry{Path: path, Kind: job.File, ModTime: listed.modTime}}
	return listed.kind == job.File && listed.size > 0 && now.Size == listed.size && hasTime(ctx, env, copied, now.ModTime)
}

// setBackTimes makes any later job compare the contents of a set's files, by setting their times at the destination back.
//
// It is for a set that was rewritten under its old sizes and times, at the source or by another job. The job that sees
// this holds the root back. But the next job would skip the members that are in place, and put the new root over them.
//
// All files in place are marked, since the writer may not have reached some of them yet. That includes
// those which a held file was to replace, since they may be another job's. It is not interrupted.
func setBackTimes(ctx context.Context, env *engine.Receiving, roots *rootTable, r *root) error {
	ctx = context.WithoutCancel(ctx)
	return roots.eachListed(r, func(path string, file listedFile) error {
		fileState, _, err := env.Ledger.Get(path)
		if fileState != listing.StateInPlace && fileState != listing.StateHeld || file.kind != job.File || file.size == 0 || err != nil {
			return err
		}
		return env.Results.FailEntry(ctx, &job.Entry{Path: path}, setBackTime(ctx, env, roots, path, file))
	})
}

// setBackTime marks one file, unless it has ceased to look like the listed version.
func setBackTime(ctx context.Context, env *engine.Receiving, roots *rootTable, path string, file listedFile) error {
	items, err := statNow(ctx, env, path)
	if err != nil {
		return err
	}
	existing := items[0]
	if existing == nil || existing.Kind != job.File || existing.Size != file.size {
		return nil
	}
	if !env.Spec.SizeOnly && !hasTime(ctx, env, existing, file.modTime) {
		return nil
	}
	// The other names of a file that has several at the source need the mark too, or the next job would link it to one of them again.
	if existing.Links > 1 && (!file.linked || len(env.Spec.LinkDest) > 0) {
		return roots.sharedInDoubt.Add(path)
	}
	marked := existing.Entry
	marked.Path, marked.ModTime = path, compare.TimeOfDoubt(file.modTime)
	if env.TimeSetter != nil {
		return env.TimeSetter.SetTime(ctx, path, marked.ModTime)
	}
	return env.Dest.SetMeta(ctx, &marked, existing, false)
}

// isSetBack reports whether an earlier job has marked the destination's copy of an entry, which may be nil.
func isSetBack(existing *storage.Info, e *job.Entry) bool {
	const coarsest = 2 * time.Second
	return existing != nil && existing.Size == e.Size && e.HasData() && existing.ModTime.Distance(compare.TimeOfDoubt(e.ModTime)) <= coarsest
}
