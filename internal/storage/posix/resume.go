package posix

import (
	"cmp"
	"context"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// resumer is a storage.Resumer. It adds the methods that need the stager to those of leftovers.
type resumer struct {
	*leftovers
	stager *stager
}

func (r resumer) KeepForResume(_ context.Context, file storage.Staged, size int64) {
	r.stager.keepForResume(file, size)
}

func (r resumer) EndStaging(context.Context) { r.stager.end() }

// Resume carries on with the best of what other jobs have staged of this version of a file, and removes
// dead jobs' other attempts. A dead job's file is adopted. Any other is only read, so that a live job
// is never harmed, unless there is no space for a second copy and that job has long been silent.
func (r resumer) Resume(_ context.Context, e *job.Entry) (storage.Writer, ranges.Set) {
	best, found := r.bestLeftover(e)
	if !found {
		return nil, nil
	}
	if best.liveness == dead && isAdoptable(best.info) {
		f, kept := r.adopt(e, best.leftover)
		if f != nil {
			return f, kept
		}
	}
	kept := r.rangesIn(best.leftover, e.Size)
	if kept.Len() == 0 {
		return nil, nil
	}
	f, err := r.stager.create(e)
	if err == nil {
		f.basis = best.name
		return f, kept
	}
	if storage.IsNoRoom(err) && best.liveness == silent && isAdoptable(best.info) {
		return r.adopt(e, best.leftover)
	}
	return nil, nil
}

// bestLeftover chooses the one that holds the most, and of equals a dead job's.
func (r resumer) bestLeftover(e *job.Entry) (best inspected, found bool) {
	var usable []inspected
	for _, l := range r.of(e) {
		now, exists := r.inspect(l)
		switch {
		case !exists || r.heldByLiveGroup(now):
		case r.mayHoldDataOf(e, now):
			usable = append(usable, now)
		case !e.Growing && staging.SameVersion(l.name, staging.AnyState(r.tree.sharedEntry(e))):
			// The file was growing. If it still is, the next attempt takes this up.
		case now.liveness == dead:
			r.drop(l)
		}
	}
	if len(usable) == 1 {
		return usable[0], true
	}
	most := int64(-1)
	for _, l := range usable {
		held := r.rangesIn(l.leftover, e.Size).Len()
		if held > most || held == most && l.liveness == dead {
			best, most = l, held
		}
	}
	for _, l := range usable {
		if l.name != best.name && l.liveness == dead {
			r.drop(l.leftover)
		}
	}
	return best, len(usable) > 0
}

// mayHoldDataOf is true for another user's file only if root may have finished it and given it to that user.
func (r resumer) mayHoldDataOf(e *job.Entry, l inspected) bool {
	if e.Kind != job.File || !staging.IsData(l.name) || !staging.SameVersion(l.name, r.tree.localEntry(e)) {
		return false
	}
	givenAway := r.stager.metadata.preserve.Owner && l.info.Size == e.Size
	return isRemovable(l.name, l.info) && (isMine(l.info) || givenAway)
}

// rangesIn returns the ranges of a leftover that are worth checking. One that cannot be read has none.
func (r resumer) rangesIn(l leftover, size int64) (kept ranges.Set) {
	_ = r.tree.dirs.with(l.dir, func(dir *directory) error {
		fd, err := openAt(dir.fd, l.name, forReading|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer closeQuietly(fd)
		info, err := statOpen(fd)
		if err == nil && isRemovable(l.name, &info) {
			kept = keptRanges(dir, l.name, fd, info.Size, size)
		}
		return err
	})
	return kept
}

// keptRanges asks storage, which knows best what is there if it reports holes at all, and else the journal.
// Either may be wrong, as the ranges are checked and the rest is sent.
func keptRanges(dir *directory, name string, fd int, currentSize, size int64) ranges.Set {
	if size < minResumable {
		return ranges.Whole(min(currentSize, size))
	}
	kept := reportedData(fd, ranges.Range{End: min(currentSize, size)}, keptGap)
	synced := readJournal(dir.fd, name, size)
	if synced != nil && (kept.Len() == size || kept.Len() == 0) {
		return coarsen(synced, keptGap)
	}
	return kept
}

// adopt makes a dead job's file this one's, and returns the ranges that are worth checking. It returns nil if it cannot.
func (r resumer) adopt(e *job.Entry, l leftover) (storage.Writer, ranges.Set) {
	f := r.stager.adopt(e, func(*directory) string { return l.name })
	if f == nil {
		return nil, nil
	}
	r.table.mark(l, gone)
	err := f.inDir(func(dir *directory) error { return f.openAdopted(dir, l.name) })
	if err == nil && !f.keepsOpen {
		err = f.close()
	}
	if err != nil {
		f.abandon(r.tree.fail(e.Path, "take it up", err))
		return nil, nil
	}
	r.tree.space.track(f)
	return f, f.progress.written(e.Size)
}

// openAdopted opens a file that has just been renamed, adopts its journal, and finds the ranges that are worth checking.
func (f *stagedFile) openAdopted(dir *directory, formerName string) error {
	size := f.entry.Size
	if size >= minJournalled {
		former := staging.JournalName(formerName)
		f.journal.exists = renameAt(dir.fd, former, staging.JournalName(f.name)) == nil
		f.tree.discardIn(dir.path, former)
	}
	if info, err := lookAt(dir.fd, f.name); err != nil || !isAdoptable(info) {
		return errDiscarded
	}
	_ = chmodAt(dir.fd, f.name, 0o600) // The file may have been sealed with a mode that forbids writing.
	if err := f.reopen(); err != nil {
		return err
	}
	info, err := statOpen(f.fd)
	if err != nil || !isAdoptable(&info) {
		return errDiscarded
	}
	// Keep writes a small file anew instead, so that many can share one sync.
	if f.isResumable() {
		if err := f.syncAndDropCache(); err != nil {
			return err
		}
	}
	f.progress.unwritten = keptRanges(dir, f.name, f.fd, info.Size, size).Complement(size)
	err = truncate(f.fd, size)
	if info.Size < size && isErrno(err, unix.ENOSPC, unix.EDQUOT, unix.EFBIG) {
		f.needsExtending.Store(true) // Seal tries again.
		return nil
	}
	return err
}

func (f *stagedFile) OpenKept() (storage.Reader, error) { return f.openBeside(cmp.Or(f.basis, f.name)) }

func (f *stagedFile) Keep(kept storage.Reader, p []byte, offset int64) error {
	switch {
	case f.basis != "":
		return f.CopyFrom(kept, p, offset)
	case f.isResumable():
		return nil
	default: // A small file is written anew, as openAdopted has not synced it.
		return f.CopyFrom(nil, p, offset)
	}
}

// Synced goes by the journal.
func (f *stagedFile) Synced(ctx context.Context) ranges.Set {
	if f.basis != "" {
		f.copyFromBasis(ctx)
	}
	f.journal.mu.Lock()
	defer f.journal.mu.Unlock()
	synced := journalBeside(f, f.name)
	f.progress.update(func(unwritten *ranges.Set) { *unwritten = synced.Complement(f.entry.Size) })
	return synced
}

// copyFromBasis fills the file with what the other job's journal vouches for, and journals that.
func (f *stagedFile) copyFromBasis(ctx context.Context) {
	basis, err := f.OpenKept()
	if err != nil {
		return
	}
	defer basis.Close()
	for _, r := range journalBeside(f, f.basis) {
		// What is not copied is fetched. An error in writing comes again then, or with the checkpoint.
		if err := storage.Copy(ctx, f, basis, r); err != nil {
			break
		}
	}
	_ = f.Checkpoint() // Seal reports its failure.
}

// journalBeside reads the journal of a staged file that lies beside f, or of f itself.
func journalBeside(f *stagedFile, name string) (synced ranges.Set) {
	_ = f.inDir(func(dir *directory) error { // Without a journal nothing is known.
		synced = readJournal(dir.fd, name, f.entry.Size)
		return nil
	})
	return synced
}
