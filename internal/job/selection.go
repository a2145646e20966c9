package job

import (
	"slices"
	"strings"
)

// This file says which entries a job takes from each of its operands.

// Reach is how much a job takes of an operand that is a directory. A greater one takes more.
type Reach uint8

// The reaches.
const (
	NoEntry Reach = iota
	// OwnEntry is the directory without what it holds.
	OwnEntry
	// Children adds the entries directly in it.
	Children
	// Subtree is all below it, as far as the job's rules or its list allow.
	Subtree
)

// ReachOf returns the reach of operand i, should that be a directory.
func (s *Spec) ReachOf(i int) Reach {
	switch op := &s.Operands[i]; {
	case op.Implied:
		return OwnEntry
	case s.Recursive || s.Selected || s.Sets != nil:
		return Subtree
	case s.Mode != Copy:
		return Children
	case s.Dirs != ShallowDirs:
		return NoEntry
	case s.standsForContents(i):
		return Children
	}
	return OwnEntry
}

func (s *Spec) standsForContents(i int) bool {
	return s.Operands[i].Contents || s.JobName(i, false) == "."
}

// KeepsLink reports whether operand i is copied as a link if it is a symlink, whatever it leads to.
func (s *Spec) KeepsLink(i int) bool {
	return s.KeepNamedLinks && !s.Follow && !s.Operands[i].Implied && !s.standsForContents(i)
}

// JobName is the path of operand i as the rules and the receiver see it. It differs from TopName only inside a union.
func (s *Spec) JobName(i int, isDir bool) string {
	if as := s.Operands[i].As; as != "" {
		return as
	}
	return s.TopName(i, isDir)
}

// FillsTop reports whether the destination directory is itself the copy of a directory.
func (s *Spec) FillsTop() bool {
	return s.Mode == Sync || s.Sets == nil && !s.Selected && slices.ContainsFunc(s.Operands, func(op Operand) bool { return op.Name == "." })
}

// NestsOperands reports whether an operand may land inside a directory that the job lists. The first release has no such jobs.
func (s *Spec) NestsOperands() bool {
	return slices.ContainsFunc(s.Operands, func(op Operand) bool {
		return strings.Contains(op.Name, "/") || op.Name == "." && len(s.Operands) > 1
	})
}

// NeedsUnion reports whether the operands do not each have a name of their own in the destination directory.
func (s *Spec) NeedsUnion() bool {
	names := make(map[string]bool)
	for _, op := range s.Operands {
		names[op.Name] = true
	}
	return len(names) < len(s.Operands) || s.NestsOperands()
}

// HasOneSidedRules reports whether a rule applies at one end only.
func (s *Spec) HasOneSidedRules() bool {
	return slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.Side != BothSides })
}

// maxNameElements bounds the elements of all operands' names together, as both ends keep each in memory.
const maxNameElements = 10 * MaxOperands

// CheckOperands is the part of Check that concerns the choice of entries.
func (s *Spec) CheckOperands() error {
	plainCopy := s.Mode == Copy && !s.Selected && s.Sets == nil
	elements := 0
	for _, op := range s.Operands {
		elements += strings.Count(op.Name, "/") + 1
		// Without FirstWins, a file could take the name of a directory that leads to another operand.
		if !ValidPath(op.Name) || strings.Contains(op.Name, "/") && (!plainCopy || !s.FirstWins) {
			return &Error{Code: ErrRefused, Path: op.Name, Cause: "an operand's name must be a single element", Remedy: "use an unmodified haul"}
		}
	}
	if elements > maxNameElements {
		return Usage("the sources' paths have over a million elements in all", "use --files-from")
	}
	unknownSide := slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.Side > DestSide })
	if unknownSide || s.Dirs > ShallowDirs || s.Sets != nil && (s.Delete || s.OneFileSystem || len(s.Operands) > 1) {
		return Violation("its request is inconsistent")
	}
	return nil
}

// NoParent is the refusal of a job that NeedsParent. The destination is the new name of a file, or else a directory.
func (s *Spec) NoParent(isFile bool) *Error {
	e := &Error{
		Code: ErrFailed, Path: s.Dest, Topic: CannotMakeDest,
		Cause: "the directory above the destination does not exist", Remedy: "check the path, or make that directory first",
	}
	if isFile {
		e.Topic = CannotUseDest
	}
	return e
}
