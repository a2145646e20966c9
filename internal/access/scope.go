package access

import (
	"path"
	"slices"
	"strings"

	"haul/internal/job"
	"haul/internal/wildcard"
)

// Scope is what one job does at one server. A job's credential admits to that and to nothing else.
// It only takes away from a View. Its paths are as clients give them, and may hold any bytes.
//
// A scope is stored and sent, so the numbers in its tags are never reused.
type Scope struct {
	// A job's end has one of these. The tree of a plan, which is both filled and passed on, may have both.
	Source *SourceScope `cbor:"1,keyasint,omitempty"`
	Dest   *DestScope   `cbor:"2,keyasint,omitempty"`
}

// SourceScope is what a job reads.
type SourceScope struct {
	Operands Paths `cbor:"1,keyasint"`
	// Recursive adds all that lies below the operands, or with OnlyList below the listed directories.
	Recursive bool `cbor:"2,keyasint,omitempty"`
	// Follow lets the job follow the symlinks below its operands.
	Follow bool `cbor:"3,keyasint,omitempty"`
	// ListSum is the filter.Selection.Sum of the job's list of files. A request with that list follows the symlinks that
	// the list leads through. With OnlyList, nothing else below the operand can be read or listed.
	ListSum  []byte `cbor:"11,keyasint,omitempty"`
	OnlyList bool   `cbor:"12,keyasint,omitempty"`
	// Rules are the job's filter, in the form of filter.AtSource. What they exclude can be listed, but not read.
	// With them, Names has the path in the job of each of Operands.Literal, and no other match of a pattern can be read.
	Rules []job.Rule `cbor:"13,keyasint,omitempty"`
	Names []string   `cbor:"14,keyasint,omitempty"`
	// Sets makes the operands the roots of sets, whose members lie in Base, or else in their root's directory.
	Sets bool   `cbor:"6,keyasint,omitempty"`
	Base string `cbor:"7,keyasint,omitempty"`
	// Removes is for a job that removes what it has copied.
	Removes bool `cbor:"8,keyasint,omitempty"`
	Watches bool `cbor:"9,keyasint,omitempty"`
	// Tree lets any file below the operands be taken as the root of a set.
	Tree bool `cbor:"10,keyasint,omitempty"`
}

// DestScope is what a job writes.
type DestScope struct {
	Path string `cbor:"1,keyasint"`
	// Names are the entries that the job puts into Path. The name "." stands for all.
	Names Paths `cbor:"2,keyasint"`
	// MayRename says that Path may become the new name of the job's one file, and IsLink that this file is a symlink.
	MayRename bool `cbor:"3,keyasint,omitempty"`
	IsLink    bool `cbor:"4,keyasint,omitempty"`
	Deletes   bool `cbor:"5,keyasint,omitempty"`
	// Confirms is for a job that has its copies confirmed, so that it can remove their sources.
	Confirms bool `cbor:"6,keyasint,omitempty"`
	// BackupDir and LinkDest are as in the job's spec. With DatedBackups, each pass has a directory of its own in BackupDir.
	BackupDir    string   `cbor:"7,keyasint,omitempty"`
	DatedBackups bool     `cbor:"8,keyasint,omitempty"`
	LinkDest     []string `cbor:"9,keyasint,omitempty"`
	// Tree lets any directory below Path be a destination or hold backups, and lets jobs verify and stage.
	Tree bool `cbor:"10,keyasint,omitempty"`
}

// Paths is a list of paths, of which some have wildcards.
type Paths struct {
	Literal  []string `cbor:"1,keyasint,omitempty"`
	Patterns []string `cbor:"2,keyasint,omitempty"`
}

// Add appends a path.
func (p *Paths) Add(text string, isPattern bool) {
	if isPattern {
		p.Patterns = append(p.Patterns, text)
	} else {
		p.Literal = append(p.Literal, text)
	}
}

