package remote

import (
	"context"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/settle"
	"haul/internal/storage"
	"haul/internal/storage/union"
	"haul/internal/sums"
)

// OpenSource opens a spec's operands or sets, with the wrappers that its options call for.
// The selection may be nil. ctx must last as long as the source does.
func OpenSource(ctx context.Context, export storage.Backend, spec *job.Spec, selection *filter.Selection) (_ storage.Source, err error) {
	trees, errNoTrees := storage.TreesOf(export)
	if errNoTrees != nil && (spec.RemovesSources || spec.Settle > 0) {
		return nil, errNoTrees
	}
	if trees != nil && (spec.RemovesSources && (spec.Writes() || spec.Confirm) || spec.Clean && !spec.DryRun) {
		if err := trees.RestoreRemoved(ctx, spec); err != nil {
			return nil, err
		}
	}
	var source storage.Source
	if spec.Sets != nil {
		source, err = sets.OpenSource(ctx, export, spec)
	} else {
		source, err = union.OpenSource(ctx, export, spec, selection)
	}
	if err != nil {
		return nil, err
	}
	switch {
	case spec.Mode != job.List:
		if spec.Settle > 0 && spec.Sets == nil {
			source = settle.NewSource(ctx, trees, spec, source)
		}
		if spec.Confirm {
			source = settle.WithVersions(source)
		}
		return source, nil
	case spec.Clean:
		return rescanned{source, func(emit func(*storage.Info) error) error {
			return source.Scan(ctx, func(item *storage.Info) error {
				if item.Leftover == 0 && item.Kind != job.Unreadable {
					return context.Cause(ctx)
				}
				return emit(item)
			})
		}}, nil
	case spec.Algorithm != "":
		return rescanned{source, func(emit func(*storage.Info) error) error { return sums.Scan(ctx, spec.Algorithm, source, emit) }}, nil
	case spec.GroupSets && spec.Sets == nil:
		return rescanned{source, func(emit func(*storage.Info) error) error { return sets.Group(ctx, export, spec, source, emit) }}, nil
	}
	return source, nil
}

// rescanned is a source whose Scan has been replaced.
type rescanned struct {
	storage.Source
	scan func(emit func(*storage.Info) error) error
}

func (r rescanned) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return r.scan(emit)
}
