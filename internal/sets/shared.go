package sets

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/sets/search"
	"haul/internal/spill"
	"haul/internal/storage"
)

// findShared keeps the members that other roots name too. It refuses a set whose root is a member of a root beside it.
func (v *inventory) findShared(ctx context.Context) error {
	whole := v.sets[0].Tree.In("")
	beside := make(map[string]bool)
	var tops []string
	for _, s := range v.sets {
		dir := path.Dir(s.String())
		beside[dir] = true
		tops = append(tops, cmp.Or(s.Tree.Top(), "."))
		if above, err := whole.Locate(path.Join(dir, "..")); err == nil && path.Base(s.Root) == plotfileRoot {
			beside[above] = true
		}
	}
	slices.Sort(tops)
	tops = slices.Compact(tops)
	finder := search.NewTreeSearch(whole, tops, beside)
	defer finder.Close()
	neighbours := search.Visitor{
		Matches: func(string) bool { return true },
		Found:   func(name string) error { return v.keepFor(ctx, Set{Tree: whole, Root: name}) },
	}
	for _, dir := range slices.Sorted(maps.Keys(beside)) {
		if err := finder.In(ctx, dir, neighbours); err != nil {
			return err
		}
	}
	for _, s := range v.sets {
		if keptFor, err := v.keepingRoot(s, s.Root); err != nil {
			return err
		} else if keptFor != "" {
			return &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: "nothing was changed, as it is itself a member of " + job.Printable(keptFor), Remedy: "name that root too, or instead"}
		}
	}
	return v.findSharedElsewhere(ctx, finder, tops)
}

func (v *inventory) keepFor(ctx context.Context, other Set) error {
	if own, err := v.leadsToOwn(other); own || err != nil {
		return err
	}
	var visitErr error
	root, err := other.WalkIfRoot(ctx, func(m fileset.Member) error {
		if m.State == fileset.Unsupported {
			visitErr = &job.Error{Code: job.ErrDiffers, Path: m.Path, Cause: mayShareCause + FaultCause(m), Remedy: "move " + job.Printable(other.Root) + " away meanwhile"}
		} else if hidesNames(m) {
			visitErr = mayShare(m.Path, FaultCause(m))
		} else if !m.Incidental {
			visitErr = v.keep(other.Tree, m.Path)
		}
		return visitErr
	})
	if root.Format != "" || err != nil {
		v.keepingRoots = append(v.keepingRoots, other.Root)
	}
	switch {
	case err == nil || visitErr != nil || ctx.Err() != nil:
		return err
	case errors.Is(err, job.ErrDiffers), fileset.NamedLikeRoot(path.Base(other.Root)):
		return mayShare(other.Root, job.AsError(err).Cause)
	}
	return v.notice(other.Root, "it is not known whether this file shares members: "+job.AsError(err).Cause)
}

// hidesNames reports whether a member may be a root whose own members cannot be told.
func hidesNames(m fileset.Member) bool {
	unread := m.State == fileset.Empty || m.State == fileset.Truncated || m.State == fileset.Unreadable
	return m.State == fileset.Damaged || unread && !m.Incidental && fileset.NamedLikeRoot(path.Base(m.Path))
}

const mayShareCause = "nothing was changed, as this file may name the same members, and "

func mayShare(path, cause string) error {
	return &job.Error{Code: job.ErrDiffers, Path: path, Cause: mayShareCause + cause,
		Remedy: "wait for its writer to finish, restore it, or move it away"}
}

// leadsToOwn reports whether a file is one of the sets', or a symlink to one and so no root of its own.
func (v *inventory) leadsToOwn(other Set) (bool, error) {
	places, err := PlacesOf(other.Tree, other.Root)
	for i := 0; i < len(places) && err == nil; i++ {
		var own bool
		_, own, err = v.own.Get(places[i])
		if own && i > 0 {
			return true, v.notice(other.Root, "this symlink stays, and what it leads to goes")
		} else if own {
			return true, nil
		}
	}
	return false, err
}

// keep keeps a file from being removed, for the root that the caller appends to keepingRoots next.
func (v *inventory) keep(tree storage.SetTree, member string) error {
	places, err := PlacesOf(tree, member)
	for i := 0; i < len(places) && err == nil; i++ {
		_, _, err = v.kept.Add(places[i], spill.Value{uint64(len(v.keepingRoots))})
	}
	return err
}

// keepingRoot returns the root for which a file must stay, if any.
func (v *inventory) keepingRoot(s Set, inside string) (string, error) {
	place, err := s.Tree.Place(inside)
	if err != nil {
		return "", s.Tree.Explain(inside, "look it up", err)
	}
	value, kept, err := v.kept.Get(place)
	if !kept || int(value[0]) >= len(v.keepingRoots) {
		return "", err
	}
	return v.keepingRoots[value[0]], err
}
