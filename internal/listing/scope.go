package listing

import (
	"haul/internal/filter"
	"haul/internal/job"
)

// Scope confines a sender, which is not trusted. It may list only what was asked for, and nothing that lies behind a symlink.
type Scope struct {
	Spec    *job.Spec
	Listing *Listing
	Rules   *filter.Filter
	// Selection, unless nil, has the paths that the user has chosen.
	Selection *filter.Selection

	// places has the names of the operands that the job takes, and the directories that lead to them.
	places map[string]place
}

// place is what the operands allow at one path.
type place struct {
	// file and dir say which kinds of operand have this name. Implied says that the name of one lies below it.
	file, dir, implied bool
	// read says that a directory is taken with its entries.
	read bool
}

func (p place) allows(kind job.Kind) bool {
	if kind == job.Dir {
		return p.dir || p.implied
	}
	return p.file
}

// NotAskedFor is the error for an entry that a sender may not list.
func NotAskedFor(path string) error {
	return &job.Error{
		Code:   job.ErrRefused,
		Path:   path,
		Cause:  "the peer sent an entry that was not asked for, or that lies behind a symlink",
		Remedy: "check that it runs an unmodified haul",
	}
}

// Begin holds what the sender says of the operands to the spec, and gives the Listing its Tops.
// It returns the notices about the operands that are left out.
func (s *Scope) Begin(origins []job.Origin) (notices []job.Event, err error) {
	spec := s.Spec
	if len(origins) != len(spec.Operands) {
		return nil, job.Violation("it describes %d operands instead of %d", len(origins), len(spec.Operands))
	}
	s.places, s.Listing.Tops, s.Listing.hasContents = make(map[string]place), make(map[string]bool), make(map[string]bool)
	for i, origin := range origins {
		refusedDir := origin.Dir && spec.ReachOf(i) == job.NoEntry && spec.Dirs == job.RefuseDirs
		if refusedDir || !origin.Dir && origin.Failure == "" && spec.TopName(i, false) == "." {
			return nil, NotAskedFor(spec.Operands[i].Path)
		}
		if s.Rules.Takes(spec, i, origin) {
			s.addOperand(spec.TopName(i, origin.Dir), origin.Dir, spec.ReachOf(i))
		}
	}
	return s.Rules.CheckOperands(spec, origins)
}

func (s *Scope) addOperand(name string, isDir bool, reach job.Reach) {
	p := s.places[name]
	p.file, p.dir = p.file || !isDir, p.dir || isDir
	if isDir && reach >= job.Children {
		p.read = true
		s.Listing.hasContents[name] = false
	}
	s.places[name] = p
	for dir, _ := job.Split(name); dir != "."; dir, _ = job.Split(dir) {
		above := s.places[dir]
		above.implied = true
		s.places[dir] = above
		name, isDir = dir, true
	}
	s.Listing.Tops[name] = s.Listing.Tops[name] || isDir
}

// Authorise refuses an entry that is out of scope, and returns what is known of the directory of any other.
// It marks a directory as Partial if the sender may not list all of it, so that nothing in it is deleted.
func (s Scope) Authorise(e *job.Entry) (parent Name, err error) {
	dir, _ := job.Split(e.Path)
	place, isDir := s.places[e.Path], e.Kind == job.Dir
	if e.Path != "." && (dir != "." || s.Listing.Tops["."]) {
		parent, err = s.Listing.DirName(dir)
	} else if place.allows(e.Kind) {
		parent = Dir | Partial
	}
	if err != nil {
		return 0, err
	}
	excluded := s.Rules.Excludes(e.Path, isDir)
	if !parent.IsDir() || excluded && (!isDir || !place.implied) {
		return 0, NotAskedFor(e.Path)
	}
	inWhole := parent&Partial == 0
	switch {
	case s.Selection != nil && !inWhole:
		return parent, s.authoriseSelected(e)
	case s.Spec.Selected || s.Spec.Sets != nil:
	case !inWhole && !place.allows(e.Kind):
		return 0, NotAskedFor(e.Path)
	case isDir && !place.read && (!inWhole || !s.Spec.Recursive || excluded):
		e.Partial = true
	}
	return parent, nil
}

func (s Scope) authoriseSelected(e *job.Entry) error {
	match, err := s.Selection.Lookup(e.Path)
	if err != nil {
		return err
	}
	if match == filter.Unlisted || (match == filter.Ancestor && e.Kind != job.Dir) {
		return NotAskedFor(e.Path)
	}
	e.Partial = e.Partial || match == filter.Ancestor || !s.Spec.Recursive
	return nil
}

// Names reports whether the user has named a path, as an operand or in a list of files.
func (s Scope) Names(path string) (bool, error) {
	if place := s.places[path]; place.file || place.dir || s.Selection == nil {
		return place.file || place.dir, nil
	}
	match, err := s.Selection.Lookup(path)
	return match == filter.Listed, err
}
