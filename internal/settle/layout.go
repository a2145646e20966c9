package settle

import (
	"cmp"
	"context"
	"path"
	"strings"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/sets/search"
	"haul/internal/storage"
)

// inspectBatch is how many files are opened in parallel.
const inspectBatch = 256

// layout maps the paths of a source to paths in the tree of the whole back end, in which roots can be read.
type layout struct {
	tree storage.SetTree
	// tops has each operand's path in the tree, and byName has the index of the operand that is listed under a name.
	tops   []string
	byName map[string]int
	// merger is nil unless the source is a union.
	merger storage.Merger
}

func newLayout(trees storage.SetTree, spec *job.Spec, source storage.Source) (l layout, err error) {
	l = layout{tree: trees, tops: make([]string, len(spec.Operands)), byName: make(map[string]int), merger: source.Optional().Merger}
	for i, origin := range source.Origins() {
		if origin.Failure != "" {
			continue
		}
		l.byName[spec.TopName(i, origin.Dir)] = i
		l.tops[i], err = sets.Resolve(trees, spec.Operands[i].Path)
		if err != nil {
			return l, err
		}
	}
	return l, nil
}

// operandOf returns the index of the operand that an entry lies in, and the path below that.
func (l layout) operandOf(entry string) (index int, below string, ok bool) {
	if l.merger != nil {
		index, below, ok = l.merger.OperandOf(entry)
		return index, below, ok && index < len(l.tops)
	}
	if index, whole := l.byName["."]; whole {
		return index, entry, true
	}
	name, below, _ := strings.Cut(entry, "/")
	index, ok = l.byName[name]
	return index, cmp.Or(below, "."), ok
}

// inTree is empty for an entry that is not of the job.
func (l layout) inTree(entry string) string {
	index, below, ok := l.operandOf(entry)
	if !ok {
		return ""
	}
	return path.Join(l.tops[index], below)
}

// scanFiles visits all of a source but its directories, and says which may be roots. It opens them in parallel.
func (l layout) scanFiles(ctx context.Context, source storage.Source, visit func(item *storage.Info, maybeRoot bool) error) error {
	var batch []*storage.Info
	visitBatch := func() error {
		maybeRoots := make([]bool, len(batch))
		async.Each(len(batch), source.Caps().IO, func(i int) {
			maybeRoots[i] = batch[i].Kind == job.File && search.MayBeRoot(l.tree, l.inTree(batch[i].Path), batch[i])
		})
		for i, item := range batch {
			if err := visit(item, maybeRoots[i]); err != nil {
				return err
			}
		}
		batch = batch[:0]
		return context.Cause(ctx)
	}
	err := source.Scan(ctx, func(item *storage.Info) error {
		if item.Kind != job.Dir {
			batch = append(batch, item)
		}
		if len(batch) < inspectBatch {
			return context.Cause(ctx)
		}
		return visitBatch()
	})
	if err != nil {
		return err
	}
	return visitBatch()
}
