package swap

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/sets/search"
	"haul/internal/spill"
	"haul/internal/storage"
)

// rootFinder finds the roots that exist at the destination, and enters them and their members in the rootTable.
type rootFinder struct {
	env    *engine.Receiving
	tree   storage.Tree
	listed *listedFiles
	roots  *rootTable

	// announced are the roots that a sender of sets has named. The old versions of the first announcedRead have been read.
	announced     []string
	announcedRead int
	search        search.Search
	// oldDirs has the directories of the job that the destination had before, until they are searched.
	oldDirs spill.Queue
	// stale has a value of 1 for the directories that another job may have changed since they were searched.
	stale    spill.Table
	examiner *examiner
	// interrupted is set once a search has failed or been cut short. Its directory counts as searched by then, and a job that
	// was cut still publishes the files that it has complete. So every later findFor fails with this error.
	interrupted error
}

func newRootFinder(env *engine.Receiving, tree storage.Tree, listed *listedFiles, roots *rootTable) *rootFinder {
	f := &rootFinder{env: env, tree: tree, listed: listed, roots: roots, examiner: &examiner{env: env, tree: tree}}
	f.search = search.Search{List: f.list, Workers: env.Dest.Caps().Metadata, Parent: func(dir string) (string, bool) {
		parent, _ := job.Split(dir)
		return parent, dir != "."
	}}
	return f
}

func (f *rootFinder) close() {
	f.search.Close()
	f.oldDirs.Close()
	f.stale.Close()
	f.examiner.close()
}

// findFor reads the existing roots that may name a file which is about to be replaced or deleted. In a job of sets those are
// the announced ones. In other jobs they are those in the file's directory and above, and those that reach out of other directories.
func (f *rootFinder) findFor(ctx context.Context, path string) error {
	if f.interrupted == nil {
		f.interrupted = f.find(ctx, path)
	}
	return f.interrupted
}

func (f *rootFinder) find(ctx context.Context, path string) error {
	if f.env.Spec.Sets != nil {
		unread := f.announced[f.announcedRead:]
		f.announcedRead = len(f.announced)
		return f.read(ctx, slices.Clone(unread), false)
	}
	searchNear := func(path string) error {
		dir, _ := job.Split(path)
		return f.search.Near(ctx, dir, f.rootReader(ctx, false))
	}
	if err := searchNear(path); err != nil {
		return err
	}
	// A root that stays within its directory is read only once a file there is replaced.
	farRoots := search.Visitor{Matches: func(path string) bool { return f.examiner.reachesOut(ctx, path) }, Found: searchNear}
	return f.oldDirs.Drain(engine.MaxBatch, func(dirs []string) error { return f.search.Far(ctx, dirs, farRoots) })
}

// rootReader reads each root that a search finds. Again says that the directory has been searched before.
func (f *rootFinder) rootReader(ctx context.Context, again bool) search.Visitor {
	return search.Visitor{
		Matches: func(path string) bool { return f.examiner.isRoot(ctx, path) },
		Found:   func(path string) error { return f.read(ctx, []string{path}, again) },
	}
}

// list is search.Search's List. It leaves out what lies beside the job's operands.
func (f *rootFinder) list(ctx context.Context, dir string, wanted func(name string) bool, each func(name string) error) (err error) {
	tops := f.env.Listing.Tops
	listErr := f.env.Dest.List(ctx, dir, func(name string) error {
		if _, isTop := tops[name]; (dir != "." || tops["."] || isTop) && wanted(name) {
			err = each(name)
		}
		return err
	})
	if storage.IsFatal(listErr) {
		return listErr
	}
	return err // If the directory cannot be listed, no reader finds a root there either.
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
		if err := f.search.Again(ctx, dir, f.rootReader(ctx, true)); err != nil {
			f.interrupted = err
			return err
		}
	}
	return nil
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
