package sets

import (
	"context"
	"path"
	"strings"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
)

// layout finds the entries of a plain source in all that the export reaches, where roots can be read.
type layout struct {
	tree storage.SetTree
	// tops maps an operand's name in the job to its path in the tree.
	tops map[string]string
}

func newLayout(trees storage.SetTree, spec *job.Spec, origins []job.Origin) (layout, error) {
	l := layout{trees.In(""), make(map[string]string)}
	for i, operand := range spec.Operands {
		top, err := resolve(trees, operand.Path)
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

// census visits a source's files and symlinks, and says which may be roots. It opens them side by side.
func (l layout) census(ctx context.Context, source storage.Source, visit func(item *storage.Info, suspect bool) error) error {
	var batch []*storage.Info
	flush := func() error {
		suspects := make([]bool, len(batch))
		async.Each(len(batch), source.Caps().IO, func(i int) {
			suspects[i] = batch[i].Kind == job.File && set{tree: l.tree, root: l.inTree(batch[i].Path)}.mayBeRoot(batch[i])
		})
		for i, item := range batch {
			if err := visit(item, suspects[i]); err != nil {
				return err
			}
		}
		batch = batch[:0]
		return context.Cause(ctx)
	}
	err := source.Scan(ctx, func(item *storage.Info) error {
		if item.Kind != job.Dir && item.Kind != job.Special {
			batch = append(batch, item)
		}
		if len(batch) < statBatch {
			return context.Cause(ctx)
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}
