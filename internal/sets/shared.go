package sets

import (
	"cmp"
	"context"
	"errors"
	"path"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// findShared keeps what the other roots beside the sets' own name, and those beside a plotfile's directory.
// It refuses a set whose root is such a member. Then it turns to the directories above.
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
	return v.findSharedAbove(ctx, read)
}

func (v *inventory) keepForAllIn(ctx context.Context, whole storage.SetTree, dir string) error {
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
		if m.State == fileset.Unsupported {
			visitErr = &job.Error{Code: job.ErrDiffers, Path: m.Path, Cause: mayShareCause + causeOf(m), Remedy: "move " + job.Printable(other.root) + " away meanwhile"}
		} else if hidesNames(m) {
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
	return m.State == fileset.Damaged || unread && !m.Incidental && fileset.NamedLikeRoot(path.Base(m.Path))
}

const mayShareCause = "nothing was changed, as this file may name the same members, and "

func mayShare(path, cause string) error {
	return &job.Error{Code: job.ErrDiffers, Path: path, Cause: mayShareCause + cause,
		Remedy: "wait for its writer to finish, restore it, or move it away"}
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
func (v *inventory) keep(tree storage.SetTree, member string) error {
	places, err := placesOf(tree, member)
	for i := 0; i < len(places) && err == nil; i++ {
		_, _, err = v.kept.Add(places[i], spill.Value{uint64(len(v.keepers))})
	}
	return err
}

// placesOf returns a name's place, and each that its symlinks lead through. What is not there has none.
func placesOf(tree storage.SetTree, name string) (places []string, err error) {
	const maxSymlinks = 40
	for range maxSymlinks {
		item, err := tree.Lstat(name)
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
