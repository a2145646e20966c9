package sets

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// mover makes the whole set at its new place, the root last, before it removes
// anything at the old. So a crash leaves a whole set, and a rerun goes on.
type mover struct {
	inventory
	// to is the directory that the base's contents go into, and rename the one root's new name, if any.
	to     storage.SetTree
	rename string
	dest   storage.WriteFS
	// targets holds the paths that are to be made, and arrived the places of those that exist.
	targets, arrived spill.Table
	// unsynced has the directories that are known to exist, and is true for those that have changed since the last sync.
	unsynced map[string]bool
}

func move(ctx context.Context, export storage.Backend, all []Set, spec *job.Spec, emit func(job.SetEvent) error) error {
	for i, s := range all {
		all[i] = s.withDirectory()
	}
	m := &mover{inventory: inventory{sets: all, emit: emit}, unsynced: make(map[string]bool)}
	defer m.close()
	defer m.targets.Close()
	defer m.arrived.Close()
	if err := m.setDestination(spec.Dest); err != nil {
		return err
	}
	if err := m.collect(ctx, func(s Set, member fileset.Member) (bool, error) { return true, m.check(s, member) }); err != nil {
		return err
	}
	if unremovable, err := m.findUnremovable(ctx); err != nil {
		return err
	} else if len(unremovable) > 0 {
		return &job.Error{Code: job.ErrRefused, Cause: "nothing was moved, as files cannot be removed from where they are", Remedy: "see to the causes, or use `haul cp --set`"}
	}
	if err := m.eachInOrder(func(f setFile) error { return m.checkTarget(ctx, f) }); err != nil {
		return err
	}
	if !spec.DryRun {
		dest, err := export.OpenDest(ctx, &job.Spec{Dest: m.to.Top() + "/", Operands: []job.Operand{{Name: "."}}}, false)
		if err != nil {
			return err
		}
		m.dest = dest
		defer m.dest.Close()
		if err := m.dest.Begin(ctx, []job.Origin{{Dir: true}}, func(string, string) {}); err != nil {
			return err
		}
		if err := cmp.Or(m.eachInOrder(func(f setFile) error { return m.linkOrCopy(ctx, f) }), m.syncDirs(ctx)); err != nil {
			return err
		}
	}
	return m.removeAll(ctx, spec.DryRun, m.isTarget, func(f setFile, size int64) error {
		_ = emit(job.SetEvent{Type: job.SetMoved, Path: all[f.set].Tree.Operand(f.path), Detail: m.to.Operand(m.target(f)), Size: size}) // A failure to report must not stop the move halfway.
		return nil
	})
}

// setDestination finds out where the sets go. A destination that is no directory
// is the new name of the one root, if it exists or has the root's extension.
func (m *mover) setDestination(dest string) error {
	first := m.sets[0]
	top, err := Resolve(first.Tree, dest)
	if err != nil {
		return err
	}
	m.to = first.Tree.In(top)
	existing, err := first.Tree.In("").Stat(m.to.Top(), job.Preserve{})
	if err == nil && existing.Kind == job.Dir || len(m.sets) > 1 || strings.HasSuffix(dest, "/") {
		return nil
	}
	if extension := path.Ext(first.Root); err == nil || extension != "" && extension == path.Ext(dest) {
		if strings.Contains(first.Root, "/") {
			return refuse(first, "a plotfile, or a set under --base, cannot be renamed", "give a directory as the destination")
		}
		m.to, m.rename = first.Tree.In(path.Dir(m.to.Top())), path.Base(m.to.Top())
	}
	return nil
}

func refuse(s Set, cause, remedy string) error {
	return &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: "nothing was moved: " + cause, Remedy: remedy}
}

func (m *mover) check(s Set, member fileset.Member) error {
	if member.State == fileset.Outside {
		if refusal := s.refuseOutside(member.Path); refusal.Code == job.ErrRefused || !member.Absolute {
			return refusal
		}
	}
	switch {
	case member.Absolute && member.State != fileset.Absent:
		return refuse(s, "it stores the absolute name of "+job.Printable(s.Tree.Operand(member.Path))+", which a move would break", "write it again with relative names")
	case member.Detour:
		return s.refuseDetour(member.Path)
	case member.State.Fault():
		return &job.Error{Code: job.ErrDiffers, Path: s.Tree.Operand(member.Path), Cause: "nothing was moved: it is a member, and " + FaultCause(member), Remedy: "wait for the set's writer to finish"}
	case member.Path == s.Root && member.NameMatters && m.rename != "" && m.rename != s.Root:
		return refuse(s, "the set depends on the root's name, so a rename would break it", "keep the name, and give a directory as the destination")
	}
	return nil
}

func (m *mover) target(f setFile) string {
	if m.rename != "" && f.path == m.sets[0].Root {
		return m.rename
	}
	return f.path
}

