package swap

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// heldFile is a file that is staged, and waits for a swap to give it its final name.
type heldFile struct {
	storage.Staged
	entry *job.Entry
}

// marshal returns the hidden name and the entry, with a zero byte between them.
func (f heldFile) marshal() []byte {
	return slices.Concat([]byte(f.Name), []byte{0}, wire.MarshalEntry(f.entry))
}

// heldFiles has all files that have been held. A file is still held while the ledger
// has StateHeld for its path. The detail of that state is the file's offset in log.
type heldFiles struct {
	env   *engine.Receiving
	roots *rootTable

	// log has each file. None before the offset first is still held.
	log   spill.Log
	first int64
	// unclaimed has one held file of each directory in which some are held for no root, but because another job is at work there.
	unclaimed map[string]string
	// rerunFollows is set at the end of the job, if the client will run it again for the sets that have changed.
	rerunFollows bool
}

// close leaves the files that are still held for a rerun.
func (h *heldFiles) close(ctx context.Context) {
	_ = h.each(ctx, func(f heldFile) error { // The next job finds what is missed here as a leftover.
		h.keepForResume(ctx, f)
		return nil
	})
	h.log.Close()
}

func (h *heldFiles) add(f heldFile) error {
	offset, err := h.log.Append(f.marshal())
	if err != nil {
		return err
	}
	return h.env.Ledger.Set(f.Path, listing.StateHeld, offset)
}

// noteIfUnclaimed takes a held file that replaces another. The last swap commits it if no root has claimed it by then.
func (h *heldFiles) noteIfUnclaimed(path string) error {
	holder, err := h.roots.holderOf(path)
	if holder == nil {
		dir, _ := job.Split(path)
		h.unclaimed[dir] = path
	}
	return err
}

// heldFileAt returns the file at an offset of a log, and the offset of the next one.
func heldFileAt(log *spill.Log, offset int64) (_ heldFile, next int64, err error) {
	record, next, err := log.At(offset)
	if err != nil {
		return heldFile{}, 0, err
	}
	name, entry, _ := strings.Cut(string(record), "\x00")
	e, err := wire.UnmarshalEntry([]byte(entry))
	if err != nil {
		return heldFile{}, 0, err
	}
	return heldFile{storage.Staged{Path: e.Path, Name: name}, e}, next, nil
}

func (h *heldFiles) hiddenPathAt(offset int64) (string, error) {
	f, _, err := heldFileAt(&h.log, offset)
	return f.HiddenPath(), err
}

// each visits the files that are still held.
func (h *heldFiles) each(ctx context.Context, visit func(heldFile) error) error {
	return h.eachFrom(ctx, 0, visit)
}

// eachFrom is each for the files from an offset of the log on.
func (h *heldFiles) eachFrom(ctx context.Context, offset int64, visit func(heldFile) error) error {
	for offset = max(offset, h.first); offset < h.log.End(); {
		f, next, err := heldFileAt(&h.log, offset)
		if err != nil {
			return err
		}
		fileState, _, err := h.env.Ledger.Get(f.Path)
		if err == nil && fileState == listing.StateHeld {
			err = visit(f)
		} else if err == nil && offset == h.first {
			h.first = next
		}
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		offset = next
	}
	return nil
}

// commit gives held files their final names, durably.
func (h *heldFiles) commit(ctx context.Context, files []heldFile) (fatal error) {
	staged := make([]storage.Staged, len(files))
	for i, f := range files {
		staged[i] = f.Staged
	}
	for i, err := range h.env.Dest.Commit(ctx, staged) {
		fatal = cmp.Or(fatal, h.end(ctx, files[i], err))
	}
	return fatal
}

// end reports the outcome of a file that is no longer held. The failure is nil if the file is in place.
func (h *heldFiles) end(ctx context.Context, f heldFile, failure error) error {
	if err := h.env.Ledger.Set(f.Path, listing.StateInPlace, 0); err != nil {
		return err
	}
	return h.env.Results.Committed(ctx, engine.Reattach(f.entry), failure)
}

