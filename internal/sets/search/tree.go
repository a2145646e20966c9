package search

import (
	"cmp"
	"context"
	"path"

	"haul/internal/storage"
)

// TreeSearch is the Search of a command that removes files. Its paths are operands.
type TreeSearch struct {
	Search
	whole storage.SetTree
	// own has the directories that the command must be able to list. The others may be another user's.
	own map[string]bool
	// tops has the places of the directories at which Near ends.
	tops map[string]bool
	// climbed has the directories that Above has passed.
	climbed map[string]bool
}

// NewTreeSearch searches for a command that works on the trees at tops. It passes over
// a directory that cannot be listed, unless that is among own.
func NewTreeSearch(whole storage.SetTree, tops []string, own map[string]bool) *TreeSearch {
	s := &TreeSearch{whole: whole, own: own, tops: make(map[string]bool), climbed: make(map[string]bool)}
	for _, top := range tops {
		s.tops[s.placeOf(top)] = true
	}
	s.Search = Search{List: s.list, Workers: whole.Caps().IO, Parent: func(dir string) (string, bool) {
		if s.tops[s.placeOf(dir)] {
			return "", false
		}
		return s.parent(dir)
	}}
	return s
}

func (s *TreeSearch) list(_ context.Context, dir string, wanted func(string) bool, each func(string) error) error {
	var eachErr error
	err := s.whole.ListSome(dir, wanted, func(name string, isDir bool) error {
		if !isDir {
			eachErr = each(name)
		}
		return eachErr
	})
	if eachErr != nil || err == nil || !s.own[dir] {
		return eachErr
	}
	return s.whole.Explain(dir, "look for other roots", err)
}

// placeOf is the same for all spellings of a directory, and empty if that cannot be looked up.
func (s *TreeSearch) placeOf(dir string) string {
	place, _ := s.whole.Place(path.Join(dir, "any"))
	return place
}

func (s *TreeSearch) parent(dir string) (string, bool) {
	above, err := s.whole.Locate(dir + "/..")
	if err != nil {
		return "", false
	}
	// A relative path can climb without end, so the top is known by being its own parent.
	place := s.placeOf(above)
	return above, place != "" && place != s.placeOf(dir)
}

// Above is Far for all the directories above one, as far as the back end reaches.
func (s *TreeSearch) Above(ctx context.Context, top string, v Visitor) error {
	var dirs []string
	for dir, more := s.parent(top); more && !s.climbed[dir]; dir, more = s.parent(dir) {
		s.climbed[dir] = true
		dirs = append(dirs, dir)
	}
	return s.Far(ctx, dirs, v)
}

// Around is Far for all the directories above and below some.
func (s *TreeSearch) Around(ctx context.Context, tops []string, v Visitor) error {
	for _, top := range tops {
		if err := s.Above(ctx, top, v); err != nil {
			return err
		}
		if err := s.below(ctx, top, v); err != nil {
			return err
		}
	}
	return nil
}

// Within is Far for a directory and all those below it.
func (s *TreeSearch) Within(ctx context.Context, top string, v Visitor) error {
	if err := s.Far(ctx, []string{top}, v); err != nil {
		return err
	}
	return s.below(ctx, top, v)
}

// below follows no symlink.
func (s *TreeSearch) below(ctx context.Context, top string, v Visitor) error {
	var dirs []string
	_ = s.whole.List(top, func(name string, isDir bool) error { // No reader finds a root in a directory that cannot be listed.
		if isDir {
			dirs = append(dirs, path.Join(top, name))
		}
		return ctx.Err()
	})
	err := s.Far(ctx, dirs, v)
	for i := 0; i < len(dirs) && err == nil; i++ {
		err = s.below(ctx, dirs[i], v)
	}
	return cmp.Or(err, context.Cause(ctx))
}
