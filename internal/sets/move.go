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
	// targets holds the paths that are to be made, and arrived their places.
	targets, arrived spill.Table
	unflushed        map[string]bool
}

func move(ctx context.Context, export storage.Backend, all []set, spec *job.Spec, emit func(job.SetEvent) error) error {
	for i, s := range all {
		all[i] = s.withDirectory()
	}
	m := &mover{inventory: inventory{sets: all, emit: emit}, unflushed: make(map[string]bool)}
	defer m.close()
	defer m.targets.Close()
	defer m.arrived.Close()
	if err := m.aim(spec.Dest); err != nil {
		return err
	}
	if err := m.gather(ctx, func(s set, member fileset.Member) (bool, error) { return true, m.check(s, member) }); err != nil {
		return err
	}
	if stuck, err := m.findStuck(ctx); err != nil {
		return err
	} else if len(stuck) > 0 {
		return &job.Error{Code: job.ErrRefused, Cause: "nothing was moved, as files cannot be removed from where they are", Remedy: "see to the causes, or use `haul cp --set`"}
	}
	if err := m.eachInOrder(m.checkTarget); err != nil {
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
		if err := cmp.Or(m.eachInOrder(func(f file) error { return m.bring(ctx, f) }), m.flush()); err != nil {
			return err
		}
	}
	return m.clear(ctx, spec.DryRun, m.isTarget, func(f file, size int64) error {
		_ = emit(job.SetEvent{Type: job.SetMoved, Path: all[f.set].tree.Operand(f.path), Detail: m.to.Operand(m.target(f)), Size: size}) // as in remove
		return nil
	})
}

// aim takes a destination that is no directory for a new name if it has the root's extension.
func (m *mover) aim(dest string) error {
	first := m.sets[0]
	top, err := resolve(first.tree, dest)
	if err != nil {
		return err
	}
	m.to = first.tree.In(top)
	have, err := first.tree.In("").Stat(m.to.Top(), job.Preserve{})
	if err == nil && have.Kind == job.Dir || len(m.sets) > 1 || strings.HasSuffix(dest, "/") {
		return nil
	}
	if extension := path.Ext(first.root); err == nil || extension != "" && extension == path.Ext(dest) {
		if strings.Contains(first.root, "/") {
			return refuse(first, "a plotfile, or a set under --base, cannot be renamed", "give a directory as the destination")
		}
		m.to, m.rename = first.tree.In(path.Dir(m.to.Top())), path.Base(m.to.Top())
	}
	return nil
}

func refuse(s set, cause, remedy string) error {
	return &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: "nothing was moved: " + cause, Remedy: remedy}
}

func (m *mover) check(s set, member fileset.Member) error {
	if member.State == fileset.Outside {
		if refusal := s.refuseOutside(member.Path); refusal.Code == job.ErrRefused || !member.Absolute {
			return refusal
		}
	}
	switch {
	case member.Absolute && member.State != fileset.Absent:
		return refuse(s, "it stores the absolute name of "+job.Printable(s.tree.Operand(member.Path))+", which a move would break", "write it again with relative names")
	case member.Detour:
		return s.refuseDetour(member.Path)
	case member.State.Fault():
		return &job.Error{Code: job.ErrDiffers, Path: s.tree.Operand(member.Path), Cause: "nothing was moved: it is a member, and " + causeOf(member), Remedy: "wait for the set's writer to finish"}
	case member.Path == s.root && member.NameMatters && m.rename != "" && m.rename != s.root:
		return refuse(s, "the set depends on the root's name, so a rename would break it", "keep the name, and give a directory as the destination")
	}
	return nil
}

func (m *mover) target(f file) string {
	if m.rename != "" && f.path == m.sets[0].root {
		return m.rename
	}
	return f.path
}

