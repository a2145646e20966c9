package sets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
)

// inventory is the files of the sets that are to be moved or removed. A file is
// known by its place, so that a symlink on the way to it cannot hide that it is shared.
type inventory struct {
	sets []set
	emit func(job.SetEvent) error
	// roots has the inner ones too, and members the rest, noted with their set's index.
	roots   []file
	members paths
	// own holds the places of all those, and kept the places that must stay, with an index into keepers.
	own, kept spill.Table
	keepers   []string
}

type file struct {
	set    int
	path   string
	height int
}

func (v *inventory) close() {
	v.members.close()
	v.own.Close()
	v.kept.Close()
}

// gather reads all the sets. Check may refuse each member, and then the root.
func (v *inventory) gather(ctx context.Context, check func(s set, m fileset.Member) error) error {
	for i, s := range v.sets {
		take := func(m fileset.Member) error {
			if m.State == fileset.Damaged || m.State == fileset.Unreadable {
				return &job.Error{Code: job.ErrDiffers, Path: s.tree.Operand(m.Path), Cause: "nothing was changed, as this member may name others and " + causeOf(m),
					Remedy: "restore it, or move it away"}
			}
			if err := check(s, m); err != nil || m.Again || !m.State.Exists() {
				return err
			}
			return v.take(i, m)
		}
		root, err := s.walk(ctx, take)
		if err == nil {
			root.Height++ // also for one without members
			err = take(root)
		}
		if err != nil {
			return err
		}
	}
	slices.SortStableFunc(v.roots, func(a, b file) int { return cmp.Compare(a.height, b.height) })
	return v.findShared(ctx)
}

func (v *inventory) take(index int, m fileset.Member) error {
	tree := v.sets[index].tree
	place, err := tree.Place(m.Path)
	if err != nil {
		return tree.Explain(m.Path, "look it up", err)
	}
	if _, known, err := v.own.Add(place, spill.Value{}); known || err != nil {
		return err
	}
	if m.Height > 0 {
		v.roots = append(v.roots, file{index, m.Path, m.Height})
		return nil
	}
	return v.members.add(m.Path, fmt.Sprint(index))
}

func (v *inventory) eachMember(visit func(file) error) error {
	return v.members.each(func(path, note string) error {
		f := file{path: path}
		if _, err := fmt.Sscan(note, &f.set); err != nil {
			return err
		}
		return visit(f)
	})
}

// findShared keeps what the other roots beside the sets' own name.
func (v *inventory) findShared(ctx context.Context) error {
	read := make(map[string]bool)
	for _, s := range v.sets {
		whole, dir := s.tree.In(""), path.Dir(s.String())
		if read[dir] {
			continue
		}
		read[dir] = true
		err := whole.List(dir, func(name string, isDir bool) error {
			if isDir {
				return nil
			}
			return v.keepFor(ctx, set{whole, path.Join(dir, name)})
		})
		if err != nil {
			return cmp.Or[error](context.Cause(ctx), whole.Explain(dir, "look for other roots", err))
		}
	}
	for _, s := range v.sets {
		if keeper, err := v.keeperOf(s, s.root); err != nil {
			return err
		} else if keeper != "" {
			return &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: "nothing was changed, as it is itself a member of " + job.Printable(keeper), Remedy: "name that root too, or instead"}
		}
	}
	return nil
}

func (v *inventory) keepFor(ctx context.Context, other set) error {
	place, err := other.tree.Place(other.root)
	if err != nil {
		return err
	}
	if _, own, err := v.own.Get(place); own || err != nil {
		return err
	}
	var tableErr error
	root, err := other.walkIfRoot(ctx, func(m fileset.Member) error {
		tableErr = v.keep(other, m.Path)
		return tableErr
	})
	if root.Format != "" || err != nil {
		v.keepers = append(v.keepers, other.root)
	}
	if err == nil || tableErr != nil || ctx.Err() != nil {
		return err
	}
	return v.emit(job.SetEvent{Type: job.SetNotice, Path: other.root, Detail: "it is not known whether this file shares members: " + job.AsError(err).Cause})
}

