package engine

import (
	"cmp"
	"context"
	"slices"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/store"
	"haul/internal/wire"
)

// sortedBatch is a batch of sealed files, by what becomes of them.
type sortedBatch struct {
	// held wait for a root. The others replace a file, or have a new name.
	held, replacing, fresh []*inFile
}

// publish is the receiver's publishBatch, but for what has to wait.
func (k *keeper) publish(ctx context.Context, batch []*inFile) error {
	k.publishing.Lock()
	defer k.publishing.Unlock()
	if !k.sighted {
		replaces := func(f *inFile) bool { return f.replaces }
		k.early = append(k.early, filtered(batch, replaces)...)
		batch = slices.DeleteFunc(slices.Clone(batch), replaces)
	}
	sorted, err := k.sort(ctx, batch)
	var near []*inFile
	if err == nil {
		near, err = k.nearRoots(sorted.replacing)
	}
	if err == nil && len(near) > 0 {
		var held *heldLocks
		held, err = k.lock(ctx, pathsOf(near), true)
		if err == nil {
			defer held.release()
			sorted, err = k.sort(ctx, batch) // a root may have appeared
		}
	}
	if err == nil && len(sorted.replacing) > 0 {
		err = k.flushNoted()
	}
	if err == nil {
		near, err = k.nearRoots(sorted.fresh)
	}
	if err != nil {
		k.leaveSealed(batch)
		return err
	}
	isNear := make(map[*inFile]bool, len(near))
	for _, f := range near {
		isNear[f] = true
	}
	free := append(sorted.replacing, filtered(sorted.fresh, func(f *inFile) bool { return !isNear[f] })...)
	return cmp.Or(k.publishBatch(free), k.parkOrPlace(ctx, sorted.held, near), k.sampleTime(slices.Concat(near, sorted.replacing)))
}

func filtered(files []*inFile, keep func(*inFile) bool) []*inFile {
	return slices.DeleteFunc(slices.Clone(files), func(f *inFile) bool { return !keep(f) })
}

func (k *keeper) sort(ctx context.Context, batch []*inFile) (sorted sortedBatch, err error) {
	for _, f := range batch {
		wait, err := k.mustWait(ctx, f)
		switch {
		case err != nil:
			return sorted, err
		case wait:
			sorted.held = append(sorted.held, f)
		case f.replaces:
			sorted.replacing = append(sorted.replacing, f)
		default:
			sorted.fresh = append(sorted.fresh, f)
		}
	}
	return sorted, nil
}

func (k *keeper) mustWait(ctx context.Context, f *inFile) (bool, error) {
	isRoot := f.isRoot || f.entry.Root
	if !f.replaces && k.Spec.Update {
		return isRoot, k.added.Put(f.entry.Path, spill.Value{})
	}
	// A new file may fill a gap under a standing root. That makes a mixture only if it has changed
	// since the scan, or if other members are replaced, for which the roots have been read.
	if f.replaces || f.retried {
		if err := k.survey(ctx, f.entry.Path); err != nil {
			return false, err
		}
	}
	guards, err := k.guardsOf(f.entry.Path)
	if isRoot || len(guards) > 0 || err != nil || !f.replaces {
		return isRoot || len(guards) > 0, err
	}
	if r := k.rootAt[f.entry.Path]; r != nil && !r.done {
		return true, nil
	}
	return k.hasRival(f)
}

// parkOrPlace parks the files that are held. It publishes the fresh ones, unless another job has taken
// their names. It looks for that after their flush, so that little time passes before the rename.
func (k *keeper) parkOrPlace(ctx context.Context, held, fresh []*inFile) (fatal error) {
	files := slices.Concat(held, fresh)
	if len(files) == 0 {
		return nil
	}
	parked, errs := k.storage.Park(stagedOf(files))
	fatal = k.noteTaken(files)
	var placing []*inFile
	var names []store.Parked
	for i, f := range files {
		switch {
		case errs[i] != nil:
			fatal = cmp.Or(fatal, k.fail(f, errs[i]))
		case i < len(held) || f.taken:
			fatal = cmp.Or(fatal, k.park(ctx, f, parked[i]))
		default:
			placing, names = append(placing, f), append(names, parked[i])
		}
	}
	for i, err := range k.storage.Place(names) {
		if err == nil {
			k.settle(placing[i], copied, "")
		} else {
			fatal = cmp.Or(fatal, k.fail(placing[i], err))
		}
	}
	return fatal
}

// park takes a file out of the list window, and into the keeper's own tables.
func (k *keeper) park(ctx context.Context, f *inFile, p store.Parked) error {
	isRoot := f.isRoot || f.entry.Root
	var err error
	if f.taken {
		err = k.survey(ctx, p.Path)
	} else if isRoot && f.replaces { // the survey may have passed over it for its name
		err = k.readStanding(ctx, []string{p.Path}, false)
	}
	if err == nil {
		err = k.noteParked(p, &f.entry)
	}
	if err != nil {
		k.leaveParked(p, &f.entry)
		return err
	}
	r := k.rootAt[p.Path]
	if isRoot || r != nil {
		r = k.rootFor(p.Path)
		r.fresh, r.rewritten = true, f.retried
		if f.taken || !f.replaces {
			r.firstVersion = 0
		}
		err = k.listedFiles.noteRoot(p.Path)
	}
	if err == nil && f.replaces {
		err = k.noteReplacing(p.Path, r)
	} else if err == nil {
		err = k.join(p.Path, r, false)
	}
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.expect(f)
	k.progress.Bytes += f.entry.Size - f.arrived
	k.retire(f)
	return nil
}

func (k *keeper) noteParked(p store.Parked, e *job.Entry) error {
	offset, err := k.parked.Append(slices.Concat([]byte(p.Name), []byte{0}, wire.MarshalEntry(e)))
	if err != nil {
		return err
	}
	return k.ledger.note(p.Path, isParked, offset)
}

// noteReplacing is noteChange for a parked file, which may have no root to wait for yet.
func (k *keeper) noteReplacing(path string, r *root) error {
	holder, err := k.holderOf(path)
	if dir, _ := job.Split(path); holder == nil {
		k.adrift[dir] = path
	}
	return cmp.Or(err, k.noteChange(path, r))
}
