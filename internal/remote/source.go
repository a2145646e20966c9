package remote

import (
	"context"

	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/store"
	"haul/internal/sums"
)

// Source is a request's source, at whichever end it lies.
type Source interface {
	engine.Source
	Close()
}

// OpenSource checks a spec's operands or sets. The selection may be nil, and
// ctx must last as long as the source does.
func OpenSource(ctx context.Context, export *store.Export, spec *job.Spec, selection *filter.Selection) (_ Source, err error) {
	var source Source
	var files *store.Source
	if spec.Sets != nil {
		source, err = sets.OpenSource(ctx, export, spec)
	} else {
		files, err = export.OpenSource(spec, selection)
		source = files
	}
	switch {
	case err != nil:
		return nil, err
	case spec.Mode != job.List:
		if spec.Settle > 0 && files != nil {
			source = sets.Settle(ctx, export, spec, files)
		}
		if spec.Confirm {
			source = witnessed{source}
		}
	case spec.Clean:
		return rescanned{source, func(emit func(*store.Item) error) error {
			return source.Scan(func(item *store.Item) error {
				if item.Leftover == 0 && item.Kind != job.Unreadable {
					return context.Cause(ctx)
				}
				return emit(item)
			})
		}}, nil
	case spec.Algorithm != "":
		return rescanned{source, func(emit func(*store.Item) error) error { return sums.Scan(ctx, spec.Algorithm, source, emit) }}, nil
	case spec.GroupSets && files != nil:
		return rescanned{source, func(emit func(*store.Item) error) error { return sets.Group(ctx, export, spec, files, emit) }}, nil
	}
	return source, nil
}

// rescanned is a source with another scan.
type rescanned struct {
	Source
	scan func(emit func(*store.Item) error) error
}

func (r rescanned) Scan(emit func(*store.Item) error) error { return r.scan(emit) }
