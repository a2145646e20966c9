package sets

import (
	"context"
	"errors"
	"path"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Group scans a listing's source twice, and emits each set as its root alone.
// It leaves out members, and the directories that hold nothing else.
func Group(ctx context.Context, export storage.Backend, spec *job.Spec, source storage.Source, emit func(*storage.Info) error) error {
	backend, err := storage.TreesOf(export)
	if err != nil {
		return err
	}
	trees := backend.OpenTree(ctx, storage.TreeOptions{Offline: &storage.OfflineRules{}}) // A listing recalls nothing from tape.
	defer trees.Close()
	g := &grouping{tree: trees, infos: make(map[string]*job.SetInfo)}
	defer g.members.Close()
	defer g.memberDirs.Close()
	top, err := Resolve(trees, spec.Operands[0].Path)
	if err != nil {
		return err
	}
	inTree := func(item *storage.Info) string {
		if !source.Origins()[0].Dir {
			return top
		}
		return path.Join(top, item.Path)
	}
	err = source.Scan(ctx, func(item *storage.Info) error {
		if item.Kind != job.File && item.Kind != job.Symlink {
			return ctx.Err()
		}
		return g.read(ctx, inTree(item))
	})
	if err != nil {
		return err
	}
	return source.Scan(ctx, func(item *storage.Info) error {
		if item.Kind == job.Unreadable || item.Path == "." {
			return emit(item)
		}
		if hidden, err := g.hides(inTree(item), item.Kind == job.Dir); hidden || err != nil {
			return err
		}
		item.Set = g.infos[inTree(item)]
		return emit(item)
	})
}

type grouping struct {
	tree  storage.SetTree
	infos map[string]*job.SetInfo
	// memberDirs are the directories above members.
	members, memberDirs spill.Table
}

func (g *grouping) read(ctx context.Context, file string) error {
	if _, isMember, err := g.members.Get(file); isMember || err != nil {
		return err
	}
	var info job.SetInfo
	var found pathList
	defer found.close()
	root, err := Set{Tree: g.tree, Root: file}.WalkIfRoot(ctx, func(m fileset.Member) error {
		countMember(&info, m)
		return found.add(m.Path, "")
	})
	if err != nil || root.Format == "" {
		return context.Cause(ctx) // What cannot be read as a root is listed as a file.
	}
	info.Format, info.Bytes = root.Format, info.Bytes+root.Size
	g.infos[file] = &info
	return found.each(func(member, _ string) error {
		delete(g.infos, member)
		for dir := path.Dir(member); dir != path.Dir(dir); dir = path.Dir(dir) {
			if _, known, err := g.memberDirs.Add(dir, spill.Value{}); err != nil {
				return err
			} else if known {
				break
			}
		}
		return g.members.Put(member, spill.Value{})
	})
}

var errShown = errors.New("the directory holds more than members")

func (g *grouping) hides(name string, isDir bool) (bool, error) {
	table := &g.members
	if isDir {
		table = &g.memberDirs
	}
	if _, found, err := table.Get(name); !found || !isDir || err != nil {
		return found, err
	}
	err := g.tree.List(name, func(child string, isDir bool) error {
		if hidden, _ := g.hides(path.Join(name, child), isDir); !hidden { // After an error the directory is shown.
			return errShown
		}
		return nil
	})
	return err == nil, nil
}