// keepForResume keeps a complete file of any size for a rerun. One without data of its own is discarded, since it is as quickly made again.
func (h *heldFiles) keepForResume(ctx context.Context, f heldFile) {
	if f.entry.HasData() && !f.entry.SharesEarlier && h.env.Resumer != nil {
		h.env.Resumer.KeepForResume(ctx, f.Staged, f.entry.Size)
	} else {
		h.env.Dest.Discard(ctx, f.Staged)
	}
}

// stageForResume is keepForResume for files that are sealed, but not yet staged.
func (h *heldFiles) stageForResume(ctx context.Context, files []*engine.File) {
	if len(files) == 0 {
		return
	}
	staged, errs := h.env.Dest.Stage(ctx, engine.Writers(files))
	for i, f := range files {
		if errs[i] == nil {
			h.keepForResume(ctx, heldFile{staged[i], &f.Entry})
		}
	}
}

// failAll ends the files that are still held after the last swap, and reports the sets that have failed.
func (h *heldFiles) failAll(ctx context.Context) error {
	if err := h.each(ctx, func(f heldFile) error { return h.fail(ctx, f, h.keepForResume) }); err != nil {
		return err
	}
	for _, r := range h.roots.all {
		// A set whose root is not held may have no held file whose failure would tell the user of it.
		if _, changed := errors.AsType[changedError](r.cause); changed && !r.hasNew && !r.done && !r.destOnly {
			h.reportFailedRoot(ctx, r)
		}
	}
	return nil
}

// fail ends one held file. It has failed or is left to a later job, unless its set is kept by --update or skipped.
// It passes the file to keep if a rerun can use it.
func (h *heldFiles) fail(ctx context.Context, f heldFile, keep func(context.Context, heldFile)) error {
	holder, errHolder := h.roots.holderOf(f.Path)
	roots, err := h.roots.naming(f.Path)
	if err := cmp.Or(errHolder, err); err != nil {
		return err
	}
	if slices.ContainsFunc(roots, func(r *root) bool { return r.newer }) {
		h.env.Dest.Discard(ctx, f.Staged)
		return h.env.Results.Spare(ctx, engine.Reattach(f.entry))
	}
	var cause error
	if holder != nil {
		cause = holder.failure()
	}
	if isSkipped(cause) {
		h.env.Dest.Discard(ctx, f.Staged)
		return h.env.Results.Skip(ctx, engine.Reattach(f.entry))
	}
	f.entry.Waiting = h.leavesToLaterJob(cause)
	// A job that succeeds must leave nothing behind, and every rerun would refuse mixed versions again.
	if _, mixed := errors.AsType[mixedError](cause); mixed || f.entry.Waiting && h.env.Spec.Settle > 0 {
		h.env.Dest.Discard(ctx, f.Staged)
	} else {
		keep(ctx, f)
	}
	return h.end(ctx, f, heldBackError(cause, holder != nil && holder.path == f.Path))
}

// leavesToLaterJob reports whether a set that is held back for a cause counts as waiting, which is no failure.
func (h *heldFiles) leavesToLaterJob(cause error) bool {
	_, changed := errors.AsType[changedError](cause)
	return errors.Is(cause, errUnsettled) || changed && (h.env.Spec.Settle > 0 || h.rerunFollows)
}

// reportFailedRoot reports a root that is held back, and of which no new version is held.
func (h *heldFiles) reportFailedRoot(ctx context.Context, r *root) {
	e := &job.Entry{Path: r.path, Waiting: h.leavesToLaterJob(r.failure())}
	h.env.Results.Record(ctx, e, engine.Failed, heldBackError(r.failure(), true).Detail())
}

// heldBackError is the failure of a root or a member whose set is not swapped. The cause may be nil.
func heldBackError(cause error, isRoot bool) *job.Error {
	e := &job.Error{Cause: "the old version is kept, so that its set stays whole", Remedy: "see to that and run the same command again"}
	if isRoot {
		e.Cause = "the root is held back, so that it never stands without its members"
	}
	if cause != nil {
		e.Cause += ": " + cause.Error()
	}
	return e
}
