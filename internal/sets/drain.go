package sets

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
	"haul/internal/spill"
	"haul/internal/storage"
)

// drain is one removal of what a job has copied. Its tables are keyed by places.
type drain struct {
	spec *job.Spec
	tree storage.SetTree
	emit func(job.SetEvent) error

	// candidates are the names that may go, and proven has the version of each.
	candidates paths
	proven     spill.Table
	// read has the files that have been tried as roots, named the members of any root, and kept what must stay.
	read, named, kept spill.Table
	// removed is what has gone. Relinked has, by identity, the version that this has given a file with other names.
	removed, relinked spill.Table
	// going are the roots that were found fit to go, and doubts the files that may be roots but cannot be read.
	going  []file
	doubts []doubt
	// doubted are their directories, from which nothing goes.
	doubted []string
}

// Drain removes from a job's source the files that are proven and unchanged. A set goes only as
// a whole, its root first, and a member stays while a root that stays names it. Directories stay.
// It reports each file as SetRemoved or SetFailed, and why a set stays as SetNotice.
// A dry run reports the same, and removes nothing.
func Drain(ctx context.Context, export storage.Backend, spec *job.Spec, proofs Proofs, emit func(job.SetEvent) error) error {
	access, err := storage.TreesOf(export)
	if err != nil {
		return err
	}
	d := &drain{spec: spec, emit: emit}
	defer d.close()
	d.tree = access.OpenTree(ctx, storage.TreeOptions{Offline: &storage.OfflineRules{Moved: d.isProven, Unread: d.tellOffline}})
	defer d.tree.Close()
	survey := d.surveyTrees
	if spec.Sets != nil {
		survey = d.surveySets
	}
	if err := survey(ctx, export, proofs); err != nil {
		return err
	}
	if err := d.weighDoubts(); err != nil {
		return err
	}
	slices.SortStableFunc(d.going, func(a, b file) int { return cmp.Compare(b.height, a.height) })
	for _, root := range d.going {
		step := d.removeRoot
		if ctx.Err() != nil {
			step = d.keepSet
		}
		if err := step(context.WithoutCancel(ctx), root.path); err != nil {
			return err
		}
	}
	// Without its root a set cannot be named again, so an interruption stops only the others.
	err = d.candidates.each(func(name, _ string) error {
		_, isMember, err := d.named.Get(d.placeOf(name))
		if err != nil || !isMember && ctx.Err() != nil || d.inDoubt(name) {
			return err
		}
		_, err = d.remove(name)
		return err
	})
	return cmp.Or(err, context.Cause(ctx))
}

func (d *drain) close() {
	d.candidates.close()
	for _, table := range []*spill.Table{&d.proven, &d.read, &d.named, &d.kept, &d.removed, &d.relinked} {
		table.Close()
	}
}

func (d *drain) isProven(name string) bool {
	_, proven, _ := d.proven.Get(d.placeOf(name)) // The survey meets a failing table too.
	return proven && !d.spec.DryRun
}

func (d *drain) tellOffline(name string) {
	d.tell(job.SetNotice, name, "offline files that the job has not moved, such as this one, are not recalled to see whether they are roots of sets, so one that is may lose members at the source", 0)
}

// placeOf is empty for a name whose directory is gone.
func (d *drain) placeOf(name string) string {
	place, _ := d.tree.Place(name)
	return place
}

// tell goes on if nobody listens, so that no members are stranded.
func (d *drain) tell(kind job.SetEventType, name, detail string, size int64) {
	_ = d.emit(job.SetEvent{Type: kind, Path: name, Detail: detail, Size: size})
}

// VersionInUse takes the place of a file's version in a proof if a writer could change the file without a trace.
const VersionInUse = 1

