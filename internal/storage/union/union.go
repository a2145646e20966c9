// Package union makes one tree of operands that do not each have a name of their own in the destination
// directory. Several may stand for their contents, several may have one name, and a name may be a whole path.
//
// The back end sees none of that. It is given the operands under the names "0", "1" and so on, and scans them side by side.
// This package translates the paths, and decides which operand supplies a path that several have. It calls
// each of the back end's operands a branch. The implied directories, which lead to an operand's name, are branches too.
package union

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"haul/fileset"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// OpenSource is Backend.OpenSource for any operands. Where they need no union, it returns the back end's own source.
func OpenSource(ctx context.Context, backend storage.Backend, spec *job.Spec, selection *filter.Selection) (storage.Source, error) {
	if !spec.NeedsUnion() {
		return backend.OpenSource(ctx, spec, selection)
	}
	rules, err := filter.Compile(spec.Rules)
	if err != nil {
		return nil, err
	}
	inner := *spec
	inner.Operands = Apart(slices.Concat(spec.Operands, impliedDirs(spec.Operands)))
	source, err := backend.OpenSource(ctx, &inner, selection)
	if err != nil {
		return nil, err
	}
	s := &Source{Source: source, spec: &inner, origins: slices.Clone(source.Origins()[:len(spec.Operands)])}
	s.trees = backend.Optional().Trees
	s.arrange(rules)
	return s, nil
}

// Apart gives each operand its number as its name, so that a back end lists all of every one.
func Apart(operands []job.Operand) []job.Operand {
	apart := slices.Clone(operands)
	for i := range apart {
		apart[i].As, apart[i].Name = apart[i].Name, strconv.Itoa(i)
	}
	return apart
}

// impliedDirs returns the directories that lead to the operands' names, each once.
func impliedDirs(operands []job.Operand) (implied []job.Operand) {
	known := make(map[job.Operand]bool)
	for _, op := range operands {
		for _, dir := range dirsAbove(op) {
			if !known[dir] {
				known[dir] = true
				implied = append(implied, dir)
			}
		}
	}
	return implied
}

// dirsAbove returns the implied directories of one operand, the outermost last. On a server a name
// may begin above the export. The directories there have no path, and are left out.
func dirsAbove(op job.Operand) (dirs []job.Operand) {
	path, hasParent := parentOf(op.Path)
	for name, _ := job.Split(op.Name); name != "." && hasParent; name, _ = job.Split(name) {
		dirs = append(dirs, job.Operand{Path: path, Name: name, Implied: true})
		path, hasParent = parentOf(path)
	}
	return dirs
}

// parentOf drops the last name of a path. Unlike path.Dir it leaves each ".." for the storage to resolve.
func parentOf(path string) (parent string, ok bool) {
	for {
		dir, name := job.Split(path)
		switch {
		case name != "" && name != "." && dir == "":
			return "/", true
		case name != "" && name != ".":
			return dir, true
		case dir == "" || !strings.Contains(path, "/"):
			return "", false
		}
		path = dir
	}
}

// Source is a storage.Source whose paths are those of the job.
type Source struct {
	// Source is the back end's, and spec is what that was opened with.
	storage.Source
	spec    *job.Spec
	origins []job.Origin
	// trees is nil if the back end cannot read sets.
	trees storage.Trees

	branches []branch
	// sole maps a name to the one branch that has entries at or below it.
	sole map[string]int
	// hasTop says that the list begins with the directory ".".
	hasTop bool

	// mu guards claims, and the Attachment of the Infos that are opened.
	mu sync.Mutex
	// claims has a claim for each path that the latest scan has found in a branch which is not sole.
	claims spill.Table
}

// branch is one operand of the back end.
type branch struct {
	// taken is false if nothing of it is copied.
	taken bool
	// rank is the position of the job's operand that it is, or leads to. The lowest comes first.
	rank int
}

// arrange finds out which branches are taken, and which of those share no path with another.
func (s *Source) arrange(rules *filter.Filter) {
	all := s.Source.Origins()
	s.branches, s.sole = make([]branch, len(all)), make(map[string]int)
	implied := make(map[job.Operand]int)
	for i := len(s.origins); i < len(all); i++ {
		op := s.spec.Operands[i]
		implied[job.Operand{Path: op.Path, Name: op.As, Implied: true}] = i
	}
	// atName counts the operands that have a name, and leadsOn has the directories above those names.
	atName, leadsOn := make(map[string]int), make(map[string]bool)
	for i, op := range s.spec.Operands[:len(s.origins)] {
		s.branches[i] = branch{taken: rules.Takes(s.spec, i, all[i]), rank: i}
		if !s.branches[i].taken {
			continue
		}
		atName[op.As]++
		for dir := op.As; dir != "."; leadsOn[dir] = true {
			dir, _ = job.Split(dir)
		}
		for _, dir := range dirsAbove(job.Operand{Path: op.Path, Name: op.As}) {
			j := implied[dir]
			if !s.branches[j].taken {
				s.branches[j] = branch{taken: all[j].Dir, rank: i}
			}
			// The receiver must not take the outermost directory, or a symlink in its place, for its own copy.
			if !strings.Contains(dir.Name, "/") {
				s.origins[i].Self = slices.Concat(s.origins[i].Self, all[j].Self)
			}
		}
	}
	s.hasTop = atName["."] > 0
	for i, op := range s.spec.Operands[:len(s.origins)] {
		isSole := s.branches[i].taken && atName[op.As] == 1 && !leadsOn[op.As]
		if _, name := job.Split(op.As); !all[i].Dir && fileset.NamedLikeRoot(name) { // It must wait until it is known who supplies its members.
			isSole = false
		}
		for dir := op.As; isSole && dir != "."; isSole = atName[dir] == 0 {
			dir, _ = job.Split(dir)
		}
		if isSole {
			s.sole[op.As] = i
		}
	}
}

// Origins describes the job's operands, without the implied directories.
func (s *Source) Origins() []job.Origin { return s.origins }

// Close releases the source.
func (s *Source) Close() {
	s.Source.Close()
	s.claims.Close()
}

// branchOf splits a path of the back end.
func branchOf(inner string) (index int, below string) {
	number, below, isBelow := strings.Cut(inner, "/")
	index, _ = strconv.Atoi(number) // Apart has made the name.
	if !isBelow {
		below = "."
	}
	return index, below
}

// OperandOf implements storage.Merger.
func (s *Source) OperandOf(path string) (index int, below string, ok bool) {
	for name := path; ; name, _ = job.Split(name) {
		index, ok = s.sole[name]
		if ok || name == "." {
			break
		}
	}
	if !ok {
		claim, found, err := s.claimOn(path)
		index, ok = claim.branch, found && err == nil
	}
	if !ok {
		return 0, "", false
	}
	switch name := s.spec.Operands[index].As; name {
	case path:
		return index, ".", true
	case ".":
		return index, path, true
	default:
		return index, path[len(name)+1:], true
	}
}

// innerPath returns the back end's path for one of the job.
func (s *Source) innerPath(path string) (string, bool) {
	index, below, ok := s.OperandOf(path)
	return job.Join(strconv.Itoa(index), below), ok
}
