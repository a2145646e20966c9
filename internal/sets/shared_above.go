package sets

import (
	"context"
	"io/fs"
	"path"
	"strings"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
)

// findSharedAbove keeps the members that roots in the directories above the sets name, as a virtual
// dataset over several runs does. Read has the directories that have been searched, and gains these.
//
// Those directories may be large and another's. So only files that are named as roots
// are read, their own members are not opened, and what cannot be read is passed over.
func (v *inventory) findSharedAbove(ctx context.Context, read map[string]bool) error {
	for _, s := range v.sets {
		whole := s.Tree.In("")
		for _, dir := range dirsAbove(whole, path.Dir(s.String())) {
			if read[dir] {
				continue
			}
			read[dir] = true
			if err := v.keepNamedByAllIn(ctx, whole, dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// dirsAbove returns the directories above one, from the nearest, as far as the tree reaches.
func dirsAbove(whole storage.SetTree, dir string) (dirs []string) {
	var last string
	for {
		above, err := whole.Locate(dir + "/..")
		if err != nil || above == dir {
			return dirs
		}
		// A relative path can climb without end, so the top is known by being its own parent.
		place, err := whole.Place(path.Join(above, "any"))
		if err != nil || place == last {
			return dirs
		}
		dirs, dir, last = append(dirs, above), above, place
	}
}

// keepNamedByAllIn reads each file of a directory that is named as roots are.
func (v *inventory) keepNamedByAllIn(ctx context.Context, whole storage.SetTree, dir string) (err error) {
	_ = whole.ListSome(dir, fileset.NamedLikeRoot, func(name string, isDir bool) error { // A directory above need not be readable.
		if !isDir {
			err = v.keepNamedBy(ctx, Set{Tree: whole, Root: path.Join(dir, name)})
		}
		return err
	})
	return err
}

// keepNamedBy keeps the members that another root names. A root that the user has named goes all the
// same, with a notice, since old steps are commonly removed from under the list of a series.
func (v *inventory) keepNamedBy(ctx context.Context, other Set) error {
	if own, err := v.leadsToOwn(other); own || err != nil {
		return err
	}
	var shared []string
	var lostRoot string
	walker := fileset.Walker{Tree: rootAlone{other.Tree, other.Root}}
	_, _ = walker.Walk(ctx, other.Root, func(m fileset.Member) error {
		place, err := other.Tree.Place(m.Path)
		if err != nil || m.Incidental {
			return nil // Its directory does not exist, or it is not named.
		}
		if v.namedRoots[place] {
			lostRoot = m.Path
		} else if _, own, _ := v.own.Get(place); own { // A failed table fails the removal too.
			shared = append(shared, m.Path)
		}
		return nil
	})
	for _, member := range shared {
		if err := v.keepWhole(ctx, other.Tree, member); err != nil {
			return err
		}
	}
	if len(shared) > 0 {
		v.keepingRoots = append(v.keepingRoots, other.Root)
	}
	if lostRoot != "" {
		return v.notice(other.Root, "it names "+job.Printable(lostRoot)+", and is incomplete without that")
	}
	return context.Cause(ctx)
}

// keepWhole keeps a file, and its members if it is a root.
func (v *inventory) keepWhole(ctx context.Context, tree storage.SetTree, name string) error {
	_, err := Set{Tree: tree, Root: name}.WalkIfRoot(ctx, func(m fileset.Member) error { return v.keep(tree, m.Path) })
	if err != nil {
		return err
	}
	return v.keep(tree, name)
}

// rootAlone is a tree in which only one root and its sidecars can be opened. A walk of it gives the root's own names.
type rootAlone struct {
	storage.SetTree
	root string
}

func (t rootAlone) Open(name string) (fileset.File, error) {
	if !strings.HasPrefix(name, t.root) {
		return nil, fs.ErrNotExist
	}
	return t.SetTree.Open(name)
}