// keep notes a member's place, and each that its symlinks lead through.
func (v *inventory) keep(s set, member string) error {
	const maxSymlinks = 40
	for range maxSymlinks {
		item, err := s.tree.Look(member)
		if err != nil {
			return nil // what is not there cannot be lost
		}
		place, err := s.tree.Place(member)
		if err == nil {
			_, _, err = v.kept.Add(place, spill.Value{uint64(len(v.keepers))})
		}
		if err != nil || item.Kind != job.Symlink {
			return err
		}
		if member = path.Join(path.Dir(member), item.Target); path.IsAbs(item.Target) {
			if member, err = s.tree.Locate(item.Target); err != nil {
				return nil
			}
		}
	}
	return nil
}

// keeperOf returns the root for which a file must stay, if any.
func (v *inventory) keeperOf(s set, inside string) (string, error) {
	place, err := s.tree.Place(inside)
	if err != nil {
		return "", s.tree.Explain(inside, "look it up", err)
	}
	value, kept, err := v.kept.Get(place)
	if !kept || int(value[0]) >= len(v.keepers) {
		return "", err
	}
	return v.keepers[value[0]], err
}

// clear removes the roots, the outermost first and durably, then the members,
// and then the directories that this has emptied. It tells done of each file.
func (v *inventory) clear(ctx context.Context, dryRun bool, stays func(file) (bool, error), done func(f file, size int64) error) error {
	emptied := make(map[file]bool)
	spared := make(map[string]int)
	clearOne := func(f file) error {
		s := v.sets[f.set]
		keeper, err := v.keeperOf(s, f.path)
		if keeper != "" {
			spared[keeper]++
		}
		if keeper != "" || err != nil {
			return err
		}
		if stay, err := stays(f); stay || err != nil {
			return err
		}
		item, err := s.tree.Look(f.path)
		if err == nil && !dryRun {
			err = s.tree.Unlink(f.path, false)
		}
		dir, _ := job.Split(f.path)
		if err == nil && !dryRun && f.height > 0 {
			err = s.tree.FlushDir(dir)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return s.tree.Explain(f.path, "remove it", err)
		}
		for ; dir != "." && !dryRun; dir, _ = job.Split(dir) {
			emptied[file{set: f.set, path: dir}] = true
		}
		return done(f, item.Size)
	}
	for _, root := range slices.Backward(v.roots) {
		if err := clearOne(root); err != nil {
			return err
		}
	}
	// Without its root a set cannot be named again, so an interruption does not stop this.
	if err := v.eachMember(clearOne); err != nil {
		return err
	}
	for _, dir := range slices.SortedFunc(maps.Keys(emptied), func(a, b file) int { return len(b.path) - len(a.path) }) {
		_ = v.sets[dir.set].tree.Unlink(dir.path, true) // it stays if it holds anything
	}
	for _, keeper := range slices.Sorted(maps.Keys(spared)) {
		if err := v.emit(job.SetEvent{Type: job.SetNotice, Path: keeper, Detail: fmt.Sprintf("%d files stay, as this root names them too", spared[keeper])}); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func remove(ctx context.Context, all []set, dryRun bool, emit func(job.SetEvent) error) error {
	v := &inventory{sets: all, emit: emit}
	defer v.close()
	err := v.gather(ctx, func(s set, m fileset.Member) error {
		if m.State != fileset.Outside {
			return nil
		}
		return emit(job.SetEvent{Type: job.SetNotice, Path: s.tree.Operand(m.Path), Detail: "it stays, as it lies or leads outside " + job.Printable(s.tree.Top) + "; --base can cover it"})
	})
	if err != nil {
		return err
	}
	return v.clear(ctx, dryRun, func(file) (bool, error) { return false, nil }, func(f file, size int64) error {
		_ = emit(job.SetEvent{Type: job.SetRemoved, Path: all[f.set].tree.Operand(f.path), Size: size}) // its failure must not strand members
		return nil
	})
}
