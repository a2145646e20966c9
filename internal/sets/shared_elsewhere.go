package sets

import (
	"context"
	"io/fs"
	"path"
	"strings"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/sets/search"
	"haul/internal/storage"
)

// findSharedElsewhere keeps the members that roots in other directories name, as a virtual dataset over several runs does.
// Those roots may be many and another user's. So their own members are not opened, and what cannot be read is passed over.
func (v *inventory) findSharedElsewhere(ctx context.Context, finder *search.TreeSearch, tops []string) error {
	whole := v.sets[0].Tree.In("")
	var offline string
	consider := func(name string) error {
		other := Set{Tree: whole, Root: name}
		if own, err := v.leadsToOwn(other); own || err != nil {
			return err
		}
		item, err := whole.Stat(name, job.Preserve{})
		if err == nil && item.Offline {
			offline = name
			return nil
		}
		return v.keepNamedBy(ctx, other)
	}
	others := search.Visitor{Matches: func(name string) bool { return search.IsWorthReading(whole, name) }, Found: consider}
	err := v.eachInOrder(func(f setFile) error {
		return finder.Near(ctx, path.Dir(v.sets[f.set].Tree.Operand(f.path)), others)
	})
	if err == nil {
		err = finder.Around(ctx, tops, others)
	}
	if offline == "" || err != nil {
		return err
	}
	return v.notice(offline, "offline files in other directories, such as this one, are not recalled to see whether they are roots that share members")
}

// keepNamedBy keeps the members that another root names. A root that the user has named goes all the
// same, with a notice, since old steps are commonly removed from under the list of a series.
func (v *inventory) keepNamedBy(ctx context.Context, other Set) error {
	var shared []string
	var lostRoot string
	walker := fileset.Walker{Tree: rootAlone{other.Tree, other.Root}}
	_, _ = walker.Walk(ctx, other.Root, func(m fileset.Member) error {
		if m.Incidental {
			return nil
		}
		places, _ := PlacesOf(other.Tree, m.Path) // A name that cannot be looked up is none of the sets'.
		for _, place := range places {
			if v.namedRoots[place] {
				lostRoot = m.Path
				break
			}
			if _, own, _ := v.own.Get(place); own { // A failed table fails the removal too.
				shared = append(shared, m.Path)
				break
			}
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
