package swap

import (
	"cmp"
	"context"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/spill"
)

// A likely root that the job lists, and that the destination has on tape, is not recalled. Its members are then unknown, so
// every file beside and below it counts as one. Those that the job replaces are held until the last swap. That swap withdraws
// the root while it commits them, or leaves them all as they were if one of them cannot be replaced.

// offlineRoots has what the job notes about such roots before the last swap. The zero value is ready, and it is safe for concurrent use.
type offlineRoots struct {
	// paths has the roots, and dirs their directories.
	paths spill.Queue
	dirs  dirSet
	// replacing has the held files that replace a file beside or below one of them.
	replacing spill.Queue
	// lacking has the entries whose source version has not reached the destination, until gaps takes them in.
	lacking spill.Queue
	// gaps maps a directory to one such entry at any depth below it. Only the last swap uses it.
	gaps map[string]gap
}

// gap says why the files below a directory are not all the source's. Stale is set if the destination keeps an old version of one of them.
type gap struct {
	cause error
	stale bool
}

func (o *offlineRoots) close() {
	o.paths.Close()
	o.dirs.close()
	o.replacing.Close()
	o.lacking.Close()
}

// note takes any file whose old version has been looked up.
func (o *offlineRoots) note(f *engine.File) error {
	if f.Old == nil || !f.Old.Offline || !mayBeRoot(&f.Entry) {
		return nil
	}
	return cmp.Or(o.paths.Add(f.Entry.Path), o.dirs.addDirOf(f.Entry.Path))
}

// anyAbove reports whether such a root lies beside or above a file.
func (o *offlineRoots) anyAbove(path string) (bool, error) { return o.dirs.anyAbove(path) }

// noteReplacing takes a held file that replaces another.
func (o *offlineRoots) noteReplacing(path string) error {
	if mayBeMember, err := o.anyAbove(path); !mayBeMember || err != nil {
		return err
	}
	return o.replacing.Add(path)
}

// enterOffline adds the roots on tape to the table, with the held files as their members, before the last swap.
// A rename recalls nothing, and after a crash the source still has the roots.
func (p *publisher) enterOffline(ctx context.Context) error {
	var members spill.Log
	defer members.Close()
	changesBelow := make(map[string]bool)
	err := p.offline.replacing.Drain(1, func(paths []string) error {
		for dir, _ := job.Split(paths[0]); !changesBelow[dir]; dir, _ = job.Split(dir) {
			changesBelow[dir] = true
		}
		_, err := members.Append([]byte(paths[0]))
		return err
	})
	if err != nil || len(changesBelow) == 0 {
		return err
	}
	// The first root of a directory stands for all, so that the work grows with the roots and the files, and not with their product.
	first := make(map[string]*root)
	err = p.offline.paths.Drain(1, func(paths []string) error {
		dir, _ := job.Split(paths[0])
		if !changesBelow[dir] {
			return nil
		}
		r, err := p.enterOfflineRoot(ctx, paths[0])
		if r != nil {
			first[dir] = cmp.Or(first[dir], r)
			r.joinGroupOf(first[dir])
		}
		return err
	})
	if err != nil {
		return err
	}
	return members.Each(ctx, func(member []byte) (err error) {
		for dir := string(member); dir != "." && err == nil; {
			dir, _ = job.Split(dir)
			if r := first[dir]; r != nil && r.path != string(member) {
				err = p.roots.addMember(r, string(member), true)
			}
		}
		return err
	})
}

// enterOfflineRoot returns nil for a file that is being replaced by one that is no root, and for one that --update keeps.
func (p *publisher) enterOfflineRoot(ctx context.Context, path string) (*root, error) {
	fileState, _, err := p.Ledger.Get(path)
	isReplacedByPlainFile := fileState == listing.StateHeld && p.roots.byPath[path] == nil
	if err != nil || isReplacedByPlainFile || fileState == listing.StateSpared {
		return nil, err
	}
	if err := p.finder.read(ctx, []string{path}, false); err != nil {
		return nil, err
	}
	r := p.roots.byPath[path]
	if r == nil || r.done {
		return nil, nil
	}
	r.oldIsOffline, r.isOffline = true, !r.hasNew
	r.oldHeight = maxHeight // It may name any other root, and so is withdrawn first.
	return r, nil
}

// checkOffline returns why a root on tape may not stand over the files below it, or nil. One that
// stands already is no worse off for a file that was missing before, so only the old versions that stay count for it.
func (e *evaluator) checkOffline(r *root) error {
	if !e.atEnd {
		return errNotBeforeEnd
	}
	if err := e.offline.lacking.Drain(1, func(paths []string) error { return e.noteGap(paths[0]) }); err != nil {
		return err
	}
	if found := e.offline.gaps[r.dir()]; found.stale {
		return found.cause
	}
	return nil
}

func (e *evaluator) noteGap(path string) error {
	_, cause := e.currentPath(path)
	if !isPendingError(cause) {
		return cause
	}
	_, err := e.current.Lstat(path)
	found := gap{cause: cause, stale: err == nil}
	if e.offline.gaps == nil {
		e.offline.gaps = make(map[string]gap)
	}
	for dir := path; dir != "."; {
		dir, _ = job.Split(dir)
		if known, has := e.offline.gaps[dir]; has && (known.stale || !found.stale) {
			break
		}
		e.offline.gaps[dir] = found
	}
	return nil
}

// failOfflineWithGroup fails the roots on tape in whose group another root has failed during the swap, since they may name that.
func failOfflineWithGroup(level, active []*root) {
	offline := where(level, func(r *root) bool { return r.isOffline })
	if len(offline) == 0 {
		return
	}
	propagate(active)
	for _, r := range where(offline, func(r *root) bool { return !r.groupIsReady() }) {
		r.fail(r.failure())
	}
}
