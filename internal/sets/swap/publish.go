package swap

import (
	"cmp"
	"context"
	"slices"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

// sortedBatch is a batch of sealed files, by what becomes of them.
type sortedBatch struct {
	// toHold wait for a swap. The others replace a file, or have a new name.
	toHold, replacing, added []*engine.File
}

// Publish commits the files of a batch that need not wait for a swap, and holds the others.
func (p *publisher) Publish(ctx context.Context, batch []*engine.File) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.mayReplace {
		p.early = append(p.early, where(batch, func(f *engine.File) bool { return f.Replaces })...)
		batch = where(batch, func(f *engine.File) bool { return !f.Replaces })
	}
	sorted, err := p.sort(ctx, batch)
	var replacingNearRoots, addedNearRoots, addedElsewhere []*engine.File
	if err == nil {
		replacingNearRoots, _, err = p.listed.splitNearRoots(sorted.replacing)
	}
	if err == nil && len(replacingNearRoots) > 0 {
		var locks *heldLocks
		locks, err = p.locks.acquire(ctx, pathsOf(replacingNearRoots), true)
		if err == nil {
			defer locks.release(ctx)
			sorted, err = p.sort(ctx, batch) // Another job may have put up a root before this one had the locks.
		}
	}
	if err == nil && len(sorted.replacing) > 0 {
		err = p.unsynced.sync(ctx)
	}
	if err == nil {
		addedNearRoots, addedElsewhere, err = p.listed.splitNearRoots(sorted.added)
	}
	if err != nil {
		p.held.stageForResume(context.WithoutCancel(ctx), batch)
		return err
	}
	return cmp.Or(
		p.Plain.Publish(ctx, slices.Concat(sorted.replacing, addedElsewhere)),
		p.holdOrCommit(ctx, sorted.toHold, addedNearRoots),
		p.dest.sampleTime(ctx, slices.Concat(addedNearRoots, sorted.replacing)),
	)
}

func pathsOf(files []*engine.File) []string {
	paths := make([]string, len(files))
	for i, f := range files {
		paths[i] = f.Entry.Path
	}
	return paths
}

func (p *publisher) sort(ctx context.Context, batch []*engine.File) (sorted sortedBatch, err error) {
	for _, f := range batch {
		hold, err := p.mustHold(ctx, f)
		switch {
		case err != nil:
			return sorted, err
		case hold:
			sorted.toHold = append(sorted.toHold, f)
		case f.Replaces:
			sorted.replacing = append(sorted.replacing, f)
		default:
			sorted.added = append(sorted.added, f)
		}
	}
	return sorted, nil
}

// mustHold is true for a root, for a member of an existing root, and for a file that replaces a root.
func (p *publisher) mustHold(ctx context.Context, f *engine.File) (bool, error) {
	path := f.Entry.Path
	if !f.Replaces && p.Spec.Update {
		return IsRoot(f), p.updates.noteAdded(path)
	}
	// A new file may fill a gap under an existing root. That mixes versions only if the file has changed
	// since the scan, or if other members are replaced, in which case the roots have been read already.
	// It also does if the job skips an old member, which may be yet to be listed.
	if f.Replaces || f.Retried || skipsFiles(p.Spec) {
		if err := p.finder.findFor(ctx, path); err != nil {
			return false, err
		}
	}
	roots, err := p.roots.naming(path)
	switch {
	case err != nil:
		return false, err
	case IsRoot(f) || len(roots) > 0:
		return true, nil
	case !f.Replaces:
		return false, nil
	}
	if r := p.roots.byPath[path]; r != nil && !r.done || isTaken(f) {
		return true, nil
	}
	mayBeMember, err := p.offline.anyAbove(path)
	if mayBeMember || err != nil {
		return mayBeMember, err
	}
	// Another job may be making a set here. If both replaced each other's files as they came, neither would ever have a whole set.
	return p.locks.isContendedAbove(path)
}

// holdOrCommit holds some files. It commits the added ones, unless another job has taken their names.
// It looks for that after they are staged, so that little time passes between the look and the commit.
func (p *publisher) holdOrCommit(ctx context.Context, toHold, added []*engine.File) (fatal error) {
	files := slices.Concat(toHold, added)
	if len(files) == 0 {
		return nil
	}
	staged, errs := p.Dest.Stage(ctx, engine.Writers(files))
	taken, fatal := FindTaken(ctx, p.Receiving, files)
	for _, f := range taken {
		fatal = cmp.Or(fatal, p.copies.noteContended(f.Entry.Path))
	}
	var toCommit []*engine.File
	var names []storage.Staged
	for i, f := range files {
		switch {
		case errs[i] != nil:
			fatal = cmp.Or(fatal, p.Results.Fail(ctx, f, errs[i]))
		case i < len(toHold) || isTaken(f):
			fatal = cmp.Or(fatal, p.hold(ctx, f, staged[i]))
		default:
			toCommit = append(toCommit, f)
			names = append(names, staged[i])
		}
	}
	for i, err := range p.Dest.Commit(ctx, names) {
		fatal = cmp.Or(fatal, p.Results.Committed(ctx, toCommit[i], err))
	}
	return fatal
}

// FindTaken returns the new files of a batch whose names another job has taken since they were compared.
// It marks them as replacing that job's files, which a root may name by now. Like a commit, it is not interrupted.
func FindTaken(ctx context.Context, env *engine.Receiving, files []*engine.File) (taken []*engine.File, err error) {
	added := where(files, func(f *engine.File) bool { return !f.Replaces && f.Entry.Part == nil })
	if len(added) == 0 {
		return nil, nil
	}
	items, err := statNow(context.WithoutCancel(ctx), env, pathsOf(added)...)
	for i, existing := range items {
		if existing != nil && existing.Kind != job.Dir {
			added[i].Replaces = true
			added[i].Flags |= flagTaken
			taken = append(taken, added[i])
		}
	}
	return taken, err
}

// hold takes a staged file out of the engine's list window, and adds it to the groups of the roots that it concerns.
func (p *publisher) hold(ctx context.Context, f *engine.File, staged storage.Staged) error {
	file, path := heldFile{staged, &f.Entry}, staged.Path
	var err error
	if isTaken(f) {
		err = p.finder.findFor(ctx, path)
	} else if IsRoot(f) && f.Replaces { // The search may have missed the old version, if it is not named like a root.
		err = p.finder.read(ctx, []string{path}, false)
	}
	if err == nil {
		err = p.held.add(file)
	}
	if err != nil {
		p.held.keepForResume(ctx, file)
		return err
	}
	r := p.roots.byPath[path]
	if IsRoot(f) || r != nil {
		r = p.roots.add(path)
		r.hasNew, r.rewritten = true, f.Retried
		if isTaken(f) || !f.Replaces {
			r.firstVersion = 0
		}
		err = p.listed.noteRoot(path)
	}
	if err == nil && f.Replaces {
		err = cmp.Or(p.held.noteIfUnclaimed(path), p.offline.noteReplacing(path))
	}
	if err == nil {
		err = p.roots.noteWrite(path, r, f.Replaces)
	}
	if err != nil {
		return err
	}
	p.Results.Detach(f)
	return nil
}