// checkTarget refuses a new name that is in use, unless by a copy of the file itself, which an interrupted move may have left.
func (m *mover) checkTarget(ctx context.Context, f setFile) error {
	s, target := m.sets[f.set], m.target(f)
	if _, twice, err := m.targets.Add(target, spill.Value{}); twice || err != nil {
		return cmp.Or(err, refuse(s, "two files would have the name "+job.Printable(m.to.Operand(target)), "give --base a directory above both"))
	}
	existing, err := m.to.Lstat(target)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return m.to.Explain(target, "look it up", err)
	}
	from, errFrom := s.Tree.Place(f.path)
	to, errTo := m.to.Place(target)
	if cmp.Or(errFrom, errTo) == nil && from == to {
		if f.path == s.Root {
			return refuse(s, "it is there already", "name another directory")
		}
		return m.arrived.Put(to, spill.Value{})
	}
	same, err := sameContents(ctx, s.Tree, f.path, m.to, existing, target)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil || !same {
		return refuse(s, job.Printable(m.to.Operand(target))+" exists already", "move that away, or use `haul cp --set` to replace a set")
	}
	return nil
}

func sameContents(ctx context.Context, from storage.SetTree, inside string, to storage.SetTree, existing *storage.Info, target string) (bool, error) {
	own, err := from.Stat(inside, job.Preserve{})
	if err != nil || existing.Kind != job.File || own.Size != existing.Size || own.ModTime != existing.ModTime {
		return false, err
	}
	if own.Identity() == existing.Identity() {
		return true, nil
	}
	existing.Path = target
	a, errA := sumOf(ctx, from, own)
	b, errB := sumOf(ctx, to, existing)
	return a == b, cmp.Or(errA, errB)
}

func sumOf(ctx context.Context, tree storage.SetTree, item *storage.Info) ([32]byte, error) {
	reader, err := tree.Read(item)
	if err != nil {
		return [32]byte{}, err
	}
	defer reader.Close()
	return storage.SparseSum(ctx, reader, item)
}

func (m *mover) linkOrCopy(ctx context.Context, f setFile) error {
	tree, target := m.sets[f.set].Tree, m.target(f)
	dir, _ := job.Split(target)
	if err := cmp.Or(context.Cause(ctx), m.makeDir(ctx, tree, dir)); err != nil {
		return err
	}
	if f.height > 0 {
		if err := m.syncDirs(ctx); err != nil {
			return err
		}
	}
	existing, err := m.dest.Stat(ctx, target)
	if existing == nil && err == nil {
		err = tree.LinkInto(m.dest, f.path, target)
		if errors.Is(err, storage.ErrNoHardLinks) {
			err = m.copy(ctx, tree, f.path, target)
		}
	}
	if err != nil {
		return err
	}
	m.unsynced[dir] = true
	place, err := m.to.Place(target)
	return cmp.Or(err, m.arrived.Put(place, spill.Value{}))
}

func (m *mover) copy(ctx context.Context, tree storage.SetTree, inside, target string) error {
	item, err := tree.Stat(inside, job.Preserve{Group: true, NumericIDs: true, Xattrs: true, ACLs: true})
	if err != nil {
		return tree.Explain(inside, "read", err)
	}
	reader, err := tree.Read(item)
	if err != nil {
		return err
	}
	defer reader.Close()
	entry := item.Entry
	entry.Path = target
	staged, err := m.dest.Create(ctx, &entry)
	if err == nil {
		err = storage.Fill(ctx, staged, reader, &entry)
	}
	if err != nil {
		return err
	}
	return storage.Publish(ctx, m.dest, []storage.Writer{staged})[0]
}

func (m *mover) makeDir(ctx context.Context, from storage.SetTree, dir string) error {
	if _, known := m.unsynced[dir]; known || dir == "." {
		return nil
	}
	parent, _ := job.Split(dir)
	if err := m.makeDir(ctx, from, parent); err != nil {
		return err
	}
	if existing, err := m.dest.Stat(ctx, dir); existing != nil || err != nil { // If that is no directory, the first file in it fails.
		return err
	}
	like, err := from.Stat(dir, job.Preserve{})
	if err != nil {
		return from.Explain(dir, "look it up", err)
	}
	m.unsynced[parent], m.unsynced[dir] = true, true
	_, err = m.dest.Mkdir(ctx, &like.Entry, nil)
	return err
}

func (m *mover) syncDirs(ctx context.Context) error {
	for dir, changed := range m.unsynced {
		m.unsynced[dir] = false
		if changed {
			if err := m.dest.SyncDir(ctx, dir); err != nil {
				return err
			}
		}
	}
	return m.dest.Sync(ctx)
}

// isTarget reports whether an old name is one of the new names too, and so must stay.
func (m *mover) isTarget(f setFile) (bool, error) {
	place, err := m.sets[f.set].Tree.Place(f.path)
	if err != nil {
		return false, err
	}
	_, found, err := m.arrived.Get(place)
	return found, err
}