// Rights returns the most that the scope can use. A destination reads in order to compare, and to link to earlier copies.
func (s *Scope) Rights() (rights Rights) {
	if s.Source != nil {
		rights |= Read
	}
	if s.Dest != nil {
		rights |= Read | Write
	}
	if s.Source != nil && s.Source.Removes || s.Dest != nil && s.Dest.Deletes {
		rights |= Delete
	}
	return rights
}

// FirstPath returns a path by which people recognise the scope.
func (s *Scope) FirstPath() string {
	if s.Dest != nil {
		return s.Dest.Path
	}
	if s.Source == nil {
		return ""
	}
	return append(slices.Concat(s.Source.Operands.Literal, s.Source.Operands.Patterns), "")[0]
}

// CheckIn returns the refusal that a job would meet because a login with this view lacks a right.
func (s *Scope) CheckIn(view View) error {
	switch {
	case s.Source == nil && s.Dest == nil:
		return job.Violation("its job has no end at this server")
	case s.Dest != nil && s.Dest.Deletes && !s.Dest.Tree:
		_, _, err := view.Find(s.Dest.Path, Write|Delete)
		return err
	case s.Dest != nil:
		_, _, err := view.Find(s.Dest.Path, Write)
		return err
	}
	for _, operand := range s.Source.Operands.Literal {
		if _, _, err := view.Find(operand, Read); err != nil {
			return err
		}
	}
	return nil
}

// cleanPath gives a client's path one spelling, in which the top is ".". It fails for a path that could lead upwards.
func cleanPath(clientPath string) (clean string, ok bool) {
	ok = !path.IsAbs(clientPath) && !slices.Contains(strings.Split(clientPath, "/"), "..")
	return path.Clean(clientPath), ok
}

// pathSet is Paths in a form that can be searched. Its methods take clean paths.
type pathSet struct {
	literal  map[string]bool
	patterns []*wildcard.Pattern
	// parents has the directories above the literal paths. patternParents match those above the patterns' matches.
	parents        map[string]bool
	patternParents []*wildcard.Pattern
}

// newPathSet returns the set of some paths that are relative to a clean one.
func newPathSet(top string, paths Paths) *pathSet {
	s := &pathSet{literal: make(map[string]bool), parents: make(map[string]bool)}
	// A name that exists is taken as it is, even if it looks like a pattern.
	for _, text := range slices.Concat(paths.Literal, paths.Patterns) {
		clean, ok := cleanPath(text)
		if !ok {
			continue
		}
		clean = path.Join(top, clean)
		s.literal[clean] = true
		for dir := path.Dir(clean); clean != "." && !s.parents[dir]; dir = path.Dir(dir) {
			s.parents[dir] = true
		}
	}
	for _, text := range paths.Patterns {
		clean, ok := cleanPath(text)
		if !ok || !wildcard.In(clean) {
			continue
		}
		s.patterns = append(s.patterns, wildcard.Parse(clean).Below(top))
		for dir := path.Dir(clean); wildcard.In(dir); dir = path.Dir(dir) {
			s.patternParents = append(s.patternParents, wildcard.Parse(dir).Below(top))
		}
	}
	return s
}

func anyMatches(patterns []*wildcard.Pattern, clean string) bool {
	return slices.ContainsFunc(patterns, func(p *wildcard.Pattern) bool { return p.Matches(clean) })
}

func (s *pathSet) has(clean string) bool { return s.literal[clean] || anyMatches(s.patterns, clean) }

// leadsTo reports whether a path is a directory above one of the set.
func (s *pathSet) leadsTo(clean string) bool {
	return s.parents[clean] || anyMatches(s.patternParents, clean)
}

// holds reports whether a path lies below one of the set.
func (s *pathSet) holds(clean string) bool {
	for clean != "." {
		clean = path.Dir(clean)
		if s.has(clean) {
			return true
		}
	}
	return false
}

// covers reports whether a path is one of the set, or lies below one.
func (s *pathSet) covers(clean string) bool { return s.has(clean) || s.holds(clean) }
