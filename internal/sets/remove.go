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

func remove(ctx context.Context, all []Set, dryRun bool, emit func(job.SetEvent) error) error {
	v := &inventory{sets: all, emit: emit}
	defer v.close()
	if err := v.collect(ctx, v.removable); err != nil {
		return err
	}
	unremovable, err := v.findUnremovable(ctx)
	for i := 0; i < len(unremovable) && err == nil; i++ {
		s := all[unremovable[i]]
		v.fail(s.String(), "the set is left whole, as not all of it can be removed")
		err = v.keepSet(ctx, s)
	}
	if err != nil {
		return err
	}
	return v.removeAll(ctx, dryRun, func(setFile) (bool, error) { return false, nil }, func(f setFile, size int64) error {
		_ = emit(job.SetEvent{Type: job.SetRemoved, Path: all[f.set].Tree.Operand(f.path), Size: size}) // A failure to report must not leave members without their root.
		return nil
	})
}

// removable reports whether a member is the set's to remove, and gives a notice if not.
func (v *inventory) removable(s Set, m fileset.Member) (bool, error) {
	switch {
	case m.State == fileset.Outside:
		operand, err := s.findOutside(m.Path)
		if errors.Is(err, fileset.ErrOutside) {
			return false, v.notice(operand, "it stays, as it "+leavesExport)
		}
		return false, v.notice(operand, "it stays, as it lies or leads outside "+job.Printable(s.Tree.Top())+"; --base can cover it")
	case m.Incidental && m.State.Exists():
		return false, v.notice(s.Tree.Operand(m.Path), "it stays, as it only lies in the set's directory and no header names it")
	}
	return true, nil
}

// findUnremovable reports each file whose directory forbids its removal, and returns the indices of their sets.
func (v *inventory) findUnremovable(ctx context.Context) ([]int, error) {
	unremovable := make(map[int]bool)
	var checked setFile
	var verdict error
	err := v.eachInOrder(func(f setFile) error {
		s := v.sets[f.set]
		if dir := (setFile{set: f.set, path: path.Dir(f.path)}); dir != checked {
			checked, verdict = dir, s.Tree.CheckUnlink(f.path)
		}
		if verdict == nil {
			return context.Cause(ctx)
		}
		keptFor, err := v.keepingRoot(s, f.path)
		if keptFor == "" && err == nil {
			unremovable[f.set] = true
			v.failToRemove(f, verdict)
		}
		return err
	})
	return slices.Sorted(maps.Keys(unremovable)), err
}

func (v *inventory) failToRemove(f setFile, err error) {
	tree := v.sets[f.set].Tree
	v.fail(tree.Operand(f.path), tree.Explain(f.path, "remove it", err).Detail())
}

func (v *inventory) fail(path, cause string) {
	v.failures++
	_ = v.emit(job.SetEvent{Type: job.SetFailed, Path: path, Detail: cause}) // A failure to report must not leave members without their root.
}

// keepSet keeps a root and all its members from being removed.
func (v *inventory) keepSet(ctx context.Context, s Set) error {
	_, err := s.Walk(ctx, func(m fileset.Member) error { return v.keep(s.Tree, m.Path) })
	err = cmp.Or(err, v.keep(s.Tree, s.Root))
	if v.keptSets == nil {
		v.keptSets = make(map[string]bool)
	}
	v.keepingRoots, v.keptSets[s.String()] = append(v.keepingRoots, s.String()), true
	return err
}

// removeAll removes the roots, the outermost first and durably, then the members,
// and then the directories that this has emptied. It calls done for each file,
// and goes on past one that cannot be removed.
func (v *inventory) removeAll(ctx context.Context, dryRun bool, stays func(setFile) (bool, error), done func(f setFile, size int64) error) error {
	emptied := make(map[setFile]bool)
	spared := make(map[string]int)
	removeOne := func(f setFile) error {
		s := v.sets[f.set]
		keptFor, err := v.keepingRoot(s, f.path)
		if keptFor != "" && !v.keptSets[keptFor] {
			spared[keptFor]++
		}
		if keptFor != "" || err != nil {
			return err
		}
		if stay, err := stays(f); stay || err != nil {
			return err
		}
		item, err := s.Tree.Lstat(f.path)
		if err == nil && !dryRun {
			err = s.Tree.Unlink(f.path, false)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			v.failToRemove(f, err)
			if f.height == 0 {
				return nil
			}
			s.Root = f.path
			return v.keepSet(context.WithoutCancel(ctx), s)
		}
		dir, _ := job.Split(f.path)
		if !dryRun && f.height > 0 {
			if err := s.Tree.SyncDir(dir); err != nil {
				return s.Tree.Explain(f.path, "remove it", err)
			}
		}
		for ; dir != "." && !dryRun && !emptied[setFile{set: f.set, path: dir}]; dir, _ = job.Split(dir) {
			emptied[setFile{set: f.set, path: dir}] = true
		}
		return done(f, item.Size)
	}
	for _, root := range slices.Backward(v.roots) {
		if err := removeOne(root); err != nil {
			return err
		}
	}
	// Without its root a set cannot be named again, so an interruption does not stop this.
	if err := v.eachMember(removeOne); err != nil {
		return err
	}
	// A directory stays if it holds anything.
	for _, dir := range slices.SortedFunc(maps.Keys(emptied), func(a, b setFile) int { return len(b.path) - len(a.path) }) {
		_ = v.sets[dir.set].Tree.Unlink(dir.path, true)
	}
	for _, s := range v.sets {
		if s.isDirectory && !dryRun {
			_ = s.Tree.In(path.Dir(s.Tree.Top())).Unlink(path.Base(s.Tree.Top()), true)
		}
	}
	for _, keptFor := range slices.Sorted(maps.Keys(spared)) {
		if err := v.notice(keptFor, fmt.Sprintf("%s, as this root names %s too", english.Plural(spared[keptFor], "file stays", "files stay"), english.PluralWord(spared[keptFor], "it", "them"))); err != nil {
			return err
		}
	}
	if err := context.Cause(ctx); err != nil || v.failures == 0 {
		return err
	}
	return &job.Error{Code: job.ErrPartial, Cause: "the files that are named above stay, and the rest is done", Remedy: "see to the causes, and remove them"}
}
