package posix

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/job"
)

// Locate returns a clean path for one that leads into the tree. It takes ".." as the kernel does, and otherwise
// resolves no symlink. A relative path that leaves the tree is outside even if it comes back in,
// since in a copy of the tree it would not.
func (t setTree) Locate(name string) (inside string, err error) {
	names := strings.Split(name, "/")
	if t.top != "" && path.IsAbs(name) && slices.Contains(names, "..") { // It may leave the tree and come back.
		operand, err := t.In("").Locate(name)
		if err != nil {
			return "", err
		} else if inside, ok := t.Within(operand); ok {
			return inside, nil
		}
		return "", fileset.ErrOutside
	}
	inside, names, err = t.startOf(".", name)
	for links := 0; len(names) > 0 && err == nil; {
		var target string
		if names[0] == ".." {
			target, err = t.targetOf(inside)
		}
		if target == "" {
			inside, names = path.Join(inside, names[0]), names[1:]
			if inside == ".." && t.bounded() {
				return "", fileset.ErrOutside
			}
			continue
		}
		links++
		if links > maxSymlinks {
			return "", fs.ErrNotExist
		}
		inside, names, err = t.startOf(path.Dir(inside), target+"/"+strings.Join(names, "/"))
	}
	return inside, err
}

// bounded reports whether there is a top that paths may not leave.
func (t setTree) bounded() bool { return t.top != "" || t.export.confined }

// startOf splits a path that is relative to dir, or absolute, into the directory where it starts and the names from there.
func (t setTree) startOf(dir, name string) (start string, names []string, err error) {
	names = splitNames(name)
	switch {
	case !path.IsAbs(name):
		return dir, names, nil
	case !t.bounded():
		return "/", names, nil
	}
	err = t.in(".", func(top *directory) (err error) {
		name, err = t.confinedExport(top).relative("/" + strings.Join(names, "/"))
		return err
	})
	return ".", strings.Split(name, "/"), treeError(err)
}

// targetOf returns a symlink's target. It is empty if the name is missing or is no symlink.
func (t setTree) targetOf(inside string) (string, error) {
	info, err := t.Lstat(inside)
	if err == nil && info.Kind == job.Symlink {
		return info.Target, nil
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return "", err
}
