package union

import (
	"cmp"
	"context"
	"path"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// This file keeps a merge from making one set of two versions. A path is contested if two branches have different
// files there. The files of a set may come from several branches only if none of them is contested.

// differ reports whether two entries of one path may be two versions of a file.
func differ(a, b *storage.Info) bool {
	return a.Kind != b.Kind || a.Size != b.Size || a.ModTime != b.ModTime || a.Target != b.Target
}

// noteContested records the directories above a contested path, since a root nearly always lies beside or above its members.
func (r *scan) noteContested(file string) error {
	r.hasContest = true
	for dir := file; dir != "."; {
		dir, _ = job.Split(dir)
		if err := r.aboveContested.Put(dir, spill.Value{}); err != nil {
			return err
		}
	}
	return nil
}

// failContested fails a contested path, once, on storage where sets cannot be read. The file
// may be a root or a member, and the receiver holds back any set that it belongs to.
func (r *scan) failContested(entry heldEntry, best claim) error {
	if entry.Branch != best.branch {
		return nil
	}
	return r.emit(storage.Unreadable(entry.Info.Path, &job.Error{
		Cause:  "the sources have different files of this name, and neither is copied, since on this storage haul cannot check whether that would mix two versions of a set",
		Remedy: "copy the sources to different directories, or with one command each",
	}))
}

// emitWinner emits the entry that supplies a path. It fails a root whose set would be of two versions, and the receiver then holds that set back.
func (r *scan) emitWinner(ctx context.Context, entry heldEntry, own claim) error {
	info := entry.Info
	if !r.hasContest || r.trees == nil || info.Kind != job.File || info.Size == 0 {
		return r.emit(info)
	}
	dir, name := job.Split(info.Path)
	_, isNear, err := r.aboveContested.Get(dir)
	if err != nil {
		return err
	}
	if !fileset.NamedLikeRoot(name) && (!isNear || info.Offline) {
		return r.emit(info)
	}
	foreign, err := r.foreignMember(ctx, entry, own)
	if err != nil {
		return err
	}
	if foreign == "" {
		return r.emit(info)
	}
	return r.emit(storage.Unreadable(info.Path, &job.Error{
		Cause:  "the sources hold different versions of this set, and its member " + job.Printable(foreign) + " would come from another source than this root",
		Remedy: "name first the source that has the whole set, or copy the sources to different directories",
	}))
}

// foreignMember returns a member that would not be the file which its root names at the source, if any file of that set is contested.
// It returns nothing for a file that is no root.
func (r *scan) foreignMember(ctx context.Context, root heldEntry, own claim) (string, error) {
	if r.tree == nil {
		r.tree = r.trees.OpenTree(ctx, storage.TreeOptions{Offline: &storage.OfflineRules{}}) // Nothing is recalled from tape.
	}
	// The set is read below sourceTop, which the job knows as jobTop.
	op := r.spec.Operands[root.Branch]
	sourceTop, jobTop, rootPath := op.Path, op.As, root.Info.Path
	switch {
	case rootPath == op.As:
		sourceTop, _ = parentOf(op.Path)
		jobTop, rootPath = path.Dir(op.As), path.Base(op.Path)
	case op.As != ".":
		rootPath = rootPath[len(op.As)+1:]
	}
	var foreign string
	var claimErr error
	contested := own.contested
	// A root that cannot be read is for the receiver to report.
	_, _ = fileset.Walker{Tree: r.tree.In(sourceTop)}.Walk(ctx, rootPath, func(m fileset.Member) error {
		member := path.Join(jobTop, m.Path)
		supplier, found, err := r.claimOn(member)
		if found && !supplier.isDir && foreign == "" {
			var supplied heldEntry
			supplied, _, err = r.heldAt(supplier.offset)
			if err == nil && r.sourcePath(supplied) != path.Join(sourceTop, m.Path) {
				foreign = member
			}
		}
		contested, claimErr = contested || supplier.contested, err
		return err
	})
	if !contested {
		foreign = ""
	}
	return foreign, cmp.Or(claimErr, context.Cause(ctx))
}
