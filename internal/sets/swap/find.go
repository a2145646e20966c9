package swap

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// searchBatch is how many files of a directory are opened together.
const searchBatch = 1024

// rootFinder finds the roots that exist at the destination, and enters them and their members in the rootTable.
type rootFinder struct {
	env    *engine.Receiving
	tree   storage.Tree
	listed *listedFiles
	roots  *rootTable

	// announced are the roots that a sender of sets has named. The old versions of the first announcedRead have been read.
	announced     []string
	announcedRead int
	// searched holds the directories that have been searched. stale has a value of 1 for those that another job may have changed since.
	searched, stale spill.Table
	// nonRoots has the version of each file that was opened and found to be no root.
	nonRoots spill.Table
	// interrupted is set once a search has been cut short. Its directory counts as searched by then, and a job that
	// was cut still publishes the files that it has complete. So every later findFor fails with this error.
	interrupted error
}

func (f *rootFinder) close() {
	f.searched.Close()
	f.stale.Close()
	f.nonRoots.Close()
}

// findFor reads the existing roots that may name a file which is about to be replaced or deleted. In a job of sets those are
// the announced ones. In other jobs they are those in the file's directory and above, and those that reach out of other directories.
func (f *rootFinder) findFor(ctx context.Context, path string) error {
	if f.interrupted != nil {
		return f.interrupted
	}
	if f.env.Spec.Sets != nil {
		unread := f.announced[f.announcedRead:]
		f.announcedRead = len(f.announced)
		return f.read(ctx, slices.Clone(unread), false)
	}
	if err := f.searchAbove(ctx, path); err != nil {
		return err
	}
	return f.searchFarRoots(ctx)
}

// searchAbove searches each directory above a path, unless that has been done.
func (f *rootFinder) searchAbove(ctx context.Context, path string) error {
	for dir := path; dir != "."; {
		dir, _ = job.Split(dir)
		_, searched, err := f.searched.Add(dir, spill.Value{})
		if searched || err != nil {
			return err
		}
		if err := f.searchDir(ctx, dir, false); err != nil {
			return err
		}
	}
	return nil
}

// markStale notes the locked directories in which another job may have had the lock since this one had.
func (f *rootFinder) markStale(held *heldLocks) error {
	for _, lock := range held.locks {
		if !lock.stale {
			continue
		}
		if err := f.stale.Put(lock.dir, spill.Value{1}); err != nil {
			return err
		}
	}
	return nil
}

