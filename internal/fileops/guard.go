package fileops

import (
	"cmp"
	"context"
	"path"
	"slices"

	"haul/fileset"
	"haul/internal/job"
)

// maxKnownDirs bounds what a guard remembers of the directories that it has climbed.
const maxKnownDirs = 4096

// guard finds the roots that would stand over missing members once some operands have lost their names.
type guard struct {
	view
	// byPlace has each operand under its place.
	byPlace map[string]*operand
	// inDir is what holders has returned for some directories.
	inDir map[string][]*operand
}

func newGuard(v view, operands []*operand) *guard {
	g := &guard{view: v, byPlace: make(map[string]*operand), inDir: make(map[string][]*operand)}
	for _, op := range operands {
		if place := v.place(v.pathOf(op)); place != "" {
			g.byPlace[place] = op
		}
	}
	return g
}

// findRoots returns, for each operand that is or holds a member of a set, one root that names that member. It passes over
// a root that is or lies in the same operand. With rootsGo, it also passes over those of the other operands.
func findRoots(ctx context.Context, v view, operands []*operand, rootsGo bool) (map[*operand]string, error) {
	g := newGuard(v, operands)
	roots := make(map[*operand]string)
	read := func(root string) error {
		own := g.holders(root)
		if rootsGo && len(own) > 0 {
			return nil
		}
		_, err := eachMember(ctx, v, root, func(member fileset.Member) error {
			for _, op := range g.holders(member.Path) {
				if roots[op] == "" && !slices.Contains(own, op) {
					roots[op] = v.operandOf(root)
				}
			}
			return nil
		})
		return err
	}
	for _, op := range operands {
		if err := v.searchAround(ctx, v.pathOf(op), op.isDir(), read); err != nil {
			return nil, err
		}
	}
	return roots, nil
}

// holders returns the operands without which a path would lead nowhere: what it names, and the directories and symlinks on the way.
func (g *guard) holders(file string) (found []*operand) {
	for _, name := range chainOf(g.view, file) {
		if op := g.byPlace[g.place(name)]; op != nil {
			found = append(found, op)
		}
		for _, op := range g.holdersOfDir(path.Dir(name)) {
			if !slices.Contains(found, op) {
				found = append(found, op)
			}
		}
	}
	return found
}

func (g *guard) holdersOfDir(dir string) []*operand {
	if name := path.Base(dir); name == "." || name == ".." || name == "/" {
		return nil
	}
	found, known := g.inDir[dir]
	if !known {
		found = g.holders(dir)
		if len(g.inDir) >= maxKnownDirs {
			clear(g.inDir)
		}
		g.inDir[dir] = found
	}
	return found
}

// chainOf returns a path, followed by each name that its symlinks lead through. It leaves out what does not exist.
func chainOf(v view, name string) (chain []string) {
	const maxSymlinks = 40
	for range maxSymlinks {
		info, err := v.Lstat(name)
		if err != nil {
			break
		}
		chain = append(chain, name)
		if info.Kind != job.Symlink {
			break
		}
		target := info.Target
		if !path.IsAbs(target) {
			target = path.Dir(name) + "/" + target
		}
		name, err = v.Locate(target)
		if err != nil {
			break
		}
	}
	return chain
}

// eachMember visits the members that a file names and that may exist, and returns the file's own description.
// Its Height is 0 unless it is a root. A file that cannot be read is no error, since it must not stop the removal of others.
func eachMember(ctx context.Context, v view, root string, visit func(fileset.Member) error) (fileset.Member, error) {
	var visitErr error
	own, _ := fileset.Walker{Tree: v, Parallelism: v.workers()}.Walk(ctx, root, func(m fileset.Member) error {
		if !m.Incidental && m.State != fileset.Absent && m.State != fileset.Missing {
			visitErr = visit(m)
		}
		return visitErr
	})
	return own, cmp.Or(visitErr, context.Cause(ctx))
}

// breaksSet is the refusal of an operand that a root names. The remedy is how the whole set is dealt with.
func breaksSet(op *operand, root, remedy string) error {
	what := "it is a member of "
	if op.isDir() {
		what = "it holds members of "
	}
	return job.Usage(what+job.Printable(root)+", which would be left incomplete", remedy+", or add -f to break the set")
}
