package fileops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
)

// Elsewhere is the refusal of a move that no rename can make. The place completes the sentence "the destination is on".
func Elsewhere(place string) *job.Error {
	return &job.Error{
		Code: job.ErrUsage, Cause: "the destination is on " + place + ", and a move only renames",
		Remedy: "use `haul cp -r --remove-source-files` with the same operands, which copies, verifies and then removes",
	}
}

var errOtherFileSystem = Elsewhere("another file system")

// rename is the move of one operand. The infos of both ends have been looked up.
type rename struct {
	from, to *operand
	// fromDir and toDir identify the directories of both. They are zero if the storage does not tell.
	fromDir, toDir storage.FileID
	// err is why it is refused or has failed.
	err error
}

// mover checks all renames before it makes any.
type mover struct {
	*operation
	renamer storage.Renamer
	renames []*rename
	// workers is how many renames the destination likes at once.
	workers int
}

func (o *operation) move(ctx context.Context) error {
	m := &mover{operation: o, renamer: o.backend.Optional().Renamer}
	if m.renamer == nil {
		return job.Usage("this storage cannot rename", "use `haul cp -r`, and then `haul rm -r`")
	}
	for _, step := range []func(context.Context) error{m.findSources, m.findTargets, m.checkSets} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	async.Each(len(m.renames), m.workers, func(i int) {
		r := m.renames[i]
		r.err = cmp.Or(r.err, ctx.Err())
		if r.err == nil && !m.spec.DryRun {
			r.err = m.renamer.Rename(ctx, r.from.path(), r.to.path())
		}
	})
	return cmp.Or(m.syncDirs(ctx), m.report(ctx))
}

func (m *mover) findSources(ctx context.Context) error {
	for _, given := range m.spec.Operands {
		r := &rename{from: parseOperand(given.Path)}
		r.err = m.dirs.find(ctx, r.from, "moved")
		if r.err == nil {
			r.fromDir, r.err = m.identify(ctx, r.from.dir)
		}
		if storage.IsFatal(r.err) || ctx.Err() != nil {
			return cmp.Or(context.Cause(ctx), r.err)
		}
		m.renames = append(m.renames, r)
	}
	return nil
}

// identify fails with errNoDir if a path leads to no directory.
func (m *mover) identify(ctx context.Context, dir string) (storage.FileID, error) {
	tree, err := m.dirs.open(ctx, dir)
	if err != nil {
		return storage.FileID{}, err
	}
	m.workers = tree.Caps().Metadata
	info, err := tree.Stat(ctx, ".")
	if info == nil {
		return storage.FileID{}, cmp.Or(err, errNoDir)
	}
	return info.ID, nil
}

// findTargets puts each source into the destination if that is a directory. Otherwise the destination is the one source's new name.
func (m *mover) findTargets(ctx context.Context) error {
	dest := parseOperand(m.spec.Dest)
	dir := strings.TrimSuffix(cmp.Or(dest.path(), "."), "/") + "/"
	id, err := m.identify(ctx, dir)
	into := err == nil
	if errors.Is(err, errNoDir) && len(m.renames) == 1 && !dest.isDots() && (!dest.namesDir || m.renames[0].from.isDir()) {
		dir = dest.dir
		id, err = m.identify(ctx, dir)
	}
	if errors.Is(err, errNoDir) {
		return &job.Error{Code: job.ErrUsage, Path: cmp.Or(dir, "."), Cause: "the destination is not a directory", Remedy: "check the path, or make it with `haul mkdir -p`"}
	} else if err != nil {
		return err
	}
	if dir == "./" {
		dir = ""
	}
	claimed := make(map[string]bool)
	for _, r := range m.valid() {
		r.to, r.toDir = &operand{dir: dir, name: dest.name}, id
		if into {
			r.to.name = r.from.name
		}
		r.err = m.dirs.lookUp(ctx, r.to)
		if storage.IsFatal(r.err) {
			return r.err
		}
		if r.err == nil && claimed[r.to.name] {
			r.err = job.Usage("another source gets the name "+job.Printable(r.to.path()), "move them to different directories")
		}
		if r.err == nil {
			r.err = m.check(ctx, r)
		}
		claimed[r.to.name] = claimed[r.to.name] || r.err == nil
	}
	return nil
}

// valid returns the renames against which nothing has been found so far.
func (m *mover) valid() []*rename {
	return slices.DeleteFunc(slices.Clone(m.renames), func(r *rename) bool { return r.err != nil })
}

func (r *rename) staysInDir() bool {
	if r.fromDir != (storage.FileID{}) {
		return r.fromDir == r.toDir
	}
	return path.Clean(r.from.dir) == path.Clean(r.to.dir)
}

// isSameFile is false for two spellings of a file's only name, as on storage that ignores letter case.
func (r *rename) isSameFile() bool {
	from, to := r.from.info, r.to.info
	return r.staysInDir() && r.from.name == r.to.name || to != nil && from.Links > 1 && from.ID == to.ID
}

func (r *rename) sameFile() error {
	return job.Usage("it and "+job.Printable(r.to.path())+" are the same file", "name another destination")
}

