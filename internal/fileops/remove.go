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
	"haul/internal/spill"
)

// remover removes in four steps, so that no root ever stands over missing members, not even after a power cut:
//
//  1. It refuses the operands that are members of a root which stays (guard.go).
//  2. It lists all that is to go, and reads the roots among that (remove_scan.go).
//  3. It removes those roots, the outermost first, and syncs after each level.
//  4. It removes the rest, each directory after what it holds.
type remover struct {
	*operation
	// view is nil if the back end cannot read sets.
	view     view
	operands []*operand
	// inView has the view's path of each operand.
	inView []string
	// refused has the operands that stay for a root's sake.
	refused map[*operand]string

	// entries and roots hold what the scan has found, a directory before what it holds. heights has the heights of the roots.
	entries, roots entryLog
	heights        map[int]bool
	// stays has the directories that stay for something in them, by the paths that the user knows.
	stays spill.Table
	// members maps the place of each member of a root that stays to one more than the offset of that root's name in rootNames.
	members   spill.Table
	rootNames spill.Log
}

func (o *operation) remove(ctx context.Context) (err error) {
	r := &remover{operation: o, heights: make(map[int]bool)}
	defer r.close()
	if err := r.findOperands(ctx); err != nil || len(r.operands) == 0 {
		return err
	}
	r.view, err = openView(ctx, o.backend, r.operands, o.notice)
	if err != nil {
		return err
	}
	if err := r.refuseMembers(ctx); err != nil || len(r.refused) == len(r.operands) {
		return err
	}
	if err := r.scan(ctx); err != nil {
		return err
	}
	if err := r.removeRoots(ctx); err != nil {
		return err
	}
	return r.entries.eachBatchBackward(ctx, func(batch []*entry) error { return r.removeBatch(ctx, batch) })
}

func (r *remover) close() {
	if r.view != nil {
		r.view.Close()
	}
	r.entries.Close()
	r.roots.Close()
	r.stays.Close()
	r.members.Close()
	r.rootNames.Close()
}

// findOperands leaves out an operand that is named twice, or lies in another. It puts those of one directory side by side, and the
// shallower directories first. Entries are removed in the reverse order, so a symlink outlasts an operand that is reached through it.
func (r *remover) findOperands(ctx context.Context) error {
	var given []*operand
	for _, op := range r.spec.Operands {
		given = append(given, parseOperand(op.Path))
	}
	slices.SortStableFunc(given, func(a, b *operand) int { return strings.Compare(a.dir, b.dir) })
	taken := make(map[string]*operand)
	for _, op := range given {
		if isCovered(op, taken) {
			continue
		}
		err := r.dirs.find(ctx, op, "removed")
		if err == nil && op.isDir() && !r.spec.Recursive {
			err = job.Usage("it is a directory", "add -r to remove it with all that it holds")
		}
		switch {
		case err == nil:
			taken[op.path()] = op
			r.operands = append(r.operands, op)
		case r.Force && isMissing(err):
		default:
			if err := r.fail(ctx, op.path(), err); err != nil {
				return err
			}
		}
	}
	return nil
}

// isCovered reports whether an operand is spelled as one that has been taken, or as something in it.
func isCovered(op *operand, taken map[string]*operand) bool {
	if taken[op.path()] != nil {
		return true
	}
	for !op.isDots() && op.dir != "" {
		op = parseOperand(op.dir)
		if above := taken[op.path()]; above != nil {
			return above.isDir()
		}
	}
	return false
}

func (r *remover) refuseMembers(ctx context.Context) (err error) {
	if r.view == nil {
		return nil
	}
	for _, op := range r.operands {
		r.inView = append(r.inView, r.view.pathOf(op))
	}
	if r.Force {
		return nil
	}
	r.refused, err = findRoots(ctx, r.view, r.operands, true)
	for i := 0; i < len(r.operands) && err == nil; i++ {
		if op := r.operands[i]; r.refused[op] != "" {
			err = r.fail(ctx, op.path(), breaksSet(op, r.refused[op], "name that root too, use `haul set rm`"))
		}
	}
	return err
}

// shown is the path by which the user knows an entry.
func (r *remover) shown(e *entry) string { return r.operands[e.operand].dir + e.path }

// viewPath is an entry's path in the view.
func (r *remover) viewPath(e *entry) string {
	_, below, _ := strings.Cut(e.path, "/")
	return path.Join(r.inView[e.operand], below)
}

