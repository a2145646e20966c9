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
	sets []Set
	emit func(job.SetEvent) error
	// roots includes the roots that are members of other roots. members has all other files, noted with their set's index.
	roots   []setFile
	members pathList
	// namedRoots has the places of the roots that the user has named.
	namedRoots map[string]bool
	// own holds the places of all these files. kept maps each place that must stay to an index into keepingRoots.
	own, kept    spill.Table
	keepingRoots []string
	// failures counts the files that could not be removed, and keptSets has the roots that stay whole because of them.
	failures int
	keptSets map[string]bool
}

type setFile struct {
	set    int
	path   string
	height int
}

func (v *inventory) close() {
	v.members.close()
	v.own.Close()
	v.kept.Close()
}

// collect reads all the sets. It asks choose about each member, and then about the root.
func (v *inventory) collect(ctx context.Context, choose func(s Set, m fileset.Member) (take bool, err error)) error {
	v.namedRoots = make(map[string]bool)
	for i, s := range v.sets {
		take := func(m fileset.Member) error {
			if m.State == fileset.Unsupported {
				return &job.Error{Code: job.ErrDiffers, Path: s.Tree.Operand(m.Path), Cause: "nothing was changed, as it is a member and " + FaultCause(m), Remedy: wholeDirectory}
			}
			if m.State == fileset.Damaged || m.State == fileset.Unreadable {
				return &job.Error{Code: job.ErrDiffers, Path: s.Tree.Operand(m.Path), Cause: "nothing was changed, as this member may name others and " + FaultCause(m),
					Remedy: "restore it, or move it away"}
			}
			if take, err := choose(s, m); !take || err != nil || m.Again || !m.State.Exists() {
				return err
			}
			return v.add(i, m)
		}
		root, err := s.Walk(ctx, take)
		if err == nil {
			root.Height++ // Even a root without members must count as a root.
			err = take(root)
		}
		if err != nil {
			return err
		}
		place, err := s.Tree.Place(s.Root)
		if err != nil {
			return s.Tree.Explain(s.Root, "look it up", err)
		}
		v.namedRoots[place] = true
	}
	slices.SortStableFunc(v.roots, func(a, b setFile) int { return cmp.Compare(a.height, b.height) })
	return v.findShared(ctx)
}

func (v *inventory) add(index int, m fileset.Member) error {
	tree := v.sets[index].Tree
	place, err := tree.Place(m.Path)
	if err != nil {
		return tree.Explain(m.Path, "look it up", err)
	}
	if _, known, err := v.own.Add(place, spill.Value{}); known || err != nil {
		return err
	}
	if m.Height > 0 {
		v.roots = append(v.roots, setFile{index, m.Path, m.Height})
		return nil
	}
	return v.members.add(m.Path, fmt.Sprint(index))
}

func (v *inventory) eachMember(visit func(setFile) error) error {
	return v.members.each(func(path, note string) error {
		f := setFile{path: path}
		if _, err := fmt.Sscan(note, &f.set); err != nil {
			return err
		}
		return visit(f)
	})
}

// eachInOrder visits the members, and then the roots from the innermost.
func (v *inventory) eachInOrder(visit func(setFile) error) error {
	err := v.eachMember(visit)
	for i := 0; i < len(v.roots) && err == nil; i++ {
		err = visit(v.roots[i])
	}
	return err
}

func (v *inventory) notice(path, text string) error {
	return v.emit(job.SetEvent{Type: job.SetNotice, Path: path, Detail: text})
}
