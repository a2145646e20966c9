package sets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/store"
)

// inventory is the files of the sets that are to be moved or removed. A file is
// known by its place, so that a symlink on the way to it cannot hide that it is shared.
type inventory struct {
	sets []set
	emit func(job.SetEvent) error
	// roots has the inner ones too, and members the rest, noted with their set's index.
	roots   []file
	members paths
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

// findShared keeps what the other roots beside the sets' own name, and those beside a plotfile's directory.
func (v *inventory) findShared(ctx context.Context) error {
	read := make(map[string]bool)
	for _, s := range v.sets {
		whole, dirs := s.tree.In(""), []string{path.Dir(s.String())}
		if above, err := whole.Locate(path.Join(dirs[0], "..")); err == nil && path.Base(s.root) == plotfileRoot {
			dirs = append(dirs, above)
		}
		for _, dir := range dirs {
			if read[dir] {
				continue
			}
			read[dir] = true
			if err := v.keepForAllIn(ctx, whole, dir); err != nil {
				return err
			}
		}
	}
	for _, s := range v.sets {
		if keeper, err := v.keeperOf(s, s.root); err != nil {
			return err
		} else if keeper != "" {
			return &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: "nothing was changed, as it is itself a member of " + job.Printable(keeper), Remedy: "name that root too, or instead"}
		}
	}
	return nil
}

func (v *inventory) keepForAllIn(ctx context.Context, whole store.Tree, dir string) error {
	err := whole.List(dir, func(name string, isDir bool) error {
		if isDir {
			return nil
		}
		return v.keepFor(ctx, set{tree: whole, root: path.Join(dir, name)})
	})
	if _, worded := errors.AsType[*job.Error](err); err == nil || worded {
		return err
	}
	return cmp.Or[error](context.Cause(ctx), whole.Explain(dir, "look for other roots", err))
}

func (v *inventory) keepFor(ctx context.Context, other set) error {
	if own, err := v.leadsToOwn(other); own || err != nil {
		return err
	}
	var visitErr error
	root, err := other.walkIfRoot(ctx, func(m fileset.Member) error {
		if hidesNames(m) {
			visitErr = mayShare(m.Path, causeOf(m))
		} else if !m.Incidental {
			visitErr = v.keep(other.tree, m.Path)
		}
		return visitErr
	})
	if root.Format != "" || err != nil {
		v.keepers = append(v.keepers, other.root)
	}
	switch {
	case err == nil || visitErr != nil || ctx.Err() != nil:
		return err
	case errors.Is(err, job.ErrDiffers), fileset.NamedLikeRoot(path.Base(other.root)):
		return mayShare(other.root, job.AsError(err).Cause)
	}
	return v.notice(other.root, "it is not known whether this file shares members: "+job.AsError(err).Cause)
}

// hidesNames reports whether a member may be a root whose own members cannot be told.
func hidesNames(m fileset.Member) bool {
	unread := m.State == fileset.Empty || m.State == fileset.Truncated || m.State == fileset.Unreadable
	return m.State == fileset.Damaged || m.State == fileset.Unsupported || unread && !m.Incidental && fileset.NamedLikeRoot(path.Base(m.Path))
}

func mayShare(path, cause string) error {
	return &job.Error{Code: job.ErrDiffers, Path: path, Cause: "nothing was changed, as this file may name the same members, and " + cause,
		Remedy: "wait for its writer to finish, restore it, or move it away"}
}

func (v *inventory) notice(path, text string) error {
	return v.emit(job.SetEvent{Type: job.SetNotice, Path: path, Detail: text})
}

// leadsToOwn reports whether a file is one of the sets', or a symlink to one and so no root of its own.
func (v *inventory) leadsToOwn(other set) (bool, error) {
	places, err := placesOf(other.tree, other.root)
	for i := 0; i < len(places) && err == nil; i++ {
		var own bool
		if _, own, err = v.own.Get(places[i]); own && i > 0 {
			return true, v.notice(other.root, "this symlink stays, and what it leads to goes")
		} else if own {
			return true, nil
		}
	}
	return false, err
}

// keep has a file stay for the next of the keepers.
func (v *inventory) keep(tree store.Tree, member string) error {
	places, err := placesOf(tree, member)
	for i := 0; i < len(places) && err == nil; i++ {
		_, _, err = v.kept.Add(places[i], spill.Value{uint64(len(v.keepers))})
	}
	return err
}

// placesOf returns a name's place, and each that its symlinks lead through. What is not there has none.
func placesOf(tree store.Tree, name string) (places []string, err error) {
	const maxSymlinks = 40
	for range maxSymlinks {
		item, err := tree.Look(name)
		if err != nil {
			break
		}
		place, err := tree.Place(name)
		if places = append(places, place); err != nil || item.Kind != job.Symlink {
			return places, err
		}
		if name = path.Dir(name) + "/" + item.Target; path.IsAbs(item.Target) {
			name = item.Target
		}
		if name, err = tree.Locate(name); err != nil {
			break
		}
	}
	return places, nil
}

// keeperOf returns the root for which a file must stay, if any.
func (v *inventory) keeperOf(s set, inside string) (string, error) {
	place, err := s.tree.Place(inside)
	if err != nil {
		return "", s.tree.Explain(inside, "look it up", err)
	}
	value, kept, err := v.kept.Get(place)
	if !kept || int(value[0]) >= len(v.keepers) {
		return "", err
	}
	return v.keepers[value[0]], err
}
