package settle

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/spill"
	"haul/internal/storage"
)

// remover is one removal of what a job has copied. Its tables are keyed by storage.TreePaths.Place.
type remover struct {
	spec *job.Spec
	tree storage.SetTree
	emit func(job.SetEvent) error

	// candidates are the names that may be removed, and proven has the version that each must have.
	candidates spill.Log
	proven     spill.Table
	// tried has the files that have been tried as roots, members the members of any root, and kept what must stay.
	tried, members, kept spill.Table
	// removed is what has been removed. Removing one name of a file changes its version, so relinked
	// maps the identity of such a file to the version that was proven and the version that it has now.
	removed, relinked spill.Table
	// removableRoots are the roots whose sets may be removed. Nothing is removed
	// from protectedDirs or below, since a file there may be a member of a root that cannot be read.
	removableRoots []removableRoot
	unreadable     []unreadableRoot
	protectedDirs  []string
}

type removableRoot struct {
	path   string
	height int
}

func addName(names *spill.Log, name string) error {
	_, err := names.Append([]byte(name))
	return err
}

// eachName carries on after ctx has ended, since a set must not be left half removed.
func eachName(ctx context.Context, names *spill.Log, visit func(name string) error) error {
	return names.Each(context.WithoutCancel(ctx), func(name []byte) error { return visit(string(name)) })
}

// RemoveSources removes from a job's source the files that are proven and unchanged. A set is removed only as
// a whole, its root first, and a member stays while a root that stays names it. Directories stay.
// It reports each file as SetRemoved or SetFailed, and why a set stays as SetNotice.
// A dry run reports the same, and removes nothing.
func RemoveSources(ctx context.Context, export storage.Backend, spec *job.Spec, proofs Proofs, emit func(job.SetEvent) error) error {
	backend, err := storage.TreesOf(export)
	if err != nil {
		return err
	}
	r := &remover{spec: spec, emit: emit}
	defer r.close()
	// The tree outlasts an interruption, since a set must not be left half removed.
	r.tree = backend.OpenTree(context.WithoutCancel(ctx), storage.TreeOptions{Offline: &storage.OfflineRules{Moved: r.isProven, Unread: r.reportOffline}})
	defer r.tree.Close()
	findRoots := r.findRootsInTrees
	if spec.Sets != nil {
		findRoots = r.findRootsOfSets
	}
	if err := findRoots(ctx, export, proofs); err != nil {
		return err
	}
	if err := r.protectBelowUnreadable(); err != nil {
		return err
	}
	slices.SortStableFunc(r.removableRoots, func(a, b removableRoot) int { return cmp.Compare(b.height, a.height) })
	for _, root := range r.removableRoots {
		step := r.removeRoot
		if ctx.Err() != nil {
			step = r.keepSet
		}
		if err := step(context.WithoutCancel(ctx), root.path); err != nil {
			return err
		}
	}
	// Without its root a set cannot be named again, so an interruption stops only the removal of plain files.
	err = eachName(ctx, &r.candidates, func(name string) error {
		_, isMember, err := r.members.Get(r.placeOf(name))
		if err != nil || !isMember && ctx.Err() != nil || r.isProtected(name) {
			return err
		}
		_, err = r.remove(name)
		return err
	})
	return cmp.Or(err, context.Cause(ctx))
}

func (r *remover) close() {
	r.candidates.Close()
	for _, table := range []*spill.Table{&r.proven, &r.tried, &r.members, &r.kept, &r.removed, &r.relinked} {
		table.Close()
	}
}

func (r *remover) isProven(name string) bool {
	_, proven, _ := r.proven.Get(r.placeOf(name)) // If the table fails, the caller's next use of it fails too.
	return proven && !r.spec.DryRun
}

func (r *remover) reportOffline(name string) {
	r.report(job.SetNotice, name, "offline files that the job has not moved, such as this one, are not recalled to see whether they are roots of sets, so one that is may lose members at the source", 0)
}

// placeOf is empty for a name whose directory is gone.
func (r *remover) placeOf(name string) string {
	place, _ := r.tree.Place(name)
	return place
}

// report ignores a failure to report, which must not leave members without their root.
func (r *remover) report(kind job.SetEventType, name, detail string, size int64) {
	_ = r.emit(job.SetEvent{Type: kind, Path: name, Detail: detail, Size: size})
}