// check refuses what mv(1) would. The tree of the target is open.
func (m *mover) check(ctx context.Context, r *rename) error {
	target := job.Printable(r.to.path())
	switch {
	case r.isSameFile():
		return r.sameFile()
	case r.from.isDir() && strings.HasPrefix(path.Clean(r.to.path()), path.Clean(r.from.path())+"/") && !strings.Contains(r.to.dir, ".."):
		return storage.ErrIntoItself
	case m.spec.DryRun && r.fromDir.Device != r.toDir.Device:
		return errOtherFileSystem
	case r.to.info == nil:
		return nil
	case r.to.isDir() != r.from.isDir():
		return &job.Error{Code: job.ErrFailed, Cause: "it is a " + r.from.info.Kind.String() + ", and cannot replace the " + r.to.info.Kind.String() + " " + target, Remedy: "remove that first"}
	case r.to.isDir():
		return m.dirs.current.List(ctx, r.to.name, func(string) error {
			return &job.Error{Code: job.ErrFailed, Cause: "it cannot replace " + target + ", which is not empty", Remedy: "move what is in it instead, or remove that first"}
		})
	}
	return nil
}

// checkSets refuses the renames that would break a set, or replace a file by a symlink to itself.
func (m *mover) checkSets(ctx context.Context) error {
	renames := m.valid()
	// losing has what loses its name: the sources, and the files that they replace.
	var losing []*operand
	for _, r := range renames {
		losing = append(losing, r.from)
		if r.to.info != nil {
			losing = append(losing, r.to)
		}
	}
	if len(losing) == 0 {
		return nil
	}
	v, err := openView(ctx, m.backend, losing, m.notice)
	if v == nil {
		return err
	}
	defer v.Close()
	var roots map[*operand]string
	if !m.Force {
		roots, err = findRoots(ctx, v, losing, false)
	}
	moving := newGuard(v, losing)
	for i := 0; i < len(renames) && err == nil; i++ {
		r := renames[i]
		switch {
		case leadsToTarget(v, r):
			r.err = r.sameFile()
		case m.Force:
		case roots[r.from] != "":
			r.err = breaksSet(r.from, roots[r.from], wholeSet)
		case roots[r.to] != "":
			r.err = job.Usage("it would replace a member of "+job.Printable(roots[r.to]), "replace the set with `haul cp --set`, or add -f")
		case r.from.isDir():
			r.err, err = checkRootsWithin(ctx, moving, r)
		default:
			r.err, err = checkRoot(ctx, v, r)
		}
	}
	return err
}

const wholeSet = "use `haul set mv`, move a directory that holds the whole set"

func leadsToTarget(v view, r *rename) bool {
	if r.from.info.Kind != job.Symlink || r.to.info == nil {
		return false
	}
	chain, target := chainOf(v, v.pathOf(r.from)), v.place(v.pathOf(r.to))
	return len(chain) > 1 && v.place(chain[len(chain)-1]) == target
}

// checkRoot returns why a source may not move, if it is a root that would no longer find its members.
func checkRoot(ctx context.Context, v view, r *rename) (why, err error) {
	at := v.pathOf(r.from)
	if r.from.info.Kind != job.File || !v.mayBeRoot(at, r.from.info) {
		return nil, nil
	}
	var hasRelativeNames bool
	root, err := eachMember(ctx, v, at, func(member fileset.Member) error {
		hasRelativeNames = hasRelativeNames || !member.Absolute
		return nil
	})
	if hasRelativeNames && (!r.staysInDir() || root.NameMatters) {
		why = job.Usage("it is the root of a set, and would no longer find its members", wholeSet+", or add -f to break the set")
	}
	return why, err
}

// checkRootsWithin returns why a directory may not move, if a root in it would no longer find a member.
func checkRootsWithin(ctx context.Context, moving *guard, r *rename) (why, err error) {
	// The directories that lie side by side, and move together, keep their relative paths.
	isSibling := func(op *operand) bool { return op.dir == r.from.dir }
	isLost := func(member fileset.Member) bool {
		holders := moving.holders(member.Path)
		if member.Absolute {
			return len(holders) > 0
		}
		return !r.staysInDir() && !slices.ContainsFunc(holders, isSibling)
	}
	err = moving.searchWithin(ctx, moving.pathOf(r.from), func(root string) error {
		_, err := eachMember(ctx, moving.view, root, func(member fileset.Member) error {
			if why == nil && isLost(member) {
				why = job.Usage("it holds the root "+job.Printable(moving.operandOf(root))+", which would no longer find its member "+
					job.Printable(moving.operandOf(member.Path)), wholeSet+", or add -f to break the set")
			}
			return nil
		})
		return err
	})
	return why, err
}

// syncDirs makes the new names durable before the loss of the old ones.
func (m *mover) syncDirs(ctx context.Context) error {
	moved := m.valid()
	if len(moved) == 0 || m.spec.DryRun {
		return nil
	}
	sources := make(map[string]bool)
	for _, r := range moved {
		if !r.staysInDir() {
			sources[r.from.dir] = true
		}
	}
	for _, dir := range append([]string{moved[0].to.dir}, slices.Sorted(maps.Keys(sources))...) {
		if err := m.renamer.SyncDir(ctx, dir); err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) report(ctx context.Context) error {
	for _, r := range m.renames {
		var err error
		switch {
		case errors.Is(r.err, storage.ErrOtherFileSystem):
			err = m.fail(ctx, r.from.path(), errOtherFileSystem)
		case r.err != nil:
			err = m.fail(ctx, r.from.path(), r.err)
		default:
			err = m.changed(job.FileEvent{Type: job.FileMoved, Path: r.from.path(), To: r.to.path(), Kind: r.from.info.Kind, Size: max(r.from.info.Size, 0)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
