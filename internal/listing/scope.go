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

// CheckOrigins holds what the sender says of the operands to the spec, and returns Listing.Tops.
func CheckOrigins(spec *job.Spec, origins []job.Origin, rules *filter.Filter, notice func(path, text string)) (map[string]bool, error) {
	if len(origins) != len(spec.Operands) {
		return nil, job.Violation("it describes %d operands instead of %d", len(origins), len(spec.Operands))
	}
	tops := make(map[string]bool)
	takesDirs := spec.Recursive || spec.Selected || spec.Sets != nil
	for i, origin := range origins {
		name := spec.TopName(i, origin.Dir)
		if origin.Dir && !takesDirs || !origin.Dir && name == "." {
			return nil, NotAskedFor(spec.Operands[i].Path)
		}
		if _, taken := tops[name]; !taken {
			tops[name] = origin.Dir
		}
	}
	if spec.Sets != nil {
		return tops, nil
	}
	excluded, err := rules.CheckOperands(spec, origins)
	if err == nil && excluded != nil {
		notice(excluded.Path, excluded.Detail)
	}
	return tops, err
}

// Authorise refuses an entry that is out of scope, and returns what is known of the directory of any other.
func (s Scope) Authorise(e *job.Entry) (parent Name, err error) {
	dir, _ := job.Split(e.Path)
	isDir, isTop := s.Listing.Tops[e.Path]
	if isTop && isDir == (e.Kind == job.Dir) {
		parent = Dir | Partial
	} else if e.Path != "." {
		parent, err = s.Listing.DirName(dir)
	}
	if err != nil {
		return 0, err
	}
	if !parent.IsDir() || s.Rules.Excludes(e.Path, e.Kind == job.Dir) {
		return 0, NotAskedFor(e.Path)
	}
	if s.Selection == nil || parent&Partial == 0 {
		return parent, nil
	}
	match, err := s.Selection.Lookup(e.Path)
	if err != nil {
		return 0, err
	}
	if match == filter.Unlisted || (match == filter.Ancestor && e.Kind != job.Dir) {
		return 0, NotAskedFor(e.Path)
	}
	e.Partial = e.Partial || match == filter.Ancestor || !s.Spec.Recursive
	return parent, nil
}

// Names reports whether the user has named a path, as an operand or in a list of files.
func (s Scope) Names(path string) (bool, error) {
	if _, isTop := s.Listing.Tops[path]; isTop || s.Selection == nil {
		return isTop, nil
	}
	match, err := s.Selection.Lookup(path)
	return match == filter.Listed, err
}
