package engine

import (
	"context"

	"haul/fileset"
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

func (f *future) noteLeftover(left *leftovers, m fileset.Member) error {
	if !m.State.Exists() || m.Again {
		return nil
	}
	standing, _, err := f.ledger.lookUp(m.Path)
	if standing == isSpared || err != nil {
		left.unknown.add(job.Printable(m.Path))
		return err
	}
	if listed, err := f.names.spokenFor(m.Path); listed || err != nil {
		return err
	}
	if f.Spec.Delete && !f.atEnd { // it may yet be deleted
		return notYet("")
	}
	above, err := f.listedAbove(m.Path)
	switch scanned := above&(isDirectory|isPartial) == isDirectory || f.Spec.Sets != nil; {
	case above != 0 && above&isDirectory == 0: // it lies behind a symlink, and is listed by another name
	case scanned && !m.Incidental && !f.leftOut(m):
		left.lacking.add(job.Printable(m.Path))
	default:
		left.unknown.add(job.Printable(m.Path))
	}
	return err
}

// listedAbove returns the state of the nearest listed name on the way to a path, if any.
func (f *future) listedAbove(path string) (state nameState, err error) {
	for state == 0 && err == nil && path != "." {
		path, _ = job.Split(path)
		state, err = f.names.state(path)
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
	err := f.noteLeftover(&own, fileset.Member{Path: r.path, Piece: fileset.Always})
	if err != nil || own.lacking.count == 0 || r.changes == 0 {
		return err
	}
	_, err = f.sets.walker(f).Walk(ctx, r.path, func(m fileset.Member) error {
		if isUndecided(m.Err) {
			return m.Err
		}
		return f.noteMember(r, &left, m)
	})
	switch {
	case err == nil && left.lacking.count == 0 && f.Spec.Draining && f.Spec.AwaitsSets():
		return f.awaitNewRoot(ctx, r)
	case err != nil || left.lacking.count == 0:
		return err
	case f.Spec.Draining:
		return f.judgeDrained(r, &gaps{}, &left.lacking)
	}
	return mixture(left.lacking.words(job.Printable(r.path)+", which only the destination has, would stand over new files and old ones that the source lacks: ") +
		" (remove that root, use `sync --delete`, or keep it with --exclude)")
}

// leftOut reports whether the user chose not to copy a member.
func (f *future) leftOut(m fileset.Member) bool {
	if f.Spec.Sets != nil {
		return !f.Spec.Sets.Takes(m.Piece) || f.sets.rules.ExcludesMember(m.Path)
	}
	for path, isDir := m.Path, false; path != "."; isDir = true {
		if f.sets.rules.Excludes(path, isDir) {
			return true
		}
		path, _ = job.Split(path)
	}
	return f.Spec.Selected
}

func (k *keeper) markPartial() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.summary.Partial = true
}

// noteSpared remembers a file that --update leaves alone, if it may be a root.
func (k *keeper) noteSpared(e *job.Entry) error {
	if _, name := job.Split(e.Path); k == nil || !e.Root && !fileset.NamedLikeRoot(name) {
		return nil
	}
	k.publishing.Lock()
	defer k.publishing.Unlock()
	_, err := k.spared.Append([]byte(e.Path))
	return err
}

// tellOfNewer reports, at the job's end, on the sets whose roots --update has spared.
func (k *keeper) tellOfNewer(ctx context.Context) error {
	for _, r := range k.roots {
		if r.newer && r.changes > 0 {
			k.notice(r.path, "this root is newer at the destination, so --update keeps its members too")
		}
	}
	return forwards(ctx, &k.spared, func(path []byte) (err error) {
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
			k.notice(string(path), added.words("this root is newer at the destination, and its set has gained files that may be of an older version: "))
		}
		return err
	})
}
