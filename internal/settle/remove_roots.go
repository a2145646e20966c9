package settle

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/sets/search"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/storage/union"
)

// unreadableRoot is a file that cannot be read and may be a root. It could name anything in its directory and below.
type unreadableRoot struct{ name, cause string }

// findRootsInTrees reads every root in a plain job's operands, also those that the job leaves out, and the roots above them.
func (r *remover) findRootsInTrees(ctx context.Context, export storage.Backend, proofs Proofs) error {
	rules, err := filter.Compile(r.spec.Rules)
	if err != nil {
		return err
	}
	if err := r.addJobCandidates(ctx, export, proofs); err != nil {
		return err
	}
	all := r.unfilteredSpec()
	source, err := export.OpenSource(ctx, all, nil)
	if err != nil {
		return err
	}
	defer source.Close()
	l, err := newLayout(r.tree, all, source)
	if err != nil {
		return err
	}
	err = l.scanFiles(ctx, source, func(item *storage.Info, maybeRoot bool) error {
		if !maybeRoot {
			return nil
		}
		index, below, _ := l.operandOf(item.Path)
		inJob := job.Join(all.JobName(index, source.Origins()[index].Dir), below)
		return r.tryRoot(ctx, l.inTree(item.Path), !rules.ExcludesMember(inJob))
	})
	if err != nil {
		return err
	}
	// The scan has covered the operands that are directories. Of the others, the directories count as the job's own.
	own := make(map[string]bool)
	var trees []string
	for i, origin := range source.Origins() {
		if origin.Dir {
			trees = append(trees, l.tops[i])
		} else if origin.Failure == "" {
			own[path.Dir(l.tops[i])] = true
		}
	}
	finder, roots := r.newSearch(ctx, nil, own)
	defer finder.Close()
	for dir := range own {
		if err := finder.In(ctx, dir, roots); err != nil {
			return err
		}
	}
	for _, top := range slices.AppendSeq(trees, maps.Keys(own)) {
		if err := finder.Above(ctx, top, roots); err != nil {
			return err
		}
	}
	return nil
}

// unfilteredSpec returns the spec of a scan that leaves out nothing in the job's operands, not even what another operand hides.
func (r *remover) unfilteredSpec() *job.Spec {
	all := &job.Spec{
		Mode: r.spec.Mode, Operands: r.spec.Operands, Recursive: true,
		OneFileSystem: r.spec.OneFileSystem, MissingFailsAlone: r.spec.MissingFailsAlone, KeepNamedLinks: r.spec.KeepNamedLinks,
		Omit: job.Omit{Forbidden: r.spec.Omit.Forbidden}, // That lets a special file be an operand.
	}
	if all.NeedsUnion() {
		all.Operands = union.Apart(all.Operands)
	}
	return all
}

// addJobCandidates is addCandidates for a plain job. In a union, only a scan shows which operand each path comes from.
func (r *remover) addJobCandidates(ctx context.Context, export storage.Backend, proofs Proofs) error {
	spec := r.unfilteredSpec()
	if r.spec.NeedsUnion() {
		spec = r.spec
	}
	source, err := union.OpenSource(ctx, export, spec, nil)
	if err != nil {
		return err
	}
	defer source.Close()
	l, err := newLayout(r.tree, spec, source)
	if err == nil && l.merger != nil {
		err = source.Scan(ctx, func(*storage.Info) error { return context.Cause(ctx) })
	}
	if err != nil {
		return err
	}
	return r.addCandidates(ctx, proofs, l.inTree)
}

// findRootsOfSets reads the roots of a job of sets, and all others that may share their members.
func (r *remover) findRootsOfSets(ctx context.Context, export storage.Backend, proofs Proofs) error {
	source, err := sets.OpenSourceAtOnce(ctx, export, r.spec)
	if err != nil {
		return err
	}
	defer source.Close()
	var lookErr error
	err = r.addCandidates(ctx, proofs, func(entry string) string {
		operand, err := source.Operand(entry)
		lookErr = cmp.Or(lookErr, err)
		return operand
	})
	own, dirsErr := source.Dirs()
	if err := cmp.Or(err, lookErr, dirsErr); err != nil {
		return err
	}
	finder, roots := r.newSearch(ctx, source.Tops(), own)
	defer finder.Close()
	err = eachName(ctx, &r.candidates, func(name string) error { return finder.Near(ctx, path.Dir(name), roots) })
	for dir := range own {
		if err == nil {
			err = finder.In(ctx, dir, roots)
		}
	}
	if err != nil {
		return err
	}
	return finder.Around(ctx, source.Tops(), roots)
}

