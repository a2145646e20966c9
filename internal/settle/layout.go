package settle

import (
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
	// tops maps an operand's name in the job to its path in the tree.
	tops map[string]string
}

func newLayout(trees storage.SetTree, spec *job.Spec, origins []job.Origin) (layout, error) {
	l := layout{trees, make(map[string]string)}
	for i, operand := range spec.Operands {
		top, err := sets.Resolve(trees, operand.Path)
		if err != nil {
			return l, err
		}
		if name := spec.TopName(i, origins[i].Dir); l.tops[name] == "" {
			l.tops[name] = top
		}
	}
	return l, nil
}

func (l layout) inTree(entry string) string {
	if top, whole := l.tops["."]; whole {
		return path.Join(top, entry)
	}
	name, rest, _ := strings.Cut(entry, "/")
	return path.Join(l.tops[name], rest)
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