// refresh reads the roots again in those of some directories that are stale. The caller holds their locks.
func (f *rootFinder) refresh(ctx context.Context, dirs []string) error {
	stale := make(map[string]bool)
	for _, dir := range dirs {
		value, _, err := f.stale.Get(dir)
		if err == nil && value[0] != 0 {
			stale[dir] = true
			err = f.stale.Put(dir, spill.Value{})
		}
		if err != nil {
			return err
		}
	}
	if f.env.Spec.Sets != nil && len(stale) > 0 {
		inStaleDirs := where(f.announced[:f.announcedRead], func(path string) bool {
			dir, _ := job.Split(path)
			return stale[dir]
		})
		return f.read(ctx, inStaleDirs, true)
	}
	for dir := range stale {
		_, searched, err := f.searched.Get(dir)
		if searched {
			err = f.searchDir(ctx, dir, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// searchDir reads the roots in a directory. Again says that it has done so before.
func (f *rootFinder) searchDir(ctx context.Context, dir string, again bool) error {
	var paths []string
	readBatch := func() error {
		roots, err := f.rootsAmong(ctx, paths)
		paths = paths[:0]
		return cmp.Or(err, f.read(ctx, roots, again))
	}
	tops, samples := f.env.Listing.Tops, newNameSampler(f.env.Dest.Caps())
	var err error
	// If the directory cannot be listed, no reader finds a root there either.
	_ = f.env.Dest.List(ctx, dir, func(name string) error {
		_, isTop := tops[name]
		if (dir != "." || tops["."] || isTop) && (fileset.NamedLikeRoot(name) || samples.takes(name)) {
			paths = append(paths, job.Join(dir, name))
		}
		if len(paths) < searchBatch {
			return nil
		}
		err = readBatch()
		return err
	})
	if err != nil {
		return err
	}
	return readBatch()
}

// rootsAmong opens files to see which are roots. It skips the versions that have proved to be none.
func (f *rootFinder) rootsAmong(ctx context.Context, paths []string) (roots []string, err error) {
	versions, isRoot := make([]uint64, len(paths)), make([]bool, len(paths))
	for i, path := range paths {
		value, _, err := f.nonRoots.Get(path)
		if err != nil {
			return nil, err
		}
		versions[i] = value[0]
	}
	async.Each(len(paths), f.env.Dest.Caps().Metadata, func(i int) {
		_, name := job.Split(paths[i])
		item, err := f.tree.Lstat(paths[i])
		if err != nil || ctx.Err() != nil || item.Version() == versions[i] || item.Offline && !fileset.NamedLikeRoot(name) {
			return
		}
		if file, err := f.tree.Open(paths[i]); err == nil {
			versions[i], isRoot[i] = item.Version(), fileset.IsRoot(name, file)
			file.Close()
		}
	})
	for i, path := range paths {
		if isRoot[i] {
			roots = append(roots, path)
		} else if err := f.nonRoots.Put(path, spill.Value{versions[i]}); err != nil {
			return nil, err
		}
	}
	return roots, nil
}

// read enters existing roots and their members in the table, and so also the members that are roots
// themselves. With again, it reads the roots once more that have been replaced since they were read.
func (f *rootFinder) read(ctx context.Context, paths []string, again bool) error {
	links := existingLinks{tree: f.tree}
	for i := 0; i < len(paths); i++ {
		if r := f.roots.byPath[paths[i]]; r != nil && (r.done || r.readVersion != 0 && !again) {
			continue
		}
		item, err := f.tree.Lstat(paths[i])
		if err != nil {
			continue
		}
		r := f.roots.add(paths[i])
		if r.readVersion == item.Version() {
			continue
		}
		r.exists, r.readVersion = true, item.Version()
		if !again && !r.hasNew {
			r.firstVersion = r.readVersion
		}
		tableErr := f.listed.noteRoot(r.path)
		// If the root is damaged, the members that can be read count.
		top, _ := newWalker(f.env, f.tree).Walk(ctx, r.path, func(m fileset.Member) error {
			if m.Height > 0 {
				paths = append(paths, m.Path)
			}
			// --update copies the members that a newer root lacks, so they must not wait for it.
			if !m.Again && (m.State.Exists() || m.State == fileset.Missing && !f.env.Spec.Update) {
				for _, path := range links.resolve(m.Path) {
					tableErr = cmp.Or(tableErr, f.roots.addMember(r, path, m.State.Exists()))
				}
			}
			return tableErr
		})
		r.oldHeight = top.Height
		if tableErr != nil {
			return tableErr
		}
	}
	f.interrupted = cmp.Or(f.interrupted, ctx.Err())
	return ctx.Err()
}

// existingLinks follows the symlinks that the destination has now.
type existingLinks struct {
	tree storage.Tree
	// plainDir is the last directory that was found to be no symlink, with a final slash. Those above it are none either.
	plainDir string
}

// resolve returns the symlinks on the way to a file, and last the path that has its contents.
func (l *existingLinks) resolve(path string) []string {
	hops, _ := resolveSymlinks(path, func(prefix string) (string, error) {
		if strings.HasPrefix(l.plainDir, prefix+"/") {
			return "", nil
		}
		item, err := l.tree.Lstat(prefix)
		switch {
		case err != nil: // The path is taken as it is spelled.
			return "", nil
		case item.Kind == job.Dir:
			l.plainDir = prefix + "/"
		}
		return item.Target, nil
	})
	return hops
}