// addCandidate makes a name a candidate if it still has the version that was proven.
func (r *remover) addCandidate(name string, version uint64) error {
	items := sets.StatChain(r.tree, name)
	if len(items) == 0 {
		return nil
	}
	own, copied := items[0], items[0]
	if r.spec.Sets != nil { // A job of sets copies what a symlink leads to.
		copied = items[len(items)-1]
	}
	place := r.placeOf(name)
	switch {
	case place == "" || items[len(items)-1].Kind == job.Dir: // A writer or a root may still need a symlink to a directory.
		return nil
	case version == versionInUse:
		r.report(job.SetNotice, name, "it stays at the source, as "+storage.ErrInUse.Error(), 0)
		return nil
	case copied.Version() != version:
		r.report(job.SetNotice, name, "it stays at the source, as it has changed since it was copied", 0)
		return nil
	default:
		return cmp.Or(r.proven.Put(place, spill.Value{own.Version()}), addName(&r.candidates, name))
	}
}

// provenVersion is the version that a name must have to be removed, or 0 if it is not proven.
func (r *remover) provenVersion(place string, now *storage.Info) (uint64, error) {
	version, proven, err := r.proven.Get(place)
	if !proven || err != nil {
		return 0, err
	}
	// Each removal of one of its names moves a file's change time.
	if change, relinked, err := r.relinked.Get(now.Identity()); err != nil || relinked && change[0] == version[0] {
		return change[1], err
	}
	return version[0], nil
}

// whyKept says why one file of a set keeps the whole set from being removed, or is empty.
func (r *remover) whyKept(m fileset.Member) (string, error) {
	place := r.placeOf(m.Path)
	if _, removed, err := r.removed.Get(place); removed || err != nil || m.State == fileset.Absent {
		return "", err
	}
	item, err := r.tree.Lstat(m.Path)
	switch {
	case m.State == fileset.Missing && err != nil && r.spec.AllowMovedMembers: // A root is proven only if its set is whole at the destination.
		return "", nil
	case m.State == fileset.Unsupported && r.spec.Sets != nil: // A plain job has copied all the files of the tree.
		return "is of a kind whose further files haul cannot tell", nil
	case m.State.Fault() && m.State != fileset.Unsupported || err != nil:
		return "is " + max(m.State, fileset.Missing).String(), nil
	}
	places, err := sets.PlacesOf(r.tree, m.Path)
	for i := 1; i < len(places) && err == nil && r.spec.Sets == nil; i++ {
		var proven bool
		_, proven, err = r.proven.Get(places[i])
		if !proven {
			return "leads to a file that is not verified at every destination", err
		}
	}
	version, provenErr := r.provenVersion(place, item)
	err = cmp.Or(err, provenErr)
	switch {
	case err != nil:
		return "", err
	case version != item.Version():
		return "is not verified at every destination", nil
	case r.tree.CheckUnlink(m.Path) != nil:
		return dirForbidsRemoval, nil
	case r.isProtected(m.Path):
		return "may belong to another root", nil
	}
	err = r.tree.CheckWriters(m.Path, r.spec.MustSeeWriters)
	switch {
	case errors.Is(err, storage.ErrInUse):
		return "is open for writing", nil
	case err != nil:
		return "may be open for writing, which cannot be seen; give a --settle that is longer than the writer's pauses", nil
	}
	return "", nil
}

const dirForbidsRemoval = "lies in a directory that lets nothing be removed"

// checkSet walks a set, and reports whether all of it may be removed. If not, it marks all of it as kept.
func (r *remover) checkSet(ctx context.Context, name string) (root fileset.Member, removable bool, err error) {
	var members spill.Log
	defer members.Close()
	var blamed, why string
	var tableErr error
	// unknownIn has the directories of the members that may name anything beside or below them.
	unknownIn := make(map[string]bool)
	visit := func(m fileset.Member) error {
		if m.State == fileset.Unsupported {
			unknownIn[path.Dir(m.Path)] = true
		}
		if why == "" {
			blamed = m.Path
			why, tableErr = r.whyKept(m)
		}
		tableErr = cmp.Or(tableErr, addName(&members, m.Path))
		return tableErr
	}
	root, walkErr := sets.Set{Tree: r.tree, Root: name}.WalkIfRoot(ctx, func(m fileset.Member) error {
		tableErr = r.mark(&r.members, m.Path)
		if tableErr != nil {
			return tableErr
		}
		return visit(m)
	})
	if errors.Is(walkErr, fileset.ErrUnsupported) && r.spec.Sets == nil { // It is removed once it is proven, like a set with such a member.
		unknownIn[path.Dir(name)] = true
		root.Format, walkErr = cmp.Or(root.Format, fileset.Unsupported.String()), nil
	}
	if err := cmp.Or(tableErr, context.Cause(ctx)); err != nil || walkErr == nil && root.Format == "" {
		return root, walkErr == nil, err
	}
	if err := visit(fileset.Member{Path: name}); err != nil || why == "" && walkErr == nil {
		return root, err == nil, err
	}
	r.protectedDirs = slices.AppendSeq(r.protectedDirs, maps.Keys(unknownIn))
	_, proven, err := r.proven.Get(r.placeOf(name))
	if why == dirForbidsRemoval {
		r.report(job.SetFailed, name, "the set stays whole at the source, as "+job.Printable(blamed)+" "+why+"; see to its permissions", 0)
	} else if proven && walkErr == nil {
		if len(unknownIn) > 0 {
			why += ", and so do the files beside a member that is not supported"
		}
		r.report(job.SetNotice, name, "the set stays whole at the source, as "+job.Printable(blamed)+" "+why, 0)
	}
	err = cmp.Or(err, eachName(ctx, &members, func(member string) error { return r.mark(&r.kept, member) }))
	if err == nil && walkErr != nil {
		err = unreadRootError{walkErr}
	}
	return root, false, err
}

