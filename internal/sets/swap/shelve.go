package swap

import (
	"cmp"
	"context"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
)

// A root that only the destination has may be its only copy. So during its swap it is shelved, and never discarded.

// needsShelving is needsWithdrawal for such a root.
func (r *root) needsShelving() bool {
	return r.exists && r.mayShelve && !r.toDelete && r.changes > 0 && r.changes+r.additions > 1
}

// shelve leaves the root standing if it cannot be renamed. The user hears of its new members either way.
func (s *swapper) shelve(ctx context.Context, r *root) (fatal error) {
	err := s.env.Shelf.Shelve(ctx, r.path)
	if storage.IsFatal(err) {
		return err
	}
	r.shelved, r.failuresWhenShelved = err == nil, s.env.Ledger.Failures()
	return s.unsynced.add(r.dir())
}

// unshelve gives roots their names back, durably.
func unshelve(ctx context.Context, env *engine.Receiving, unsynced *unsyncedDirs, paths []string) (fatal error) {
	if len(paths) == 0 {
		return nil
	}
	for _, path := range paths {
		dir, _ := job.Split(path)
		err := env.Shelf.Unshelve(ctx, path)
		fatal = cmp.Or(fatal, env.Results.FailEntry(ctx, &job.Entry{Path: path}, err), unsynced.add(dir))
	}
	return cmp.Or(fatal, unsynced.sync(ctx))
}

// unshelveWhole restores the roots of one height whose members have all been committed.
func (s *swapper) unshelveWhole(ctx context.Context, level []*root) error {
	var paths []string
	for _, r := range level {
		if r.shelved && r.state == ready && (r.failuresWhenShelved == s.env.Ledger.Failures() || s.membersInPlace(r)) {
			r.shelved = false
			paths = append(paths, r.path)
		}
	}
	return unshelve(ctx, s.env, s.unsynced, paths)
}

// membersInPlace reports whether each member that the job lists has been committed or skipped.
func (s *swapper) membersInPlace(r *root) bool {
	inPlace := true
	err := s.roots.eachListed(r, func(path string, _ listedFile) error {
		fileState, _, err := s.env.Ledger.Get(path)
		inPlace = inPlace && fileState == listing.StateInPlace
		return err
	})
	return inPlace && err == nil
}

// finishShelved restores the roots that an earlier job has left shelved, if this one has brought
// all that their directories should hold. Otherwise their members may still be of two versions.
func (p *publisher) finishShelved(ctx context.Context, end *engine.Ending) error {
	if p.Shelf == nil || p.Spec.StageOnly {
		return nil
	}
	summary, _ := p.Results.Snapshot()
	complete := p.Ledger.Failures() == 0 && summary.Waiting == 0 && p.Spec.Sets == nil && !p.Spec.Selected
	var paths []string
	for _, path := range p.Shelf.Shelved() {
		dirPath, _ := job.Split(path)
		dir, dirErr := p.Listing.Name(dirPath)
		hidden, hiddenErr := p.Listing.Name(p.Shelf.HiddenPath(path))
		if err := cmp.Or(dirErr, hiddenErr, p.listed.noteRoot(path)); err != nil {
			return err
		}
		if hidden.IsListed() { // The source has it under that name.
			continue
		}
		r := p.roots.byPath[path]
		returns := complete && dir.IsWholeDir() && (r == nil || !r.shelved)
		if returns {
			lacks, err := p.newSwapper(end).lacksMemberOfShelved(ctx, path)
			if err != nil {
				return err
			}
			returns = !lacks
		}
		if returns {
			paths = append(paths, path)
			p.Results.Notice(path, "this root at the destination was withdrawn by another job that replaced its members, and gets its name back")
		} else {
			p.Results.Notice(path, "this root at the destination is kept as "+job.Printable(p.Shelf.HiddenPath(path))+
				", as its members may be of two versions; it gets its name back when a job whose source has them all has copied its whole directory without a failure")
		}
	}
	if len(paths) == 0 {
		return nil
	}
	defer p.OnStorage()()
	defer p.locks.dirs.dropTickets(ctx)
	locks, err := p.locks.acquire(ctx, paths, false) // The job that has shelved them may still be swapping.
	if err != nil {
		return err
	}
	defer locks.release(ctx)
	return unshelve(ctx, p.Receiving, p.unsynced, paths)
}

// lacksMemberOfShelved reports whether a shelved root names a file that the source lacks, and that may so be old or deleted.
// The job that finds the root need not have the source of the one that shelved it.
func (e *evaluator) lacksMemberOfShelved(ctx context.Context, path string) (lacks bool, err error) {
	spec := e.env.Spec
	if spec.AllowMovedMembers {
		return false, nil
	}
	var old oldMembers
	tree := withShelvedRoot{Tree: e.current, root: path, hidden: e.env.Shelf.HiddenPath(path)}
	// If the root is damaged, the names that can be read count.
	_, _ = newWalker(e.env, tree).Walk(ctx, path, func(m fileset.Member) error {
		lacks = lacks || spec.Delete && m.State == fileset.Missing
		err = e.noteIfOld(ctx, &old, m)
		return err
	})
	return lacks || old.notAtSource.count > 0, cmp.Or(err, ctx.Err())
}

// withShelvedRoot is a tree in which one shelved root opens under its own name.
type withShelvedRoot struct {
	fileset.Tree
	root, hidden string
}

func (t withShelvedRoot) Open(path string) (fileset.File, error) {
	if path == t.root {
		path = t.hidden
	}
	return t.Tree.Open(path)
}