// admit makes a name a candidate if it still has the version that was proven.
func (d *drain) admit(name string, version uint64) error {
	items := namesOf(d.tree, name)
	if len(items) == 0 {
		return nil
	}
	own, copied := items[0], items[0]
	if d.spec.Sets != nil { // there a symlink is copied as what it leads to
		copied = items[len(items)-1]
	}
	switch place := d.placeOf(name); {
	case place == "" || items[len(items)-1].Kind == job.Dir: // a writer, or a root, may need the way through a symlink
		return nil
	case version == VersionInUse:
		d.tell(job.SetNotice, name, "it stays at the source, as "+storage.ErrInUse.Error(), 0)
		return nil
	case copied.Version() != version:
		d.tell(job.SetNotice, name, "it stays at the source, as it has changed since it was copied", 0)
		return nil
	default:
		return cmp.Or(d.proven.Put(place, spill.Value{own.Version()}), d.candidates.add(name, ""))
	}
}

// provenVersion is the one that a name must have to go, or 0 if it may not.
func (d *drain) provenVersion(place string, now *storage.Info) (uint64, error) {
	version, proven, err := d.proven.Get(place)
	if !proven || err != nil {
		return 0, err
	}
	// Each removal of one of its names moves a file's change time.
	if change, relinked, err := d.relinked.Get(now.Identity()); err != nil || relinked && change[0] == version[0] {
		return change[1], err
	}
	return version[0], nil
}

// obstacle says why one file of a set keeps all of it from going, if it does.
func (d *drain) obstacle(m fileset.Member) (string, error) {
	place := d.placeOf(m.Path)
	if _, removed, err := d.removed.Get(place); removed || err != nil || m.State == fileset.Absent {
		return "", err
	}
	item, err := d.tree.Lstat(m.Path)
	if m.State == fileset.Missing && err != nil && d.spec.AllowMovedMembers { // its root is proven only where its set is whole
		return "", nil
	} else if m.State == fileset.Unsupported && d.spec.Sets != nil { // A plain job has copied all the files of the tree.
		return "is of a kind whose further files haul cannot tell", nil
	} else if m.State.Fault() && m.State != fileset.Unsupported || err != nil {
		return "is " + max(m.State, fileset.Missing).String(), nil
	}
	places, err := placesOf(d.tree, m.Path)
	for i := 1; i < len(places) && err == nil && d.spec.Sets == nil; i++ {
		var proven bool
		if _, proven, err = d.proven.Get(places[i]); !proven {
			return "leads to a file that is not verified at every destination", err
		}
	}
	version, provenErr := d.provenVersion(place, item)
	switch err := cmp.Or(err, provenErr); {
	case err != nil:
		return "", err
	case version != item.Version():
		return "is not verified at every destination", nil
	case d.tree.CheckUnlink(m.Path) != nil:
		return cannotGo, nil
	case d.inDoubt(m.Path):
		return "may belong to another root", nil
	}
	switch err := d.tree.CheckWriters(m.Path, d.spec.MustSeeWriters); {
	case errors.Is(err, storage.ErrInUse):
		return "is open for writing", nil
	case err != nil:
		return "may be open for writing, which cannot be seen; give a --settle that is longer than the writer's pauses", nil
	}
	return "", nil
}

const cannotGo = "lies in a directory that lets nothing be removed"

// check walks a set, and says whether all of it may go. If not, all of it is kept.
func (d *drain) check(ctx context.Context, name string) (root fileset.Member, goes bool, err error) {
	var members paths
	defer members.close()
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
			why, tableErr = d.obstacle(m)
		}
		tableErr = cmp.Or(tableErr, members.add(m.Path, ""))
		return tableErr
	}
	root, walkErr := set{tree: d.tree, root: name}.walkIfRoot(ctx, func(m fileset.Member) error {
		if tableErr = d.mark(&d.named, m.Path); tableErr != nil {
			return tableErr
		}
		return visit(m)
	})
	if errors.Is(walkErr, fileset.ErrUnsupported) && d.spec.Sets == nil { // It goes once it is proven, like a set with such a member.
		unknownIn[path.Dir(name)] = true
		root.Format, walkErr = cmp.Or(root.Format, fileset.Unsupported.String()), nil
	}
	if err := cmp.Or(tableErr, context.Cause(ctx)); err != nil || walkErr == nil && root.Format == "" {
		return root, walkErr == nil, err
	}
	if err := visit(fileset.Member{Path: name}); err != nil || why == "" && walkErr == nil {
		return root, err == nil, err
	}
	d.doubted = slices.AppendSeq(d.doubted, maps.Keys(unknownIn))
	_, proven, err := d.proven.Get(d.placeOf(name))
	if why == cannotGo {
		d.tell(job.SetFailed, name, "the set stays whole at the source, as "+job.Printable(blamed)+" "+why+"; see to its permissions", 0)
	} else if proven && walkErr == nil {
		if len(unknownIn) > 0 {
			why += ", and so do the files beside a member that is not supported"
		}
		d.tell(job.SetNotice, name, "the set stays whole at the source, as "+job.Printable(blamed)+" "+why, 0)
	}
	err = cmp.Or(err, members.each(func(member, _ string) error { return d.mark(&d.kept, member) }))
	if err == nil && walkErr != nil {
		err = unreadRoot{walkErr}
	}
	return root, false, err
}

