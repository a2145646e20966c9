package swap

import (
	"cmp"
	"context"
	"slices"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// sortedBatch is a batch of sealed files, by what becomes of them.
type sortedBatch struct {
	// held wait for a root. The others replace a file, or have a new name.
	held, replacing, fresh []*engine.File
}

// Publish commits the files of a batch that need not wait for a root, and parks the others.
func (k *publisher) Publish(ctx context.Context, batch []*engine.File) error {
	k.publishing.Lock()
	defer k.publishing.Unlock()
	if !k.sighted {
		replaces := func(f *engine.File) bool { return f.Replaces }
		k.early = append(k.early, filtered(batch, replaces)...)
		batch = slices.DeleteFunc(slices.Clone(batch), replaces)
	}
	sorted, err := k.sort(ctx, batch)
	var near []*engine.File
	if err == nil {
		near, err = k.nearRoots(sorted.replacing)
	}
	if err == nil && len(near) > 0 {
		var held *heldLocks
		held, err = k.lock(ctx, pathsOf(near), true)
		if err == nil {
			defer held.release(ctx)
			sorted, err = k.sort(ctx, batch) // a root may have appeared
		}
	}
	if err == nil && len(sorted.replacing) > 0 {
		err = k.flushNoted(ctx)
	}
	if err == nil {
		near, err = k.nearRoots(sorted.fresh)
	}
	if err != nil {
		k.leaveSealed(ctx, batch)
		return err
	}
	isNear := make(map[*engine.File]bool, len(near))
	for _, f := range near {
		isNear[f] = true
	}
	free := append(sorted.replacing, filtered(sorted.fresh, func(f *engine.File) bool { return !isNear[f] })...)
	return cmp.Or(k.Plain.Publish(ctx, free), k.parkOrPlace(ctx, sorted.held, near), k.sampleTime(ctx, slices.Concat(near, sorted.replacing)))
}

func filtered(files []*engine.File, keep func(*engine.File) bool) []*engine.File {
	return slices.DeleteFunc(slices.Clone(files), func(f *engine.File) bool { return !keep(f) })
}

func (k *publisher) sort(ctx context.Context, batch []*engine.File) (sorted sortedBatch, err error) {
	for _, f := range batch {
		wait, err := k.mustWait(ctx, f)
		switch {
		case err != nil:
			return sorted, err
		case wait:
			sorted.held = append(sorted.held, f)
		case f.Replaces:
			sorted.replacing = append(sorted.replacing, f)
		default:
			sorted.fresh = append(sorted.fresh, f)
		}
	}
	return sorted, nil
}

func (k *publisher) mustWait(ctx context.Context, f *engine.File) (bool, error) {
	isRoot := IsRoot(f)
	if !f.Replaces && k.Spec.Update {
		return isRoot, k.added.Put(f.Entry.Path, spill.Value{})
	}
	// A new file may fill a gap under a standing root. That makes a mixture only if it has changed
	// since the scan, or if other members are replaced, for which the roots have been read.
	if f.Replaces || f.Retried {
		if err := k.survey(ctx, f.Entry.Path); err != nil {
			return false, err
		}
	}
	guards, err := k.guardsOf(f.Entry.Path)
	if isRoot || len(guards) > 0 || err != nil || !f.Replaces {
		return isRoot || len(guards) > 0, err
	}
	if r := k.rootAt[f.Entry.Path]; r != nil && !r.done {
		return true, nil
	}
	return k.hasRival(f)
}

// parkOrPlace parks the files that are held. It publishes the fresh ones, unless another job has taken
// their names. It looks for that after their flush, so that little time passes before the rename.
func (k *publisher) parkOrPlace(ctx context.Context, held, fresh []*engine.File) (fatal error) {
	files := slices.Concat(held, fresh)
	if len(files) == 0 {
		return nil
	}
	parked, errs := k.Dest.Stage(ctx, engine.Writers(files))
	fatal = k.noteTaken(ctx, files)
	var placing []*engine.File
	var names []storage.Staged
	for i, f := range files {
		switch {
		case errs[i] != nil:
			fatal = cmp.Or(fatal, k.Results.Fail(ctx, f, errs[i]))
		case i < len(held) || isTaken(f):
			fatal = cmp.Or(fatal, k.park(ctx, f, parked[i]))
		default:
			placing, names = append(placing, f), append(names, parked[i])
		}
	}
	for i, err := range k.Dest.Commit(ctx, names) {
		fatal = cmp.Or(fatal, k.Results.Committed(ctx, placing[i], err))
	}
	return fatal
}

// park takes a file out of the list window, and into the publisher's own tables.
func (k *publisher) park(ctx context.Context, f *engine.File, p storage.Staged) error {
	isRoot := IsRoot(f)
	var err error
	if isTaken(f) {
		err = k.survey(ctx, p.Path)
	} else if isRoot && f.Replaces { // the survey may have passed over it for its name
		err = k.readStanding(ctx, []string{p.Path}, false)
	}
	if err == nil {
		err = k.noteParked(p, &f.Entry)
	}
	if err != nil {
		k.leaveParked(ctx, p, &f.Entry)
		return err
	}
	r := k.rootAt[p.Path]
	if isRoot || r != nil {
		r = k.rootFor(p.Path)
		r.fresh, r.rewritten = true, f.Retried
		if isTaken(f) || !f.Replaces {
			r.firstVersion = 0
		}
		err = k.listedFiles.noteRoot(p.Path)
	}
	if err == nil && f.Replaces {
		err = k.noteReplacing(p.Path, r)
	} else if err == nil {
		err = k.join(p.Path, r, false)
	}
	if err != nil {
		return err
	}
	k.Results.Detach(f)
	return nil
}

func (k *publisher) noteParked(p storage.Staged, e *job.Entry) error {
	offset, err := k.parked.Append(slices.Concat([]byte(p.Name), []byte{0}, wire.MarshalEntry(e)))
	if err != nil {
		return err
	}
	return k.Ledger.Set(p.Path, engine.StateHeld, offset)
}

// noteReplacing is noteChange for a parked file, which may have no root to wait for yet.
func (k *publisher) noteReplacing(path string, r *root) error {
	holder, err := k.holderOf(path)
	if dir, _ := job.Split(path); holder == nil {
		k.adrift[dir] = path
	}
	return cmp.Or(err, k.noteChange(path, r))
}