func (r *remover) removeRoots(ctx context.Context) error {
	for _, height := range slices.Backward(slices.Sorted(maps.Keys(r.heights))) {
		err := r.roots.eachBatchBackward(ctx, func(batch []*entry) error {
			return r.removeBatch(ctx, slices.DeleteFunc(batch, func(e *entry) bool { return e.height != height }))
		})
		if err := cmp.Or(err, r.dirs.flush(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// removeBatch removes entries of one depth below one directory of operands, side by side.
func (r *remover) removeBatch(ctx context.Context, batch []*entry) error {
	if len(batch) == 0 {
		return nil
	}
	tree, err := r.dirs.open(ctx, r.operands[batch[0].operand].dir)
	if errors.Is(err, errNoDir) { // It has gone with another operand.
		return nil
	} else if err != nil {
		return err
	}
	errs := make([]error, len(batch))
	for i, e := range batch {
		errs[i], err = r.whyItStays(e)
		if err != nil {
			return err
		}
	}
	async.Each(len(batch), tree.Caps().Metadata, func(i int) {
		errs[i] = cmp.Or(errs[i], ctx.Err())
		if errs[i] == nil && !r.spec.DryRun {
			errs[i] = tree.Remove(ctx, batch[i].path, batch[i].kind)
		}
	})
	// A directory that goes needs no sync of its own, unless it held a root, which must be gone before any member is.
	changed := make(map[string]bool)
	var fatal error
	for i, e := range batch {
		parent, _ := job.Split(e.path)
		if errs[i] == nil && (e.height > 0 || parent == ".") {
			changed[parent] = true
		} else if errs[i] != nil && e.kind == job.Dir {
			fatal = cmp.Or(fatal, r.fail(ctx, r.shown(e), r.dirs.changed(ctx, e.path)))
		}
		fatal = cmp.Or(fatal, r.conclude(ctx, e, errs[i]))
	}
	for dir := range changed {
		if err := r.dirs.changed(ctx, dir); err != nil {
			return cmp.Or(fatal, err)
		}
	}
	return fatal
}

// errHoldsMore is why a directory stays if something in it does. That has been reported, so this is not.
var errHoldsMore = errors.New("something in it stays")

// whyItStays returns nil if an entry may go. Its second result is a failure of the tables.
func (r *remover) whyItStays(e *entry) (why, err error) {
	if e.kind == job.Dir {
		if _, stays, err := r.stays.Get(r.shown(e)); stays || err != nil {
			return errHoldsMore, err
		}
		return nil, nil
	}
	if r.rootNames.End() == 0 {
		return nil, nil
	}
	reference, isMember, err := r.members.Get(r.view.place(r.viewPath(e)))
	if !isMember || err != nil {
		return nil, err
	}
	root, _, err := r.rootNames.At(int64(reference[0] - 1))
	return &job.Error{Code: job.ErrFailed, Cause: "it stays, as it is a member of " + job.Printable(string(root)) + ", which stays"}, err
}

// conclude reports what has become of an entry. One that stays keeps its directory, and a root keeps its members too.
func (r *remover) conclude(ctx context.Context, e *entry, failure error) error {
	if failure == nil {
		return r.changed(job.FileEvent{Type: job.FileRemoved, Path: r.shown(e), Kind: e.kind, Size: e.size})
	}
	parent, _ := job.Split(e.path)
	if err := r.keepDir(e.operand, parent); err != nil || errors.Is(failure, errHoldsMore) {
		return err
	}
	if err := r.fail(ctx, r.shown(e), failure); err != nil || e.height == 0 {
		return err
	}
	return r.keepMembers(ctx, e)
}

func (r *remover) keepDir(operand int, dir string) error {
	return r.stays.Put(r.shown(&entry{operand: operand, path: dir}), spill.Value{})
}

// keepMembers keeps all that a root names, and the symlinks that lead there.
func (r *remover) keepMembers(ctx context.Context, root *entry) error {
	offset, err := r.rootNames.Append([]byte(r.shown(root)))
	if err != nil {
		return err
	}
	_, err = eachMember(ctx, r.view, r.viewPath(root), func(member fileset.Member) error {
		for _, name := range chainOf(r.view, member.Path) {
			if _, _, err := r.members.Add(r.view.place(name), spill.Value{uint64(offset) + 1}); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}
