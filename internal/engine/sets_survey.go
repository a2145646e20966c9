package engine

import (
	"context"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/store"
)

// surveyBatch bounds the names of a directory that are in hand.
const surveyBatch = 1024

// survey reads the standing roots that may name a file which is about to be
// replaced or deleted: those that the sender has announced, or else those in
// its directory and above that are named as roots are.
func (k *keeper) survey(ctx context.Context, path string) error {
	if k.Spec.Sets != nil {
		announced := k.announced
		k.announced = nil
		return k.readStanding(ctx, announced)
	}
	for dir := path; dir != "."; {
		dir, _ = job.Split(dir)
		if _, surveyed, err := k.surveyed.Add(dir, spill.Value{}); surveyed || err != nil {
			return err
		}
		if err := k.surveyDir(ctx, dir); err != nil {
			return err
		}
	}
	return nil
}

// foresee lets the planner survey before it asks for data, which finds roots
// beside a member's directory too if they are listed about the same time.
func (k *keeper) foresee(ctx context.Context, files []candidate) error {
	if k == nil {
		return nil
	}
	for i := range files {
		if !files[i].differs {
			continue
		}
		k.publishing.Lock()
		err := k.survey(ctx, files[i].entry.Path)
		if k.publishing.Unlock(); err != nil {
			return err
		}
	}
	return nil
}

// lookAhead lets files be replaced once the list is complete, or half a window
// ahead of them. By then a root in a later directory has been foreseen.
func (k *keeper) lookAhead(final bool) {
	if k == nil {
		return
	}
	window := k.listWindow()
	k.mu.Lock()
	ahead := final || k.listed-k.retired >= window/2
	k.mu.Unlock()
	if !ahead || k.lookedAhead {
		return
	}
	k.publishing.Lock()
	defer k.publishing.Unlock()
	for _, f := range k.early {
		k.toPublish.add(f)
	}
	k.lookedAhead, k.sighted, k.early = true, true, nil
}

// announce notes a root that the sender has named. It lists them all before any other file.
func (k *keeper) announce(e *job.Entry) {
	if k != nil && e.Root && k.Spec.Sets != nil {
		k.publishing.Lock()
		defer k.publishing.Unlock()
		k.announced = append(k.announced, e.Path)
	}
}

func (k *keeper) surveyDir(ctx context.Context, dir string) error {
	var paths []string
	sift := func() error {
		isRoot := make([]bool, len(paths))
		store.Each(len(paths), k.dest.MetadataParallelism(), func(i int) {
			if file, err := k.tree.Open(paths[i]); err == nil {
				_, name := job.Split(paths[i])
				isRoot[i] = ctx.Err() == nil && fileset.IsRoot(name, file)
				file.Close()
			}
		})
		var roots []string
		for i, path := range paths {
			if isRoot[i] {
				roots = append(roots, path)
			}
		}
		paths = paths[:0]
		return k.readStanding(ctx, roots)
	}
	_, err := k.dest.Names(dir, func(name string) error { // a directory that cannot be listed shows no reader a root
		if _, isTop := k.tops[name]; fileset.NamedLikeRoot(name) && (dir != "." || k.tops["."] || isTop) {
			paths = append(paths, job.Join(dir, name))
		}
		if len(paths) < surveyBatch {
			return nil
		}
		return sift()
	})
	if err != nil {
		return err
	}
	return sift()
}

// readStanding notes what these roots name, and the roots among that.
func (k *keeper) readStanding(ctx context.Context, paths []string) error {
	for i := 0; i < len(paths); i++ {
		if r := k.rootAt[paths[i]]; r != nil && (r.standing || r.done) {
			continue
		}
		if _, err := k.tree.Look(paths[i]); err != nil {
			continue
		}
		r := k.rootFor(paths[i])
		r.standing = true
		var tableErr error
		// Of a root that is damaged, what could be read counts.
		top, _ := k.walker(k.tree).Walk(ctx, r.path, func(m fileset.Member) error {
			if m.Height > 0 {
				paths = append(paths, m.Path)
			}
			if m.State.Exists() && !m.Again {
				tableErr = k.guard(m.Path, r)
			}
			return tableErr
		})
		if r.oldHeight = top.Height; tableErr != nil {
			return tableErr
		}
	}
	return ctx.Err()
}

func (k *keeper) guard(path string, r *root) error {
	standing, _, err := k.ledger.lookUp(path)
	if err == nil && standing == isParked {
		var holder *root
		if holder, err = k.holderOf(path); holder != nil {
			r.changes++
			r.leader().group = holder.leader()
		}
	}
	if err != nil {
		return err
	}
	return k.addGuard(path, r)
}

// holderOf returns a root in whose group a parked file is released, or nil.
func (k *keeper) holderOf(path string) (*root, error) {
	if r := k.rootAt[path]; r != nil && r.fresh && !r.done {
		return r, nil
	}
	guards, err := k.guardsOf(path)
	if len(guards) == 0 {
		return nil, err
	}
	return guards[0], err
}
