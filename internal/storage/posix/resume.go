package posix

import (
	"context"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// resumable is the least of an unfinished file that is worth checking instead of sending again.
const resumable = 1 << 20

// Resume carries on with the best of what other jobs have staged of this version of a file, and
// removes dead jobs' other attempts. It returns nil, or the file and the ranges that may be right
// already. Nothing in them is to be trusted unchecked.
//
// A dead job's file is adopted. Any other is only read, so that a live job is never harmed.
func (d *Dest) Resume(ctx context.Context, e *job.Entry) (storage.Writer, ranges.Set) {
	best, found := d.bestLeftover(e)
	if !found {
		return nil, nil
	}
	if best.fate == ended && adoptable(best.item) {
		if f := d.adopt(e, best.leftover); f != nil {
			return f, f.writtenRanges()
		}
	}
	f, kept, err := d.borrow(e, best.leftover)
	if storage.IsNoRoom(err) && best.fate == silent && adoptable(best.item) {
		f = d.adopt(e, best.leftover)
	}
	switch {
	case f == nil:
		return nil, nil
	case f.resumed:
		return f, f.writtenRanges()
	default:
		return f, kept
	}
}

// bestLeftover chooses the one that holds the most, and of equals a dead job's.
func (d *Dest) bestLeftover(e *job.Entry) (best inspected, found bool) {
	var usable []inspected
	for _, l := range d.leftoversOf(e) {
		now, there := d.inspect(l)
		switch {
		case !there || d.heldByLiveShards(now):
		case d.mayHoldDataOf(e, now):
			usable = append(usable, now)
		case now.fate == ended:
			d.dropLeftover(l, now.item)
		}
	}
	if len(usable) == 1 {
		return usable[0], true
	}
	most := int64(-1)
	for _, l := range usable {
		if held := d.rangesIn(l.leftover, e.Size).Len(); held > most || held == most && l.fate == ended {
			best, most = l, held
		}
	}
	for _, l := range usable {
		if l.name != best.name && l.fate == ended {
			d.dropLeftover(l.leftover, l.item)
		}
	}
	return best, len(usable) > 0
}

// mayHoldDataOf is true for another user's file only if root may have finished it and given it to that user.
func (d *Dest) mayHoldDataOf(e *job.Entry, l inspected) bool {
	if e.Kind != job.File || !strings.HasSuffix(l.name, dataSuffix) || !sameVersion(l.name, d.stagedAs(e)) {
		return false
	}
	givenAway := d.spec.Preserve.Owner && l.item.Size == e.Size
	return isRemovable(l.name, l.item) && (isMine(l.item) || givenAway)
}

// rangesIn returns those of a leftover that are worth checking. One that cannot be read has none.
func (d *Dest) rangesIn(l leftover, size int64) (kept ranges.Set) {
	_ = d.dirs.with(l.dir, func(dir *directory) error {
		fd, err := openAt(dir.fd, l.name, forReading|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer closeQuietly(fd)
		have, err := statOpen(fd)
		if err == nil && isRemovable(l.name, &have) {
			kept = keptRanges(dir, l.name, fd, have.Size, size)
		}
		return err
	})
	return kept
}

// keptRanges asks storage, which knows best what is there if it can tell holes at all, and else the journal.
// Either may be wrong, as the ranges are checked and the rest is sent.
func keptRanges(dir *directory, name string, fd int, have, size int64) ranges.Set {
	if size < resumable {
		return ranges.Whole(min(have, size))
	}
	kept := reportedData(fd, ranges.Range{End: min(have, size)}, keptGap)
	if flushed := readJournal(dir.fd, name, size); flushed != nil && (kept.Len() == size || kept.Len() == 0) {
		return coarsen(flushed, keptGap)
	}
	return kept
}

// borrow stages a new file that is filled from another job's as far as that proves right. It returns nil if there is nothing to gain.
func (d *Dest) borrow(e *job.Entry, lender leftover) (_ *stagedFile, kept ranges.Set, err error) {
	kept = d.rangesIn(lender, e.Size)
	if kept.Len() == 0 {
		return nil, nil, nil
	}
	f, err := d.stage(e)
	if err != nil {
		return nil, nil, err
	}
	f.lender = lender.name
	return f, kept, nil
}

// adopt makes a dead job's file this one's, or else returns nil.
func (d *Dest) adopt(e *job.Entry, l leftover) *stagedFile {
	d.takeLease()
	f := &stagedFile{dest: d, entry: e, fd: -1, resumed: true}
	d.changed.Store(true)
	err := d.change(e.Path, func(dir *directory, _ string) error {
		// Of two jobs that try at once, the rename chooses one.
		own := stagingName(dir.id, d.stagedAs(e), dataSuffix)
		if err := renameAt(dir.fd, l.name, own); err != nil {
			return err
		}
		forsaken.Delete(l.name)
		f.name, f.volume = own, d.volumeOf(dir)
		return nil
	})
	if err != nil {
		return nil
	}
	d.leftovers.mark(l, gone)
	err = d.at(e.Path, func(dir *directory, _ string) error { return f.takeStock(dir, l.name) })
	if err == nil && !f.held {
		err = f.close()
	}
	if err != nil {
		f.fail(d.fail(e.Path, "take it up", err))
		return nil
	}
	d.room.add(f)
	return f
}

// adoptable is false for another user's file, even for root: that user could change it after its check.
func adoptable(item *storage.Info) bool {
	return item.Kind == job.File && item.Links == 1 && isMine(item)
}

// takeStock opens a file that has just been renamed, and finds the ranges that are worth checking.
func (f *stagedFile) takeStock(dir *directory, formerName string) error {
	size := f.entry.Size
	if size >= journalled {
		f.hasJournal = renameAt(dir.fd, journalName(formerName), journalName(f.name)) == nil
		f.dest.discard(storage.Staged{Path: f.entry.Path, Name: journalName(formerName)})
	}
	if item, err := lookAt(dir.fd, f.name); err != nil || !adoptable(item) {
		return errDiscarded
	}
	_ = chmodAt(dir.fd, f.name, 0o600) // it may have been sealed
	if err := f.reopen(); err != nil {
		return err
	}
	have, err := statOpen(f.fd)
	if err != nil || !adoptable(&have) {
		return errDiscarded
	}
	// The cache may hold pages that failed to reach storage, and that no flush would write again.
	// A small file is written anew instead, so that many can share one flush.
	if size >= resumable && f.dest.needsFlush(f.volume) {
		if err := f.flush(); err != nil {
			return err
		}
		dropCached(f.fd)
	}
	f.unwritten = keptRanges(dir, f.name, f.fd, have.Size, size).Complement(size)
	err = uninterrupted(func() error { return unix.Ftruncate(f.fd, size) })
	if have.Size < size && isAny(err, unix.ENOSPC, unix.EDQUOT, unix.EFBIG) {
		f.skipped.Store(true) // Seal tries again
		return nil
	}
	return err
}

func (f *stagedFile) OpenKept() (storage.Reader, error) {
	if f.lender != "" {
		return f.openBeside(f.lender)
	}
	return f.Open()
}

func (f *stagedFile) Keep(kept storage.Reader, p []byte, offset int64) error {
	switch {
	case f.lender != "":
		return f.CopyFrom(kept, p, offset)
	case f.entry.Size < resumable && !storage.IsZero(p):
		return f.writeAt(p, offset)
	case f.entry.Size < resumable:
		return f.Zero(ranges.Range{Start: offset, End: offset + int64(len(p))})
	default:
		return nil
	}
}

// copyFromLender fills a borrowing file with what the other job's journal vouches
// for, and journals that, for a source that cannot check it chunk by chunk.
func (f *stagedFile) copyFromLender() {
	if f.lender == "" {
		return
	}
	lent, err := f.OpenKept()
	if err != nil {
		return
	}
	defer lent.Close()
	var flushed ranges.Set
	_ = f.dest.at(f.entry.Path, func(dir *directory, _ string) error { // without a journal nothing is known
		flushed = readJournal(dir.fd, f.lender, f.entry.Size)
		return nil
	})
	for _, r := range flushed {
		// What is not copied is fetched. An error in writing comes again then, or with the checkpoint.
		if storage.Copy(context.Background(), f, lent, r) != nil {
			break
		}
	}
	_ = f.Checkpoint() // Seal reports its failure
}

// KeepForResume is Discard, unless the file is whole or holds enough for a rerun to carry on.
func (f *stagedFile) KeepForResume() {
	if !f.isWorthKeeping() {
		f.Discard()
		return
	}
	defer f.dest.room.small.forget(f)
	_ = f.Checkpoint() // a rerun checks what is there
	_ = f.endJournal(false)
	if f.giveOver() && !f.dest.room.strand(f) {
		f.dest.KeepForResume(context.TODO(), storage.Staged{Path: f.entry.Path, Name: f.name}, f.entry.Size)
	}
}

func (f *stagedFile) isWorthKeeping() bool {
	if f.entry.Size < resumable {
		return f.entry.Kind == job.File && (f.resumed || f.sealed.Load())
	}
	return f.resumed || f.writtenRanges().Len() >= resumable
}

// fail ends a file that storage has refused. What it holds is kept if the fault is not its own.
func (f *stagedFile) fail(err error) {
	f.sealed.Store(false)
	if storage.IsNoRoom(err) || storage.IsFatal(err) {
		f.dest.room.add(f)
		f.noteOverflow(err)
		f.KeepForResume()
	} else {
		f.Discard()
	}
}

// giveUp is fail for a parked file.
func (d *Dest) giveUp(p storage.Staged, err error) {
	if storage.IsNoRoom(err) {
		d.leave(p)
	} else {
		d.discard(p)
	}
}

// KeepForResume is Drop, unless the file has data for a rerun to take up. It then
// belongs to no process, so that a rerun need not wait for this one to end.
func (d *Dest) KeepForResume(ctx context.Context, p storage.Staged, size int64) {
	if size == 0 {
		d.discard(p)
	} else {
		d.leave(p)
	}
}

func (d *Dest) leave(p storage.Staged) {
	if !strings.HasSuffix(p.Name, dataSuffix) {
		d.discard(p)
		return
	}
	d.changed.Store(true)
	err := d.at(p.Path, func(dir *directory, _ string) error {
		ownerless := disowned(dir.id, p.Name)
		// This job's own sweeps must not take it for a dead job's.
		d.leftovers.add(leftover{dir.path, ownerless, spared})
		d.leftovers.add(leftover{dir.path, p.Name, spared})
		return unnoticed(dir.fd, func() error {
			noteForsaken(journalName(p.Name), renameAt(dir.fd, journalName(p.Name), journalName(ownerless)))
			err := renameAt(dir.fd, p.Name, ownerless)
			if err != nil {
				_ = setModTime(dir.fd, p.Name, letGoTime(p.Name)) // If this fails too, the file is free once this process ends.
			}
			return err
		})
	})
	noteForsaken(p.Name, err)
}
