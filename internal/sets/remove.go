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

	"github.com/dustin/go-humanize/english"

	"haul/fileset"
	"haul/internal/job"
)

func remove(ctx context.Context, all []set, dryRun bool, emit func(job.SetEvent) error) error {
	v := &inventory{sets: all, emit: emit}
	defer v.close()
	if err := v.gather(ctx, v.removable); err != nil {
		return err
	}
	stuck, err := v.findStuck(ctx)
	for i := 0; i < len(stuck) && err == nil; i++ {
		s := all[stuck[i]]
		v.fail(s.String(), "the set is left whole, as not all of it can be removed")
		err = v.hold(ctx, s)
	}
	if err != nil {
		return err
	}
	return v.clear(ctx, dryRun, func(file) (bool, error) { return false, nil }, func(f file, size int64) error {
		_ = emit(job.SetEvent{Type: job.SetRemoved, Path: all[f.set].tree.Operand(f.path), Size: size}) // its failure must not strand members
		return nil
	})
}

// removable names the members that are not the set's to remove.
func (v *inventory) removable(s set, m fileset.Member) (bool, error) {
	switch {
	case m.State == fileset.Outside:
		operand, err := s.reach(m.Path)
		if errors.Is(err, fileset.ErrOutside) {
			return false, v.notice(operand, "it stays, as it "+leavesExport)
		}
		return false, v.notice(operand, "it stays, as it lies or leads outside "+job.Printable(s.tree.Top())+"; --base can cover it")
	case m.Incidental && m.State.Exists():
		return false, v.notice(s.tree.Operand(m.Path), "it stays, as it only lies in the set's directory and no header names it")
	}
	return true, nil
}

// findStuck names each file that is to go and whose directory forbids that, and returns the indices of their sets.
func (v *inventory) findStuck(ctx context.Context) ([]int, error) {
	stuck := make(map[int]bool)
	var checked file
	var verdict error
	err := v.eachInOrder(func(f file) error {
		s := v.sets[f.set]
		if dir := (file{set: f.set, path: path.Dir(f.path)}); dir != checked {
			checked, verdict = dir, s.tree.CheckUnlink(f.path)
		}
		if verdict == nil {
			return context.Cause(ctx)
		}
		keeper, err := v.keeperOf(s, f.path)
		if keeper == "" && err == nil {
			stuck[f.set] = true
			v.failToRemove(f, verdict)
		}
		return err
	})
	return slices.Sorted(maps.Keys(stuck)), err
}

func (v *inventory) failToRemove(f file, err error) {
	tree := v.sets[f.set].tree
	v.fail(tree.Operand(f.path), tree.Explain(f.path, "remove it", err).Detail())
}

func (v *inventory) fail(path, cause string) {
	v.failures++
	_ = v.emit(job.SetEvent{Type: job.SetFailed, Path: path, Detail: cause}) // its failure must not strand members
}

// hold has a root stay with all its members.
func (v *inventory) hold(ctx context.Context, s set) error {
	_, err := s.walk(ctx, func(m fileset.Member) error { return v.keep(s.tree, m.Path) })
	err = cmp.Or(err, v.keep(s.tree, s.root))
	if v.held == nil {
		v.held = make(map[string]bool)
	}
	v.keepers, v.held[s.String()] = append(v.keepers, s.String()), true
	return err
}

// clear removes the roots, the outermost first and durably, then the members,
// and then the directories that this has emptied. It tells done of each file,
// and goes on past one that cannot be removed.
func (v *inventory) clear(ctx context.Context, dryRun bool, stays func(file) (bool, error), done func(f file, size int64) error) error {
	emptied := make(map[file]bool)
	spared := make(map[string]int)
	clearOne := func(f file) error {
		s := v.sets[f.set]
		keeper, err := v.keeperOf(s, f.path)
		if keeper != "" && !v.held[keeper] {
			spared[keeper]++
		}
		if keeper != "" || err != nil {
			return err
		}
		if stay, err := stays(f); stay || err != nil {
			return err
		}
		item, err := s.tree.Lstat(f.path)
		if err == nil && !dryRun {
			err = s.tree.Unlink(f.path, false)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			if v.failToRemove(f, err); f.height == 0 {
				return nil
			}
			s.root = f.path
			return v.hold(context.WithoutCancel(ctx), s)
		}
		dir, _ := job.Split(f.path)
		if !dryRun && f.height > 0 {
			if err := s.tree.SyncDir(dir); err != nil {
				return s.tree.Explain(f.path, "remove it", err)
			}
		}
		for ; dir != "." && !dryRun && !emptied[file{set: f.set, path: dir}]; dir, _ = job.Split(dir) {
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
	// A directory stays if it holds anything.
	for _, dir := range slices.SortedFunc(maps.Keys(emptied), func(a, b file) int { return len(b.path) - len(a.path) }) {
		_ = v.sets[dir.set].tree.Unlink(dir.path, true)
	}
	for _, s := range v.sets {
		if s.isDirectory && !dryRun {
			_ = s.tree.In(path.Dir(s.tree.Top())).Unlink(path.Base(s.tree.Top()), true)
		}
	}
	for _, keeper := range slices.Sorted(maps.Keys(spared)) {
		if err := v.notice(keeper, fmt.Sprintf("%s, as this root names %s too", english.Plural(spared[keeper], "file stays", "files stay"), english.PluralWord(spared[keeper], "it", "them"))); err != nil {
			return err
		}
	}
	if err := context.Cause(ctx); err != nil || v.failures == 0 {
		return err
	}
	return &job.Error{Code: job.ErrPartial, Cause: "the files that are named above stay, and the rest is done", Remedy: "see to the causes, and remove them"}
}