// unreadRootError is the failure to read which members a file names.
type unreadRootError struct{ error }

// mark notes a name, and each that its symlinks lead through.
func (r *remover) mark(table *spill.Table, name string) error {
	places, err := sets.PlacesOf(r.tree, name)
	for i := 0; i < len(places) && err == nil; i++ {
		err = table.Put(places[i], spill.Value{})
	}
	return err
}

func (r *remover) keepSet(ctx context.Context, name string) error {
	var keepErr error
	_, _ = sets.Set{Tree: r.tree, Root: name}.Walk(ctx, func(m fileset.Member) error { // Of a damaged root, the members that can be read are kept.
		keepErr = r.mark(&r.kept, m.Path)
		return keepErr
	})
	return cmp.Or(keepErr, r.mark(&r.kept, name))
}

// removeRoot checks a set again, since finding all roots may have taken long, and removes its root durably.
func (r *remover) removeRoot(ctx context.Context, name string) error {
	_, removable, err := r.checkSet(ctx, name)
	if _, unread := errors.AsType[unreadRootError](err); unread { // It has changed, and may name anything.
		r.protectedDirs = append(r.protectedDirs, path.Dir(name))
		return nil
	}
	if !removable || err != nil {
		return err
	}
	if gone, err := r.remove(name); err != nil || !gone {
		return cmp.Or(err, r.keepSet(ctx, name))
	}
	if r.spec.DryRun {
		return nil
	}
	if err := r.tree.SyncDir(path.Dir(name)); err != nil {
		return r.tree.Explain(name, "remove it", err)
	}
	return nil
}

// unlink removes one version of a file. A dry run only finds out whether that would be allowed.
func (r *remover) unlink(name string, version uint64) (left *storage.Info, err error) {
	if r.spec.DryRun {
		return nil, cmp.Or(r.tree.CheckWriters(name, r.spec.MustSeeWriters), r.tree.CheckUnlink(name))
	}
	return r.tree.RemoveVersion(name, version, r.spec.MustSeeWriters)
}

// remove removes a candidate, unless it is kept or has changed.
func (r *remover) remove(name string) (gone bool, err error) {
	place := r.placeOf(name)
	item, lookErr := r.tree.Lstat(name)
	if _, kept, err := r.kept.Get(place); kept || err != nil || lookErr != nil {
		return false, err
	}
	if _, removed, err := r.removed.Get(place); removed || err != nil { // A dry run still finds it there.
		return false, err
	}
	version, err := r.provenVersion(place, item)
	if version == 0 || err != nil {
		return false, err
	}
	left, err := r.unlink(name, version)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, storage.ErrChanged):
		r.report(job.SetNotice, name, "it stays at the source, as it has changed since it was copied", 0)
		return false, nil
	case errors.Is(err, storage.ErrInUse), errors.Is(err, storage.ErrWritersUnseen):
		r.report(job.SetNotice, name, "it stays at the source, as "+err.Error(), 0)
		return false, nil
	case err != nil:
		r.report(job.SetFailed, name, r.tree.Explain(name, "remove it", err).Detail(), 0)
		return false, nil
	}
	r.report(job.SetRemoved, name, "", item.Size)
	if left != nil {
		first, _, err := r.proven.Get(place)
		if err := cmp.Or(err, r.relinked.Put(item.Identity(), spill.Value{first[0], left.Version()})); err != nil {
			return true, err
		}
	}
	return true, r.removed.Put(place, spill.Value{})
}
