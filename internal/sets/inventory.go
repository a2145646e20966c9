package sets

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
)

// inventory is the files of the sets that are to be moved or removed. A file is
// known by its place, so that a symlink on the way to it cannot hide that it is shared.
type inventory struct {
	sets []set
	emit func(job.SetEvent) error
	// roots has the inner ones too, and members the rest, noted with their set's index.
	roots   []file
	members paths
	// namedRoots has the places of the roots that the user has named.
	namedRoots map[string]bool
	// own holds the places of all those, and kept the places that must stay, with an index into keepers.
	own, kept spill.Table
	keepers   []string
	// failures counts the files that could not be removed, and held has the roots that stay whole for them.
	failures int
	held     map[string]bool
}

type file struct {
	set    int
	path   string
	height int
}

func (v *inventory) close() {
	v.members.close()
	v.own.Close()
	v.kept.Close()
}

// gather reads all the sets. Choose may pass over or refuse each member, and then the root.
func (v *inventory) gather(ctx context.Context, choose func(s set, m fileset.Member) (take bool, err error)) error {
	v.namedRoots = make(map[string]bool)
	for i, s := range v.sets {
		take := func(m fileset.Member) error {
			if m.State == fileset.Unsupported {
				return &job.Error{Code: job.ErrDiffers, Path: s.tree.Operand(m.Path), Cause: "nothing was changed, as it is a member and " + causeOf(m), Remedy: wholeDirectory}
			}
			if m.State == fileset.Damaged || m.State == fileset.Unreadable {
				return &job.Error{Code: job.ErrDiffers, Path: s.tree.Operand(m.Path), Cause: "nothing was changed, as this member may name others and " + causeOf(m),
					Remedy: "restore it, or move it away"}
			}
			if take, err := choose(s, m); !take || err != nil || m.Again || !m.State.Exists() {
				return err
			}
			return v.take(i, m)
		}
		root, err := s.walk(ctx, take)
		if err == nil {
			root.Height++ // also for one without members
			err = take(root)
		}
		if err != nil {
			return err
		}
		place, err := s.tree.Place(s.root)
		if err != nil {
			return s.tree.Explain(s.root, "look it up", err)
		}
		v.namedRoots[place] = true
	}
	slices.SortStableFunc(v.roots, func(a, b file) int { return cmp.Compare(a.height, b.height) })
	return v.findShared(ctx)
}

func (v *inventory) take(index int, m fileset.Member) error {
	tree := v.sets[index].tree
	place, err := tree.Place(m.Path)
	if err != nil {
		return tree.Explain(m.Path, "look it up", err)
	}
	if _, known, err := v.own.Add(place, spill.Value{}); known || err != nil {
		return err
	}
	if m.Height > 0 {
		v.roots = append(v.roots, file{index, m.Path, m.Height})
		return nil
	}
	return v.members.add(m.Path, fmt.Sprint(index))
}

func (v *inventory) eachMember(visit func(file) error) error {
	return v.members.each(func(path, note string) error {
		f := file{path: path}
		if _, err := fmt.Sscan(note, &f.set); err != nil {
			return err
		}
		return visit(f)
	})
}

// eachInOrder visits the members, and then the roots from the innermost.
func (v *inventory) eachInOrder(visit func(file) error) error {
	err := v.eachMember(visit)
	for i := 0; i < len(v.roots) && err == nil; i++ {
		err = visit(v.roots[i])
	}
	return err
}

func (v *inventory) notice(path, text string) error {
	return v.emit(job.SetEvent{Type: job.SetNotice, Path: path, Detail: text})
}