// checkTarget lets a name be taken only by the file itself, as an earlier try may have left it.
func (m *mover) checkTarget(f file) error {
	s, target := m.sets[f.set], m.target(f)
	if _, twice, err := m.targets.Add(target, spill.Value{}); twice || err != nil {
		return cmp.Or(err, refuse(s, "two files would have the name "+job.Printable(m.to.Operand(target)), "give --base a directory above both"))
	}
	have, err := m.to.Lstat(target)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return m.to.Explain(target, "look it up", err)
	}
	from, errFrom := s.tree.Place(f.path)
	to, errTo := m.to.Place(target)
	if cmp.Or(errFrom, errTo) == nil && from == to {
		if f.path == s.root {
			return refuse(s, "it is there already", "name another directory")
		}
		return m.arrived.Put(to, spill.Value{})
	}
	if same, err := sameContents(s.tree, f.path, m.to, have, target); err != nil || !same {
		return refuse(s, job.Printable(m.to.Operand(target))+" exists already", "move that away, or use `haul cp --set` to replace a set")
	}
	return nil
}

func sameContents(from storage.SetTree, inside string, to storage.SetTree, have *storage.Info, target string) (bool, error) {
	own, err := from.Stat(inside, job.Preserve{})
	if err != nil || have.Kind != job.File || own.Size != have.Size || own.ModTime != have.ModTime {
		return false, err
	}
	if own.Identity() == have.Identity() {
		return true, nil
	}
	have.Path = target
	a, errA := sumOf(from, own)
	b, errB := sumOf(to, have)
	return a == b, cmp.Or(errA, errB)
}

func sumOf(tree storage.SetTree, item *storage.Info) ([32]byte, error) {
	reader, err := tree.Read(item)
	if err != nil {
		return [32]byte{}, err
	}
	defer reader.Close()
	return storage.Sum(context.Background(), reader, item.Size)
}

func (m *mover) bring(ctx context.Context, f file) error {
	tree, target := m.sets[f.set].tree, m.target(f)
	dir, _ := job.Split(target)
	if err := cmp.Or(context.Cause(ctx), m.makeDir(tree, dir)); err != nil {
		return err
	}
	if f.height > 0 {
		if err := m.flush(); err != nil {
			return err
		}
	}
	have, err := m.dest.Stat(ctx, target)
	if have == nil && err == nil {
		if err = tree.LinkInto(m.dest, f.path, target); errors.Is(err, storage.ErrNoHardLinks) {
			err = m.copy(ctx, tree, f.path, target)
		}
	}
	if err != nil {
		return err
	}
	m.unflushed[dir] = true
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
		err = storage.Fill(ctx, staged, reader, entry.Size)
	}
	if err != nil {
		return err
	}
	return storage.Publish(context.TODO(), m.dest, []storage.Writer{staged})[0]
}

func (m *mover) makeDir(from storage.SetTree, dir string) error {
	if _, known := m.unflushed[dir]; known || dir == "." {
		return nil
	}
	parent, _ := job.Split(dir)
	if err := m.makeDir(from, parent); err != nil {
		return err
	}
	if have, err := m.dest.Stat(context.TODO(), dir); have != nil || err != nil { // what is no directory fails the first file in it
		return err
	}
	like, err := from.Stat(dir, job.Preserve{})
	if err != nil {
		return from.Explain(dir, "look it up", err)
	}
	m.unflushed[parent], m.unflushed[dir] = true, true
	_, err = m.dest.Mkdir(context.TODO(), &like.Entry, nil)
	return err
}

func (m *mover) flush() error {
	for dir, changed := range m.unflushed {
		if m.unflushed[dir] = false; changed {
			if err := m.dest.SyncDir(context.TODO(), dir); err != nil {
				return err
			}
		}
	}
	return m.dest.Sync(context.TODO())
}

// isTarget spares an old name that is one of the new.
func (m *mover) isTarget(f file) (bool, error) {
	place, err := m.sets[f.set].tree.Place(f.path)
	if err != nil {
		return false, err
	}
	_, found, err := m.arrived.Get(place)
	return found, err
}