// addCandidates takes in the proofs. It then tries each candidate as a root, so that no root is removed as a plain file.
func (r *remover) addCandidates(ctx context.Context, proofs Proofs, inTree func(entry string) string) error {
	err := proofs(func(entry string, version uint64) error {
		if !job.ValidPath(entry) {
			return job.Violation("it vouches for %q, which is no name in the job", entry)
		}
		name := inTree(entry)
		if name == "" {
			return context.Cause(ctx)
		}
		return cmp.Or(context.Cause(ctx), r.addCandidate(name, version))
	})
	if err != nil {
		return err
	}
	return eachName(ctx, &r.candidates, func(name string) error { return r.tryFile(ctx, name, true) })
}

// newSearch returns a search, and what it does with its finds. Only in the job's own directories does a root that cannot be read protect others.
func (r *remover) newSearch(ctx context.Context, tops []string, own map[string]bool) (*search.TreeSearch, search.Visitor) {
	return search.NewTreeSearch(r.tree, tops, own), search.Visitor{
		Matches: func(name string) bool { return own[path.Dir(name)] || search.IsWorthReading(r.tree, name) },
		Found:   func(name string) error { return r.tryFile(ctx, name, own[path.Dir(name)]) },
	}
}

// tryFile is tryRoot for a name that need not be a file. A symlink is a root only to a job of sets, which copies it as one.
func (r *remover) tryFile(ctx context.Context, name string, protects bool) error {
	items := sets.StatChain(r.tree, name)
	if len(items) == 2 && r.spec.Sets != nil {
		if _, proven, err := r.proven.Get(r.placeOf(name)); !proven || err != nil {
			return err
		}
		items = items[1:]
	}
	if len(items) == 0 || items[0].Kind != job.File || !search.MayBeRoot(r.tree, name, items[0]) {
		return context.Cause(ctx)
	}
	return r.tryRoot(ctx, name, protects)
}

// tryRoot reads a root once, and notes whether its set may be removed.
// With protects, a root that cannot be read will protect its directory.
func (r *remover) tryRoot(ctx context.Context, name string, protects bool) error {
	if _, known, err := r.tried.Add(r.placeOf(name), spill.Value{}); known || err != nil {
		return err
	}
	root, removable, err := r.checkSet(ctx, name)
	if unread, is := errors.AsType[unreadRootError](err); is {
		if protects && (!errors.Is(unread.error, job.ErrRefused) || fileset.NamedLikeRoot(path.Base(name))) {
			r.unreadable = append(r.unreadable, unreadableRoot{name, job.AsError(unread.error).Cause})
		}
		return nil
	}
	if removable && root.Format != "" {
		r.removableRoots = append(r.removableRoots, removableRoot{path: name, height: root.Height})
	}
	return err
}

// protectBelowUnreadable protects the directories of the unreadable roots. It passes over
// those that are members of a set, since they keep that set from being removed anyway.
func (r *remover) protectBelowUnreadable() error {
	for _, one := range r.unreadable {
		if _, isMember, err := r.members.Get(r.placeOf(one.name)); err != nil {
			return err
		} else if !isMember && !r.isProtected(one.name) {
			r.protectedDirs = append(r.protectedDirs, path.Dir(one.name))
			r.report(job.SetNotice, one.name, "nothing in its directory or below is removed, as it may name any of that, and "+one.cause+
				"; wait for its writer to finish, move it away, or exclude it", 0)
		}
	}
	return nil
}

func (r *remover) isProtected(name string) bool {
	return slices.ContainsFunc(r.protectedDirs, func(dir string) bool {
		return dir == "." || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
	})
}
