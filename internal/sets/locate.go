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

// Set is a root in the tree that confines its members.
type Set struct {
	// skipOffline is fileset.Walker's Spare.
	skipOffline func(fileset.Member) bool
	Tree        storage.SetTree
	Root        string
	// isDirectory says that the tree's top is a plotfile, and so part of the set.
	isDirectory bool
	// copying says that the command has the flags of a copy, which remedies may then name.
	copying bool
}

// Resolve cleans an operand, and takes ".." as the kernel does.
func Resolve(trees storage.SetTree, operand string) (string, error) {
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
func locate(trees storage.SetTree, base, operand string) (Set, error) {
	top, errBase := Resolve(trees, base)
	operand, err := Resolve(trees, operand)
	if err := cmp.Or(err, errBase); err != nil {
		return Set{}, err
	}
	whole := trees.In("")
	item, err := whole.Stat(operand, job.Preserve{})
	if err != nil {
		return Set{}, whole.Explain(operand, "read", err)
	}
	dir := path.Dir(operand)
	if item.Kind == job.Dir {
		root, err := fileset.RootIn(whole, operand)
		if errors.Is(err, fs.ErrNotExist) {
			return Set{}, &job.Error{Code: job.ErrUsage, Path: operand, Cause: "it is a directory, not a set's root", Remedy: "name the root file"}
		} else if err != nil {
			return Set{}, whole.Explain(operand, "read", err)
		}
		dir, operand = operand, root
	}
	if base == "" {
		top = dir
	}
	s := Set{Tree: trees.In(top), isDirectory: base == "" && (item.Kind == job.Dir || path.Base(operand) == plotfileRoot)}
	var inside bool
	s.Root, inside = s.Tree.Within(operand)
	if !inside {
		return s, &job.Error{Code: job.ErrUsage, Path: operand, Cause: "the root does not lie in " + top, Remedy: "give --base a directory above the root"}
	}
	return s, nil
}

// withDirectory widens a plotfile's tree by one level, so that the set is copied or moved together with its directory.
// The top of an export has no name, and stands for its contents.
func (s Set) withDirectory() Set {
	if !s.isDirectory {
		return s
	}
	top, err := s.Tree.In("").Locate(path.Join(s.Tree.Top(), ".."))
	if err != nil {
		return s
	}
	above := s.Tree.In(top)
	if root, inside := above.Within(s.String()); inside {
		s.Tree, s.Root, s.isDirectory = above, root, false
	}
	return s
}

func (s Set) String() string { return s.Tree.Operand(s.Root) }

// unconfined is the same set in all that the export reaches.
func (s Set) unconfined() Set { return Set{Tree: s.Tree.In(""), Root: s.String()} }

// findOutside looks in the whole export for a member that is Outside, and names it as an operand.
func (s Set) findOutside(member string) (operand string, err error) {
	operand = member
	if !path.IsAbs(member) && s.Tree.Top() != "" {
		operand = s.Tree.Top() + "/" + member
	}
	whole := s.Tree.In("")
	clean, err := whole.Locate(operand)
	if err != nil {
		return operand, err
	}
	_, err = whole.Stat(clean, job.Preserve{})
	return clean, err
}

const leavesExport = "leads out of the served directory"

// refuseOutside is the error for a member outside the set's tree. Its remedy depends on whether --base could take that member in.
func (s Set) refuseOutside(member string) *job.Error {
	operand, err := s.findOutside(member)
	what := "its member " + job.Printable(operand)
	e := s.outside(what, errors.Is(err, fileset.ErrOutside))
	switch top := job.Printable(s.Tree.Top()); {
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
func (s Set) refuseHidden(ctx context.Context) *job.Error {
	whole := s.unconfined()
	_, err := fileset.Walker{Tree: whole.Tree}.Walk(ctx, whole.Root, func(fileset.Member) error { return fs.SkipAll })
	e := s.outside("it, or a file that it names,", errors.Is(err, fileset.ErrOutside))
	if e.Code != job.ErrRefused {
		e.Remedy += s.orFlag("-L if a symlink leads there")
	}
	return e
}

func (s Set) outside(what string, beyondExport bool) *job.Error {
	if beyondExport || s.Tree.Top() == "" {
		return &job.Error{Code: job.ErrRefused, Path: s.String(), Cause: what + " " + leavesExport, Remedy: "have a directory served that holds the whole set"}
	}
	return &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: what + " lies outside " + job.Printable(s.Tree.Top()), Remedy: "give --base a directory that holds the whole set"}
}

// refuseDetour is for a name that would lead elsewhere in a copy, where symlinks have become directories.
func (s Set) refuseDetour(member string) *job.Error {
	return &job.Error{
		Code: job.ErrUsage, Path: s.String(),
		Cause:  "it reaches " + job.Printable(s.Tree.Operand(member)) + ` by ".." from a symlink to a directory, which at another place would lead elsewhere`,
		Remedy: "name the root by a path without that symlink, or copy the directories with `haul cp -r`",
	}
}

func (s Set) orFlag(remedy string) string {
	if !s.copying {
		return ""
	}
	return ", or " + remedy
}

// PlacesOf returns the place (see storage.TreePaths) of a name, followed by the place of each
// name that its symlinks lead through. A name that does not exist has none.
func PlacesOf(tree storage.SetTree, name string) (places []string, err error) {
	const maxSymlinks = 40
	for range maxSymlinks {
		item, err := tree.Lstat(name)
		if err != nil {
			break
		}
		place, err := tree.Place(name)
		places = append(places, place)
		if err != nil || item.Kind != job.Symlink {
			return places, err
		}
		name = path.Dir(name) + "/" + item.Target
		if path.IsAbs(item.Target) {
			name = item.Target
		}
		name, err = tree.Locate(name)
		if err != nil {
			break
		}
	}
	return places, nil
}

// StatChain describes a name and, if that is a symlink, the file that it leads to. It leaves out what cannot be described.
func StatChain(tree storage.SetTree, name string) (items []*storage.Info) {
	item, err := tree.Lstat(name)
	if err == nil && item.Kind == job.Symlink {
		items = append(items, item)
		item, err = tree.Stat(name, job.Preserve{})
	}
	if err == nil {
		items = append(items, item)
	}
	return items
}