// unreadRoot is why it cannot be told what a file names.
type unreadRoot struct{ error }

// mark notes a name, and each that its symlinks lead through.
func (d *drain) mark(table *spill.Table, name string) error {
	places, err := placesOf(d.tree, name)
	for i := 0; i < len(places) && err == nil; i++ {
		err = table.Put(places[i], spill.Value{})
	}
	return err
}

func (d *drain) keepSet(ctx context.Context, name string) error {
	var keepErr error
	_, _ = set{tree: d.tree, root: name}.walk(ctx, func(m fileset.Member) error { // what it names as far as can be read
		keepErr = d.mark(&d.kept, m.Path)
		return keepErr
	})
	return cmp.Or(keepErr, d.mark(&d.kept, name))
}

// removeRoot checks a set again, as the survey may have taken long.
func (d *drain) removeRoot(ctx context.Context, name string) error {
	_, goes, err := d.check(ctx, name)
	if _, unread := errors.AsType[unreadRoot](err); unread { // it has changed, and may name anything
		d.doubted = append(d.doubted, path.Dir(name))
		return nil
	} else if !goes || err != nil {
		return err
	}
	if gone, err := d.remove(name); err != nil || !gone {
		return cmp.Or(err, d.keepSet(ctx, name))
	}
	if d.spec.DryRun {
		return nil
	}
	if err := d.tree.SyncDir(path.Dir(name)); err != nil {
		return d.tree.Explain(name, "remove it", err)
	}
	return nil
}

// dispose is the tree's Dispose. A dry run only finds out whether that would be allowed.
func (d *drain) dispose(name string, version uint64) (left *storage.Info, err error) {
	if d.spec.DryRun {
		return nil, cmp.Or(d.tree.CheckWriters(name, d.spec.MustSeeWriters), d.tree.CheckUnlink(name))
	}
	return d.tree.RemoveVersion(name, version, d.spec.MustSeeWriters)
}

// remove takes a candidate away, unless it is kept or has changed.
func (d *drain) remove(name string) (gone bool, err error) {
	place := d.placeOf(name)
	item, lookErr := d.tree.Lstat(name)
	if _, kept, err := d.kept.Get(place); kept || err != nil || lookErr != nil {
		return false, err
	}
	if _, removed, err := d.removed.Get(place); removed || err != nil { // A dry run still finds it there.
		return false, err
	}
	version, err := d.provenVersion(place, item)
	if version == 0 || err != nil {
		return false, err
	}
	left, err := d.dispose(name, version)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, storage.ErrChanged):
		d.tell(job.SetNotice, name, "it stays at the source, as it has changed since it was copied", 0)
		return false, nil
	case errors.Is(err, storage.ErrInUse), errors.Is(err, storage.ErrWritersUnseen):
		d.tell(job.SetNotice, name, "it stays at the source, as "+err.Error(), 0)
		return false, nil
	case err != nil:
		d.tell(job.SetFailed, name, d.tree.Explain(name, "remove it", err).Detail(), 0)
		return false, nil
	}
	d.tell(job.SetRemoved, name, "", item.Size)
	if left != nil {
		first, _, err := d.proven.Get(place)
		if err := cmp.Or(err, d.relinked.Put(item.Identity(), spill.Value{first[0], left.Version()})); err != nil {
			return true, err
		}
	}
	return true, d.removed.Put(place, spill.Value{})
}
