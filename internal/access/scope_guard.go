package access

import (
	"bytes"
	"path"
	"slices"
	"sync/atomic"

	"haul/internal/job"
)

// Guard holds the request of one session to a Scope. Its methods judge a spec before its paths are made relative to a mount.
// They go by the text of paths, so the storage must also be made to ask Follows before it passes a symlink.
type Guard struct {
	// source and dest are nil where the scope has no such end.
	source *SourceScope
	dest   *DestScope
	// operands are what the job reads, and written is what it writes.
	operands, written *pathSet
	// rules is nil unless the source has a filter.
	rules *sourceRules
	// hasOwnList says that the request has come with the job's own list of files.
	hasOwnList atomic.Bool
	// top is the destination's clean path.
	top string
}

// NewGuard prepares a scope for use. An end that is malformed admits to nothing.
func NewGuard(scope *Scope) *Guard {
	none := newPathSet(".", Paths{})
	g := &Guard{source: scope.Source, operands: none, written: none}
	if g.source != nil && len(g.source.Rules) > 0 {
		var err error
		if g.rules, err = newSourceRules(g.source); err != nil {
			g.source = nil
		}
	}
	if g.source != nil {
		g.operands = newPathSet(".", g.source.Operands)
	}
	if scope.Dest == nil {
		return g
	}
	if top, ok := cleanPath(scope.Dest.Path); ok {
		g.dest, g.top, g.written = scope.Dest, top, newPathSet(top, scope.Dest.Names)
	}
	return g
}

// allOperands reports whether each of a spec's operands is well-formed and passes a test.
func allOperands(spec *job.Spec, passes func(clean string) bool) bool {
	return !slices.ContainsFunc(spec.Operands, func(op job.Operand) bool {
		clean, ok := cleanPath(op.Path)
		return !ok || !passes(clean)
	})
}

// MayRead reports whether the job's source may offer the files that a spec names.
func (g *Guard) MayRead(spec *job.Spec) bool {
	if !g.mayScan(spec) {
		return false
	}
	readsOnlyRoots := g.source.Sets && spec.Sets == nil
	return g.rules == nil || readsOnlyRoots || g.rules.allow(spec)
}

// mayScan is MayRead for a request that gets no contents, and so is not held to the job's filter.
func (g *Guard) mayScan(spec *job.Spec) bool {
	s := g.source
	switch {
	case s == nil, spec.Follow && !s.Follow, spec.Shard != nil, spec.Algorithm != "", spec.Clean, spec.GroupSets:
		return false
	case spec.Sets != nil:
		return g.mayReadSets(spec.Sets)
	case s.ListSum != nil && spec.Selected: // TakeList judges the list itself.
		return (s.Recursive || !spec.Recursive) && allOperands(spec, g.operands.has)
	case s.OnlyList:
		return excludesAll(spec) && allOperands(spec, g.operands.has)
	case s.Recursive:
		return allOperands(spec, g.operands.covers)
	}
	return !entersDirs(spec) && allOperands(spec, g.operands.has)
}

// entersDirs reports whether a spec takes anything from an operand that is a directory.
func entersDirs(spec *job.Spec) bool {
	return spec.Mode != job.Copy || spec.Recursive || spec.Selected || spec.Dirs == job.ShallowDirs
}

// excludesAll reports whether a spec leaves out all that is in its operand, as the rehearsal of a job does.
func excludesAll(spec *job.Spec) bool {
	return len(spec.Rules) > 0 && spec.Rules[0] == job.Rule{Pattern: "*"}
}

// TakeList reports whether a request may go on with the list of files that has this sum.
func (g *Guard) TakeList(sum []byte) bool {
	if g.source == nil {
		return true
	}
	isOwn := bytes.Equal(sum, g.source.ListSum)
	g.hasOwnList.Store(isOwn)
	return isOwn || !g.source.OnlyList
}

func (g *Guard) mayReadSets(sets *job.Sets) bool {
	isRoot, isBase := g.operands.has, g.source.Sets && sets.Base == g.source.Base
	if g.source.Tree {
		base, ok := cleanPath(sets.Base)
		isRoot, isBase = g.operands.holds, sets.Base == "" || ok && g.operands.covers(base)
	}
	return isBase && !slices.ContainsFunc(sets.Roots, func(root string) bool {
		clean, ok := cleanPath(root)
		return !ok || !isRoot(clean)
	})
}

// MayRemove is MayRead for the removal of sources.
func (g *Guard) MayRemove(spec *job.Spec) bool { return g.MayRead(spec) && g.source.Removes }

// MayWatch reports whether the job may be told of changes to the files that a spec names.
func (g *Guard) MayWatch(spec *job.Spec) bool { return g.mayScan(spec) && g.source.Watches }

// MayMatch reports whether a spec's operands are the job's own patterns.
func (g *Guard) MayMatch(spec *job.Spec) bool {
	return g.source != nil && allOperands(spec, func(clean string) bool { return g.operands.literal[clean] })
}

