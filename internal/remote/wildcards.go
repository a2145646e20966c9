package remote

import (
	"context"
	"sync"

	"haul/internal/access"
	"haul/internal/fileops"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wildcard"
	"haul/internal/wire"
)

// MatchHere emits the matches of a spec's operands, and a notice for each directory that could not be searched.
// The scanner is not recursive. Workers is how many of its calls may overlap.
func MatchHere(ctx context.Context, scan storage.PathScanner, workers int, spec *job.Spec, emit func(job.FileEvent) error) error {
	expander := wildcard.Expander{Scan: scan, Workers: workers, Skipped: func(dir string, why *job.Error) error {
		return emit(job.FileEvent{Type: job.FileNotice, Path: dir, Detail: "the wildcards match nothing in it: " + why.Detail()})
	}}
	for i, operand := range spec.Operands {
		matches, err := expander.Expand(ctx, wildcard.Parse(operand.Path))
		if err != nil {
			return err
		}
		for _, match := range matches {
			if err := emit(job.FileEvent{Type: job.FileMatched, Path: match, Operand: i}); err != nil {
				return err
			}
		}
	}
	return nil
}

// MatchWorkers is how many directories are searched at once.
const MatchWorkers = 8

func (site *Site) matchFiles(ctx context.Context, s *session.Session, r *wire.Request) error {
	for _, operand := range r.Spec.Operands {
		if !wildcard.In(operand.Path) || len(operand.Path) > job.MaxPath {
			return job.Violation("it sent a malformed pattern")
		}
	}
	view := viewScanner{site: site}
	defer view.close()
	_, err := site.sendFileEvents(s, func(emit fileops.Emit) (job.FileTotals, error) {
		return job.FileTotals{}, MatchHere(ctx, view.scan, MatchWorkers, &r.Spec, func(e job.FileEvent) error {
			if e.Type == job.FileMatched {
				site.summary.Files++
			}
			return emit(e)
		})
	})
	return err
}

// viewScanner reads all that a login sees, by the paths that its client gives. It checks the right to read for each path.
type viewScanner struct {
	site      *Site
	recursive bool

	mu      sync.Mutex
	exports map[*access.Mount]storage.Backend
}

func (v *viewScanner) close() {
	for _, export := range v.exports {
		export.Close()
	}
}

// scan is a storage.PathScanner.
func (v *viewScanner) scan(ctx context.Context, clientPath string, emit func(*storage.Info) error) error {
	if _, aboveExports := v.site.View.Above(clientPath); aboveExports {
		return v.site.scanExports(ctx, storage.PathSpec(clientPath, v.recursive), emit)
	}
	mount, inside, err := v.site.View.Find(clientPath, access.Read)
	if err != nil {
		return err
	}
	export, err := v.open(ctx, mount)
	if err != nil {
		return err
	}
	source, err := export.OpenSource(ctx, storage.PathSpec(inside, v.recursive), nil)
	if err != nil {
		failure := *job.AsError(err)
		failure.Path = clientPath
		return &failure
	}
	defer source.Close()
	return source.Scan(ctx, emit)
}

func (v *viewScanner) open(ctx context.Context, mount *access.Mount) (storage.Backend, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if export := v.exports[mount]; export != nil {
		return export, nil
	}
	export, err := mount.Open(ctx, false)
	if err != nil {
		return nil, err
	}
	if v.exports == nil {
		v.exports = make(map[*access.Mount]storage.Backend)
	}
	v.exports[mount] = export
	return export, nil
}
