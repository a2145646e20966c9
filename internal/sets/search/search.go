// Package search finds the roots that may name some files, before those are replaced or removed.
//
// No file records who names it, so a search has a boundary, which is the same for all commands. A root
// nearly always lies beside or above its members, so within the tree that the command works on, every file there is
// examined. In the tree's other directories, and above the tree, only the files that are named as roots are.
package search

import (
	"cmp"
	"context"
	"path"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/spill"
)

// batchSize is how many files are examined together.
const batchSize = 1024

// Search looks through each directory once. It must be closed, and is not safe for concurrent use.
type Search struct {
	// List calls each for the wanted names in a directory. It is called concurrently, and an error ends the search.
	List func(ctx context.Context, dir string, wanted func(name string) bool, each func(name string) error) error
	// Parent returns the directory above another, unless that is the top.
	Parent func(dir string) (parent string, ok bool)
	// Workers is how many files are opened at once.
	Workers int

	// covered has the coverage of each directory that the search has begun.
	covered spill.Table
}

// Visitor gets the files that a search covers.
type Visitor struct {
	// Matches examines a file, and is called concurrently.
	Matches func(path string) bool
	// Found is called for each file that matches. It may use the Search.
	Found func(path string) error
}

// coverage is how much of a directory has been searched. Each includes those before it.
type coverage uint64

const (
	rootNames coverage = iota + 1
	allNames
	allNamesAndAbove
)

// Close releases what the search remembers.
func (s *Search) Close() { s.covered.Close() }

// cover raises the coverage of a directory, and returns what it was.
func (s *Search) cover(dir string, to coverage) (coverage, error) {
	value, _, err := s.covered.Get(dir)
	before := coverage(value[0])
	if err != nil || before >= to {
		return before, err
	}
	return before, s.covered.Put(dir, spill.Value{uint64(to)})
}

// In visits all files of a directory.
func (s *Search) In(ctx context.Context, dir string, v Visitor) error {
	before, err := s.cover(dir, allNames)
	if err != nil || before >= allNames {
		return err
	}
	return s.visit(ctx, []string{dir}, anyName, v)
}

// Near visits all files of a directory, and of each directory above it up to the top.
func (s *Search) Near(ctx context.Context, dir string, v Visitor) error {
	for more := true; more; dir, more = s.Parent(dir) {
		if err := s.In(ctx, dir, v); err != nil {
			return err
		}
		before, err := s.cover(dir, allNamesAndAbove)
		if err != nil || before == allNamesAndAbove {
			return err
		}
	}
	return nil
}

// Far visits the files of some directories that are named as roots are.
func (s *Search) Far(ctx context.Context, dirs []string, v Visitor) error {
	var unsearched []string
	for _, dir := range dirs {
		before, err := s.cover(dir, rootNames)
		if err != nil {
			return err
		}
		if before < rootNames {
			unsearched = append(unsearched, dir)
		}
	}
	return s.visit(ctx, unsearched, fileset.NamedLikeRoot, v)
}

// Again visits all files of a directory once more, if they have been visited before.
func (s *Search) Again(ctx context.Context, dir string, v Visitor) error {
	value, _, err := s.covered.Get(dir)
	if err != nil || coverage(value[0]) < allNames {
		return err
	}
	return s.visit(ctx, []string{dir}, anyName, v)
}

func anyName(string) bool { return true }

func (s *Search) visit(ctx context.Context, dirs []string, wanted func(name string) bool, v Visitor) error {
	if len(dirs) == 0 {
		return nil
	}
	var paths spill.Queue
	defer paths.Close()
	errs := make([]error, len(dirs))
	async.Each(len(dirs), s.Workers, func(i int) {
		errs[i] = s.List(ctx, dirs[i], wanted, func(name string) error {
			return cmp.Or(context.Cause(ctx), paths.Add(path.Join(dirs[i], name)))
		})
	})
	if err := cmp.Or(context.Cause(ctx), cmp.Or(errs...)); err != nil {
		return err
	}
	return paths.Drain(batchSize, func(batch []string) error {
		matches := make([]bool, len(batch))
		async.Each(len(batch), s.Workers, func(i int) { matches[i] = ctx.Err() == nil && v.Matches(batch[i]) })
		for i, file := range batch {
			if !matches[i] {
				continue
			}
			if err := v.Found(file); err != nil {
				return err
			}
		}
		return context.Cause(ctx) // A file whose reading was interrupted must not pass for one that is no root.
	})
}
