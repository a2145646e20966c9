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

// Locate returns a clean path for one that leads into the tree. It takes ".." as the
// kernel does, and otherwise resolves no symlink. A relative path that leaves the
// tree never comes back, once it is copied.
func (t Tree) Locate(name string) (inside string, err error) {
	names := strings.Split(name, "/")
	if t.top != "" && path.IsAbs(name) && slices.Contains(names, "..") { // it may pass outside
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
			if inside, names = path.Join(inside, names[0]), names[1:]; inside == ".." && t.bounded() {
				return "", fileset.ErrOutside
			}
			continue
		}
		if links++; links > maxSymlinks {
			return "", fs.ErrNotExist
		}
		inside, names, err = t.startOf(path.Dir(inside), target+"/"+strings.Join(names, "/"))
	}
	return inside, err
}

func (t Tree) bounded() bool { return t.top != "" || t.export.confined }

// startOf splits a path that is read in dir into where it starts, and the names from there.
func (t Tree) startOf(dir, name string) (start string, names []string, err error) {
	names = slices.DeleteFunc(strings.Split(name, "/"), func(name string) bool { return name == "" || name == "." })
	switch {
	case !path.IsAbs(name):
		return dir, names, nil
	case !t.bounded():
		return "/", names, nil
	}
	err = t.in(".", func(top *directory) (err error) {
		name, err = t.confinement(top).relative("/" + strings.Join(names, "/"))
		return err
	})
	return ".", strings.Split(name, "/"), treeError(err)
}

// targetOf is empty for what is no symlink, or is not there.
func (t Tree) targetOf(inside string) (string, error) {
	item, err := t.Lstat(inside)
	if err == nil && item.Kind == job.Symlink {
		return item.Target, nil
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return "", err
}