// MayList reports whether a listing shows only names at the job's ends, which the checks for overlap compare.
func (g *Guard) MayList(spec *job.Spec) bool {
	if g.source != nil && g.source.OnlyList {
		return g.mayScan(spec)
	}
	return g.mayWalk(spec)
}

// mayWalk reports whether a walk of a spec's operands stays within the job's ends.
func (g *Guard) mayWalk(spec *job.Spec) bool {
	switch {
	case g.mayScan(spec):
		return true
	case spec.Sets != nil, spec.Algorithm != "", spec.Clean, spec.GroupSets, spec.Selected:
		return false
	case g.source != nil && (!spec.Follow || g.source.Follow):
		return allOperands(spec, g.operands.covers)
	}
	return g.dest != nil && !spec.Follow && allOperands(spec, func(clean string) bool {
		return g.written.covers(clean) || clean == g.top && !spec.Recursive
	})
}

// MayMark reports whether a marker may be made in a spec's destination.
func (g *Guard) MayMark(spec *job.Spec) bool {
	dir, ok := cleanPath(spec.Dest)
	return ok && g.dest != nil && g.isAtDest(dir)
}

// isAtDest reports whether the job writes in a directory, or may have to prove that it is not the source's.
func (g *Guard) isAtDest(dir string) bool {
	_, belowTop := below(dir, g.top)
	leadsToWritten := (belowTop || g.top == ".") && g.written.leadsTo(dir)
	return g.written.covers(dir) || leadsToWritten || dir == path.Dir(g.top) && (g.dest.Confirms || g.dest.MayRename)
}

// MaySearch reports whether markers may be looked for in a spec's operand.
// A search that does not walk only tells whether a directory has a marker whose name the client knows.
func (g *Guard) MaySearch(spec *job.Spec, walks bool) bool {
	if walks || spec.Follow || spec.Sets != nil {
		return g.mayWalk(spec)
	}
	return allOperands(spec, func(dir string) bool {
		return g.operands.covers(dir) || g.operands.leadsTo(dir) || g.dest != nil && g.isAtDest(dir)
	})
}

// MayWrite reports whether the job's destination may receive, compare or confirm what a spec names.
func (g *Guard) MayWrite(spec *job.Spec) bool {
	d := g.dest
	top, ok := cleanPath(spec.Dest)
	switch {
	case d == nil, !ok, spec.Shard != nil, spec.FromStream, spec.Delete && !d.Deletes, spec.Confirm && !d.Confirms:
		return false
	case !d.Tree && (spec.Mode == job.Verify || spec.StageOnly):
		return false
	case top != g.top && !d.Tree && !spec.DryRun: // A check for overlap makes dry runs into the directories below.
		return false
	}
	return g.mayUseDirs(spec, top) && g.mayFill(spec, top)
}

// mayUseDirs judges a spec's backup directory and earlier copies, which may be relative to its top.
func (g *Guard) mayUseDirs(spec *job.Spec, top string) bool {
	d, isOwnTop := g.dest, top == g.top
	for _, dir := range spec.LinkDest {
		if !isOwnTop || !slices.Contains(d.LinkDest, dir) {
			return false
		}
	}
	if spec.Backup == nil {
		return true
	}
	dir := spec.Backup.Dir
	switch {
	case d.Tree:
		return job.ValidPath(path.Clean(dir))
	case d.DatedBackups:
		return isOwnTop && job.ValidPath(dir) && path.Dir(dir) == d.BackupDir
	}
	return isOwnTop && dir == d.BackupDir
}

// mayFill reports whether all that a spec can put into its top is the job's to write.
func (g *Guard) mayFill(spec *job.Spec, top string) bool {
	if spec.Mode != job.Copy || spec.Selected || spec.Sets != nil {
		return g.written.covers(top) && (spec.Operands[0].Name == "." || spec.Mode == job.Verify)
	}
	// A file that takes the name of the top lies in the directory above, and so do its backups and earlier copies.
	_, lastName := path.Split(spec.Dest)
	mayRename := len(spec.Operands) == 1 && spec.Operands[0].Name != "." && lastName != "" && lastName != "."
	isHarmless := spec.DryRun && spec.Backup == nil && len(spec.LinkDest) == 0
	if mayRename && !isHarmless && (!g.dest.MayRename || top != g.top) {
		return false
	}
	return !slices.ContainsFunc(spec.Operands, func(op job.Operand) bool {
		name, ok := cleanPath(op.Name)
		return !ok || !g.written.covers(path.Join(top, name))
	})
}

// Follows reports whether the job follows a symlink that has this path. It does for those that the user has named or
// that lead to what the user has named. It never follows one that it could have made itself.
func (g *Guard) Follows(clientPath string) bool {
	link := path.Clean(clientPath)
	if g.dest != nil && link == g.top {
		return !g.dest.IsLink
	}
	if g.written.covers(link) {
		return false
	}
	if !g.operands.holds(link) {
		return true
	}
	return g.operands.has(link) || g.operands.leadsTo(link) || g.source.Follow || g.hasOwnList.Load()
}
