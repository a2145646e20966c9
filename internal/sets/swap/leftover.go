package swap

import (
	"context"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
)

// mixture is why a root would stand over the files of two versions.
type mixture string

func (m mixture) Error() string { return string(m) }

// leftovers are the members of a root that the destination has, and not from this job.
type leftovers struct {
	// lacking are those that the source has not. Of the unknown it may have the same version, or they do no harm.
	lacking, unknown gaps
}

func (f *future) noteLeftover(ctx context.Context, left *leftovers, m fileset.Member) error {
	if !m.State.Exists() || m.Again {
		return nil
	}
	standing, _, err := f.Ledger.Get(m.Path)
	if standing == engine.StateSpared || err != nil {
		left.unknown.add(job.Printable(m.Path))
		return err
	}
	if listed, err := f.Listing.Accounts(ctx, m.Path); listed || err != nil {
		return err
	}
	if f.Spec.Delete && !f.atEnd { // it may yet be deleted
		return notYet("")
	}
	above, err := f.listedAbove(m.Path)
	switch scanned := above.IsWholeDir() || f.Spec.Sets != nil; {
	case above.IsListed() && !above.IsDir(): // it lies behind a symlink, and is listed by another name
	case scanned && !m.Incidental && !f.leftOut(m):
		left.lacking.add(job.Printable(m.Path))
	default:
		left.unknown.add(job.Printable(m.Path))
	}
	return err
}

// listedAbove returns the state of the nearest listed name on the way to a path, if any.
func (f *future) listedAbove(path string) (state engine.Name, err error) {
	for !state.IsListed() && err == nil && path != "." {
		path, _ = job.Split(path)
		state, err = f.Listing.Name(path)
	}
	return state, err
}

// judge refuses to replace some members of a set beside others that the source no
// longer has. If none is replaced, the set has only grown, as a series does whose
// early steps have been cleared from the source.
func (l *leftovers) judge(r *root) error {
	if l.lacking.count > 0 && r.changes > 0 {
		return mixture(l.lacking.words("the new set would take in old files that the source lacks: ") +
			" (remove them or the old set, use `sync --delete`, or keep them with --exclude)")
	}
	r.warn(l.lacking.words("the set includes files that the source lacks, which may be of an older version: "))
	r.warn(l.unknown.words("the set includes files that this job did not bring, which may be of another version: "))
	r.partial = r.partial || l.lacking.count+l.unknown.count > 0
	return nil
}

// lookAtForeign deals with a root that only the destination has, over members that the job replaces.
// It is never withdrawn, since a crash would then lose its only copy. So its members go together, and
// not at all if that would leave it over a mixture. A root that the user has left out is the user's concern.
func (f *future) lookAtForeign(ctx context.Context, r *root) error {
	var own, left leftovers
	err := f.noteLeftover(ctx, &own, fileset.Member{Path: r.path, Piece: fileset.Always})
	if err != nil || own.lacking.count == 0 || r.changes == 0 {
		return err
	}
	_, err = f.walker(f).Walk(ctx, r.path, func(m fileset.Member) error {
		if isUndecided(m.Err) {
			return m.Err
		}
		return f.noteMember(ctx, r, &left, m)
	})
	switch {
	case err == nil && left.lacking.count == 0 && f.Spec.AllowMovedMembers && f.Spec.AwaitsSets():
		return f.awaitNewRoot(ctx, r)
	case err != nil || left.lacking.count == 0:
		return err
	case f.Spec.AllowMovedMembers:
		return f.judgeDrained(ctx, r, &gaps{}, &left.lacking)
	}
	return mixture(left.lacking.words(job.Printable(r.path)+", which only the destination has, would stand over new files and old ones that the source lacks: ") +
		" (remove that root, use `sync --delete`, or keep it with --exclude)")
}

// leftOut reports whether the user chose not to copy a member.
func (f *future) leftOut(m fileset.Member) bool {
	if f.Spec.Sets != nil {
		return !f.Spec.Sets.Takes(m.Piece) || f.Rules.ExcludesMember(m.Path)
	}
	for path, isDir := m.Path, false; path != "."; isDir = true {
		if f.Rules.Excludes(path, isDir) {
			return true
		}
		path, _ = job.Split(path)
	}
	return f.Spec.Selected
}

func (k *publisher) markPartial() {
	k.Results.Amend(func(s *job.Summary) { s.Partial = true })
}

// tellOfNewer reports, at the job's end, on the sets whose roots --update has spared.
func (k *publisher) tellOfNewer(ctx context.Context) error {
	for _, r := range k.roots {
		if r.newer && r.changes > 0 {
			k.Results.Notice(r.path, "this root is newer at the destination, so --update keeps its members too")
		}
	}
	return k.spared.Each(ctx, func(path []byte) (err error) {
		var added gaps
		// What is no root, or a damaged one, has no more members than could be read.
		_, _ = k.walker(k.tree).Walk(ctx, string(path), func(m fileset.Member) error {
			var found bool
			if _, found, err = k.added.Get(m.Path); found && !m.Again && !m.Incidental {
				added.add(job.Printable(m.Path))
			}
			return err
		})
		if added.count > 0 {
			k.markPartial()
			k.Results.Notice(string(path), added.words("this root is newer at the destination, and its set has gained files that may be of an older version: "))
		}
		return err
	})
}
