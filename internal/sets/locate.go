package sets

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
)

// plotfileRoot is the root of an AMReX plotfile, which is known by its directory's name.
const plotfileRoot = "Header"

// set is a root in the tree that confines its members.
type set struct {
	// spare is as for a fileset.Walker.
	spare func(fileset.Member) bool
	tree  storage.SetTree
	root  string
	// isDirectory says that the tree's top is a plotfile, and so part of the set.
	isDirectory bool
	// copying says that the command has the flags of a copy, which remedies may then name.
	copying bool
}

// resolve cleans an operand, and takes ".." as the kernel does.
func resolve(trees storage.SetTree, operand string) (string, error) {
	if err := trees.CheckOperand(operand); err != nil {
		return "", err
	}
	whole := trees.In("")
	clean, err := whole.Locate(operand)
	if err != nil {
		return "", whole.Explain(".", "look up "+job.Printable(operand), err)
	}
	return clean, nil
}

// locate confines a root to base, or else to its own directory. A set that is a directory, such as a plotfile, may be named by that.
func locate(trees storage.SetTree, base, operand string) (set, error) {
	top, errBase := resolve(trees, base)
	operand, err := resolve(trees, operand)
	if err := cmp.Or(err, errBase); err != nil {
		return set{}, err
	}
	whole := trees.In("")
	item, err := whole.Stat(operand, job.Preserve{})
	if err != nil {
		return set{}, whole.Explain(operand, "read", err)
	}
	dir := path.Dir(operand)
	if item.Kind == job.Dir {
		root, err := fileset.RootIn(whole, operand)
		if errors.Is(err, fs.ErrNotExist) {
			return set{}, &job.Error{Code: job.ErrUsage, Path: operand, Cause: "it is a directory, not a set's root", Remedy: "name the root file"}
		} else if err != nil {
			return set{}, whole.Explain(operand, "read", err)
		}
		dir, operand = operand, root
	}
	if base == "" {
		top = dir
	}
	s := set{tree: trees.In(top), isDirectory: base == "" && (item.Kind == job.Dir || path.Base(operand) == plotfileRoot)}
	var inside bool
	if s.root, inside = s.tree.Within(operand); !inside {
		return s, &job.Error{Code: job.ErrUsage, Path: operand, Cause: "the root does not lie in " + top, Remedy: "give --base a directory above the root"}
	}
	return s, nil
}

// withDirectory has a plotfile arrive as a directory of its own. The top of an export has no name, and stands for its contents.
func (s set) withDirectory() set {
	if !s.isDirectory {
		return s
	}
	top, err := s.tree.In("").Locate(path.Join(s.tree.Top(), ".."))
	if err != nil {
		return s
	}
	above := s.tree.In(top)
	if root, inside := above.Within(s.String()); inside {
		s.tree, s.root, s.isDirectory = above, root, false
	}
	return s
}

func (s set) String() string { return s.tree.Operand(s.root) }

// unconfined is the same set in all that the export reaches.
func (s set) unconfined() set { return set{tree: s.tree.In(""), root: s.String()} }

// reach looks in the whole export for a member that is Outside, and names it as an operand.
func (s set) reach(member string) (operand string, err error) {
	if operand = member; !path.IsAbs(member) && s.tree.Top() != "" {
		operand = s.tree.Top() + "/" + member
	}
	whole := s.tree.In("")
	clean, err := whole.Locate(operand)
	if err != nil {
		return operand, err
	}
	_, err = whole.Stat(clean, job.Preserve{})
	return clean, err
}

const leavesExport = "leads out of the served directory"

// refuseOutside tells a member that --base could take in from one beyond the export.
func (s set) refuseOutside(member string) *job.Error {
	operand, err := s.reach(member)
	what := "its member " + job.Printable(operand)
	e := s.outside(what, errors.Is(err, fileset.ErrOutside))
	switch top := job.Printable(s.tree.Top()); {
	case e.Code == job.ErrRefused:
	case errors.Is(err, fs.ErrNotExist):
		e.Code, e.Cause = job.ErrDiffers, what+" is missing, and would lie outside "+top
		e.Remedy = "restore it and give --base" + s.orFlag("give --allow-incomplete")
	case job.ValidPath(member):
		e.Cause, e.Remedy = what+" leads by a symlink out of "+top, e.Remedy+s.orFlag("-L to follow symlinks anywhere")
	}
	return e
}

// refuseHidden is for a root that cannot be read without a file outside, which is not known by name.
func (s set) refuseHidden(ctx context.Context) *job.Error {
	whole := s.unconfined()
	_, err := fileset.Walker{Tree: whole.tree}.Walk(ctx, whole.root, func(fileset.Member) error { return fs.SkipAll })
	e := s.outside("it, or a file that it names,", errors.Is(err, fileset.ErrOutside))
	if e.Code != job.ErrRefused {
		e.Remedy += s.orFlag("-L if a symlink leads there")
	}
	return e
}

func (s set) outside(what string, beyondExport bool) *job.Error {
	if beyondExport || s.tree.Top() == "" {
		return &job.Error{Code: job.ErrRefused, Path: s.String(), Cause: what + " " + leavesExport, Remedy: "have a directory served that holds the whole set"}
	}
	return &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: what + " lies outside " + job.Printable(s.tree.Top()), Remedy: "give --base a directory that holds the whole set"}
}

// refuseDetour is for a name that would lead elsewhere in a copy, where symlinks have become directories.
func (s set) refuseDetour(member string) *job.Error {
	return &job.Error{
		Code: job.ErrUsage, Path: s.String(),
		Cause:  "it reaches " + job.Printable(s.tree.Operand(member)) + ` by ".." from a symlink to a directory, which at another place would lead elsewhere`,
		Remedy: "name the root by a path without that symlink, or copy the directories with `haul cp -r`",
	}
}

func (s set) orFlag(remedy string) string {
	if !s.copying {
		return ""
	}
	return ", or " + remedy
}
