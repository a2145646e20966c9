package swap

import (
	"context"
	"errors"
	"slices"

	"haul/fileset"
	"haul/internal/engine"
)

// A job of one file looks at so many names beside it, and at so many members of the roots among them, at most.
const (
	maxNamesBeside   = 10_000
	maxMembersBeside = 2_000
)

var errLookedEnough = errors.New("the look for a root has ended")

// singleFile is the Publisher of a job of one file. The user has named that file, so it is replaced even if it is a member of a set.
type singleFile struct{ movedSetChecker }

// Publish tells the user if the file that it replaces is such a member.
func (s singleFile) Publish(ctx context.Context, batch []*engine.File) error {
	for _, f := range where(batch, func(f *engine.File) bool { return f.Replaces }) {
		if root := s.rootBeside(ctx, f.Entry.Path); root != "" {
			s.Results.Notice(root, "this root at the destination is no part of the job, which replaces one of its members")
		}
	}
	return s.Plain.Publish(ctx, batch)
}

// rootBeside returns a file that is named like a root, lies beside a member and names it. It is empty if none is found.
func (s singleFile) rootBeside(ctx context.Context, member string) string {
	old, err := s.Dest.Stat(ctx, member) // The job may give its file another name, so that is known by its identity.
	if old == nil || err != nil {
		return ""
	}
	var roots []string
	names := 0
	_ = s.Dest.List(ctx, ".", func(name string) error { // What cannot be listed or read gives no notice.
		if name != member && fileset.NamedLikeRoot(name) {
			roots = append(roots, name)
		}
		names++
		if names == maxNamesBeside {
			return errLookedEnough
		}
		return nil
	})
	slices.Sort(roots)
	tree := s.Swapper.Tree(ctx)
	defer tree.Close()
	opened, found := 0, false
	for _, root := range roots {
		opened++
		_, _ = newWalker(s.Receiving, tree).Walk(ctx, root, func(m fileset.Member) error {
			opened++
			item, err := tree.Lstat(m.Path)
			found = found || err == nil && item.ID == old.ID
			if found || opened >= maxMembersBeside {
				return errLookedEnough
			}
			return nil
		})
		if found {
			return root
		}
		if opened >= maxMembersBeside {
			break
		}
	}
	return ""
}
