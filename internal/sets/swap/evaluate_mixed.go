package swap

import (
	"context"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/listing"
)

// This file keeps a root from standing over the files of two versions of its set.

// mixedError says why a root would stand over the files of two versions.
type mixedError string

func (m mixedError) Error() string { return string(m) }

// oldMembers are the members of a root that the destination has, and that do not come from this job.
type oldMembers struct {
	// notAtSource are those that the source lacks. The source may have the same version of the others, or they do no harm.
	notAtSource, others tally
}

func (e *evaluator) noteIfOld(ctx context.Context, old *oldMembers, m fileset.Member) error {
	if !m.State.Exists() || m.Again {
		return nil
	}
	fileState, _, err := e.env.Ledger.Get(m.Path)
	if fileState == listing.StateSpared || err != nil {
		old.others.add(job.Printable(m.Path))
		return err
	}
	if e.isOmitted(m.Path) {
		old.others.add(job.Printable(m.Path))
		return nil
	}
	if listed, err := e.env.Listing.Accounts(ctx, m.Path); listed || err != nil {
		return err
	}
	if e.env.Spec.Delete && !e.atEnd { // The job may yet delete it.
		return errNotBeforeEnd
	}
	above, err := e.listedAbove(m.Path)
	scanned := above.IsWholeDir() || e.env.Spec.Sets != nil
	switch {
	case above.IsListed() && !above.IsDir(): // It lies behind a symlink, and is listed by another name.
	case scanned && !m.Incidental && !e.isLeftOut(m):
		old.notAtSource.add(job.Printable(m.Path))
	default:
		old.others.add(job.Printable(m.Path))
	}
	return err
}

// listedAbove returns the nearest listed name on the way to a path, if any.
func (e *evaluator) listedAbove(path string) (name listing.Name, err error) {
	for !name.IsListed() && err == nil && path != "." {
		path, _ = job.Split(path)
		name, err = e.env.Listing.Name(path)
	}
	return name, err
}

// check refuses to replace some members of a set beside others that the source no
// longer has. If none is replaced, the set has only grown, as a series does whose
// early steps have been cleared from the source.
func (o *oldMembers) check(r *root) error {
	if o.notAtSource.count > 0 && r.changes > 0 {
		return mixedError(o.notAtSource.format("the new set would take in old files that the source lacks: ") +
			" (remove them or the old set, use `sync --delete`, or keep them with --exclude)")
	}
	r.warn(o.notAtSource.format("the set includes files that the source lacks, which may be of an older version: "))
	r.warn(o.others.format("the set includes files that this job did not bring, which may be of another version: "))
	r.partial = r.partial || o.notAtSource.count+o.others.count > 0
	return nil
}

// evaluateDestOnly is evaluateSet for a root that only the destination has, and whose members the job replaces.
// Such a root gets no new version. So its members are committed together, and not at all if that would
// leave it over two versions. A root that the user has left out of the job is the user's concern.
func (e *evaluator) evaluateDestOnly(ctx context.Context, r *root) error {
	var self, old oldMembers
	err := e.noteIfOld(ctx, &self, fileset.Member{Path: r.path, Piece: fileset.Always})
	if err != nil || self.notAtSource.count == 0 || r.changes == 0 {
		return err
	}
	r.mayShelve = e.env.Shelf != nil
	top, err := e.walk(ctx, r, func(m fileset.Member) error {
		if isPendingError(m.Err) {
			return m.Err
		}
		return e.noteMember(ctx, r, &old, m)
	})
	r.height = top.Height
	spec := e.env.Spec
	switch {
	case err == nil && old.notAtSource.count == 0 && spec.AllowMovedMembers && spec.AwaitsSets():
		return e.awaitNewRoot(ctx, r)
	case err != nil || old.notAtSource.count == 0:
		return err
	case spec.AllowMovedMembers:
		return e.checkMoved(ctx, r, tally{}, old.notAtSource)
	}
	return mixedError(old.notAtSource.format(job.Printable(r.path)+", which only the destination has, would stand over new files and old ones that the source lacks: ") +
		" (remove that root, use `sync --delete`, or keep it with --exclude)")
}

// isLeftOut reports whether the user chose not to copy a member.
func (e *evaluator) isLeftOut(m fileset.Member) bool {
	if e.isOmitted(m.Path) {
		return true
	}
	if sets := e.env.Spec.Sets; sets != nil {
		return !sets.Takes(m.Piece) || e.env.Rules.ExcludesMember(m.Path)
	}
	return e.env.Rules.ExcludesBelow(".", m.Path, false) || e.env.Spec.Selected
}
