package remote

import (
	"context"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/internal/sums"
)

// OpenSource checks a spec's operands or sets. The selection may be nil, and
// ctx must last as long as the source does.
func OpenSource(ctx context.Context, export *posix.Export, spec *job.Spec, selection *filter.Selection) (_ storage.Source, err error) {
	var source storage.Source
	var files *posix.Source
	var search *posix.MarkerSearch
	if spec.RemovesSources && (spec.Writes() || spec.Confirm) || spec.Clean && !spec.DryRun {
		if err := export.RestoreRemoved(ctx, spec); err != nil {
			return nil, err
		}
	}
	if spec.Sets != nil {
		members, err := sets.OpenSource(ctx, export, spec)
		if err != nil {
			return nil, err
		}
		source, search = members, export.NewMarkerSearch(spec, members.EachFile)
	} else {
		if files, err = openFiles(export, spec, selection); err != nil {
			return nil, err
		}
		source, search = files, files.NewMarkerSearch()
	}
	switch {
	case spec.Mode != job.List:
		if spec.Settle > 0 && files != nil {
			source = sets.Settle(ctx, export, spec, files)
		}
		if spec.Confirm {
			source = witnessed{source}
		}
		return searchable{source, search}, nil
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
	case spec.GroupSets && files != nil:
		return rescanned{source, func(emit func(*storage.Info) error) error { return sets.Group(ctx, export, spec, files, emit) }}, nil
	}
	return source, nil
}

// openFiles opens the source of a job that is not of sets.
func openFiles(export *posix.Export, spec *job.Spec, selection *filter.Selection) (*posix.Source, error) {
	files, err := export.OpenSource(spec, selection)
	if err != nil || !spec.MustSeeWriters {
		return files, err
	}
	if err := files.CheckWritersSeen(); err != nil {
		files.Close()
		return nil, err
	}
	return files, nil
}

// searchable gives a source a Searcher.
type searchable struct {
	storage.Source
	search *posix.MarkerSearch
}

func (s searchable) Optional() storage.SourceOptional {
	optional := s.Source.Optional()
	optional.Searcher = s.search
	return optional
}

func (s searchable) Close() {
	s.search.Close()
	s.Source.Close()
}

// rescanned is a source with another scan.
type rescanned struct {
	storage.Source
	scan func(emit func(*storage.Info) error) error
}

func (r rescanned) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return r.scan(emit)
}
