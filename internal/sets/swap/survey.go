package swap

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// surveyBatch bounds the names of a directory that are in hand.
const surveyBatch = 1024

// survey reads the standing roots that may name a file which is about to be
// replaced or deleted: those that the sender has announced, or else those in
// its directory and above, and those that reach out of other directories.
func (k *publisher) survey(ctx context.Context, path string) error {
	if k.Spec.Sets != nil {
		unread := k.announced[k.announcedRead:]
		k.announcedRead = len(k.announced)
		return k.readStanding(ctx, slices.Clone(unread), false)
	}
	if err := k.surveyAbove(ctx, path); err != nil {
		return err
	}
	return k.surveyFarRoots(ctx)
}

func (k *publisher) surveyAbove(ctx context.Context, path string) error {
	for dir := path; dir != "."; {
		dir, _ = job.Split(dir)
		if _, surveyed, err := k.surveyed.Add(dir, spill.Value{}); surveyed || err != nil {
			return err
		}
		if err := k.surveyDir(ctx, dir, false); err != nil {
			return err
		}
	}
	return nil
}

// surveyAgain repeats the survey of those of some directories that are outdated. The caller holds their locks.
func (k *publisher) surveyAgain(ctx context.Context, dirs []string) error {
	outdated := make(map[string]bool)
	for _, dir := range dirs {
		value, _, err := k.outdated.Get(dir)
		if err == nil && value[0] != 0 {
			outdated[dir] = true
			err = k.outdated.Put(dir, spill.Value{})
		}
		if err != nil {
			return err
		}
	}
	if k.Spec.Sets != nil && len(outdated) > 0 {
		return k.readStanding(ctx, slices.DeleteFunc(slices.Clone(k.announced[:k.announcedRead]), func(path string) bool {
			dir, _ := job.Split(path)
			return !outdated[dir]
		}), true)
	}
	for dir := range outdated {
		_, surveyed, err := k.surveyed.Get(dir)
		if surveyed {
			err = k.surveyDir(ctx, dir, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// surveyDir reads the roots that stand in a directory. Again says that it has done so before.
func (k *publisher) surveyDir(ctx context.Context, dir string, again bool) error {
	var paths []string
	sift := func() error {
		roots, err := k.rootsAmong(ctx, paths)
		paths = paths[:0]
		return cmp.Or(err, k.readStanding(ctx, roots, again))
	}
	others := k.newNameSampler()
	var err error
	// A directory that cannot be listed shows no reader a root.
	_ = k.Dest.List(ctx, dir, func(name string) error {
		_, isTop := k.Listing.Tops[name]
		if (dir != "." || k.Listing.Tops["."] || isTop) && (fileset.NamedLikeRoot(name) || others.takes(name)) {
			paths = append(paths, job.Join(dir, name))
		}
		if len(paths) < surveyBatch {
			return nil
		}
		err = sift()
		return err
	})
	if err != nil {
		return err
	}
	return sift()
}

// rootsAmong opens files to see which are roots, but no version twice that is none.
func (k *publisher) rootsAmong(ctx context.Context, paths []string) (roots []string, err error) {
	versions, isRoot := make([]uint64, len(paths)), make([]bool, len(paths))
	for i, path := range paths {
		value, _, err := k.noRoots.Get(path)
		if err != nil {
			return nil, err
		}
		versions[i] = value[0]
	}
	async.Each(len(paths), k.Dest.Caps().Metadata, func(i int) {
		_, name := job.Split(paths[i])
		item, err := k.tree.Lstat(paths[i])
		if err != nil || ctx.Err() != nil || item.Version() == versions[i] || item.Offline && !fileset.NamedLikeRoot(name) {
			return
		}
		if file, err := k.tree.Open(paths[i]); err == nil {
			versions[i], isRoot[i] = item.Version(), fileset.IsRoot(name, file)
			file.Close()
		}
	})
	for i, path := range paths {
		if isRoot[i] {
			roots = append(roots, path)
		} else if err := k.noRoots.Put(path, spill.Value{versions[i]}); err != nil {
			return nil, err
		}
	}
	return roots, nil
}

// readStanding notes what these roots name, and the roots among that. With again,
// it reads those once more that have been replaced since.
func (k *publisher) readStanding(ctx context.Context, paths []string, again bool) error {
	links := standingLinks{tree: k.tree}
	for i := 0; i < len(paths); i++ {
		if r := k.rootAt[paths[i]]; r != nil && (r.done || r.readVersion != 0 && !again) {
			continue
		}
		item, err := k.tree.Lstat(paths[i])
		if err != nil {
			continue
		}
		r := k.rootFor(paths[i])
		if r.readVersion == item.Version() {
			continue
		}
		r.standing, r.readVersion = true, item.Version()
		if !again && !r.fresh {
			r.firstVersion = r.readVersion
		}
		tableErr := k.listedFiles.noteRoot(r.path)
		// Of a root that is damaged, what could be read counts.
		top, _ := k.walker(k.tree).Walk(ctx, r.path, func(m fileset.Member) error {
			if m.Height > 0 {
				paths = append(paths, m.Path)
			}
			// --update brings the members that a newer root lacks, so they must not wait for it.
			if !m.Again && (m.State.Exists() || m.State == fileset.Missing && !k.Spec.Update) {
				for _, path := range links.resolve(m.Path) {
					tableErr = cmp.Or(tableErr, k.guard(path, r, m.State.Exists()))
				}
			}
			return tableErr
		})
		if r.oldHeight = top.Height; tableErr != nil {
			return tableErr
		}
	}
	return ctx.Err()
}

// standingLinks follows the symlinks that the destination has now.
type standingLinks struct {
	tree storage.Tree
	// plainDir was the last directory found to be no symlink, and neither are those above it.
	plainDir string
}

// resolve returns the symlinks on the way to a file, and last the path that has its contents.
func (l *standingLinks) resolve(path string) []string {
	hops, _ := resolveSymlinks(path, func(prefix string) (string, error) {
		if strings.HasPrefix(l.plainDir, prefix+"/") {
			return "", nil
		}
		item, err := l.tree.Lstat(prefix)
		switch {
		case err != nil: // the path is taken as it is spelled
			return "", nil
		case item.Kind == job.Dir:
			l.plainDir = prefix + "/"
		}
		return item.Target, nil
	})
	return hops
}

// guard notes that a root names a path, once, and joins it to the others that wait for that file.
// Exists says that the destination has a version of it.
func (k *publisher) guard(path string, r *root, exists bool) error {
	_, known, err := k.guarded.Add(strconv.Itoa(r.index)+"/"+path, spill.Value{})
	if known || err != nil {
		return err
	}
	standing, _, err := k.Ledger.Get(path)
	if err == nil && standing == engine.StateHeld {
		var holder *root
		holder, err = k.holderOf(path)
		r.count(exists)
		if holder != nil {
			r.leader().group = holder.leader()
		}
	}
	if err != nil {
		return err
	}
	return k.addGuard(path, r)
}

// holderOf returns a root in whose group a parked file is released, or nil.
func (k *publisher) holderOf(path string) (*root, error) {
	if r := k.rootAt[path]; r != nil && r.fresh && !r.done {
		return r, nil
	}
	guards, err := k.guardsOf(path)
	if len(guards) == 0 {
		return nil, err
	}
	return guards[0], err
}
