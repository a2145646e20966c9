package ftp

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// Search looks for a destination's markers on the server: in and above the operands and, for a walk, in every directory.
func (s *Source) Search(ctx context.Context, search *job.Search, emit func(*job.Found) error) error {
	finder := &finder{Source: s, markers: search.Markers}
	for _, op := range s.walk.Operands {
		if op.IsRead() {
			finder.add(op.Path, ".", job.ViaOperand)
		}
		for above := op.Path; above != "/" && op.Failure == ""; {
			above = path.Dir(above)
			finder.add(above, strings.TrimPrefix(op.Path[len(above):], "/"), op.Via())
		}
	}
	if search.Walk {
		if err := s.eachDir(ctx, func(dir string) error { return finder.lookIn(ctx, dir) }); err != nil {
			return err
		}
		finder.found.Samples = s.scanned.samples()
	}
	if err := finder.flush(ctx); err != nil {
		return err
	}
	return emit(&finder.found)
}

// finder asks for markers in batches.
type finder struct {
	*Source
	markers []job.Marker
	// asked maps a path at which a marker may show to what that would mean.
	asked map[string][]job.Shared
	found job.Found
}

// add notes a directory to look in. If a marker is there, the source includes what lies at the path below it.
func (f *finder) add(dir, below string, via job.Via) {
	if f.asked == nil {
		f.asked = make(map[string][]job.Shared)
	}
	for i, marker := range f.markers {
		if staging.IsMarker(marker.Name) {
			file := path.Join(dir, marker.Name)
			f.asked[file] = append(f.asked[file], job.Shared{Marker: i, Path: below, Via: via})
		}
	}
}

func (f *finder) lookIn(ctx context.Context, dir string) error {
	f.add(f.locate(dir), ".", job.ViaOperand)
	if len(f.asked) < batchSize {
		return nil
	}
	return f.flush(ctx)
}

func (f *finder) flush(ctx context.Context) error {
	// A server that finds even this name says nothing by finding a marker.
	nonsense := path.Join(path.Dir(f.walk.Operands[0].Path), staging.NewMarker(noInode))
	files := []string{nonsense}
	for file := range f.asked {
		files = append(files, file)
	}
	seen, err := f.client.probe(ctx, files...)
	if !seen[nonsense].exists {
		for file := range seen {
			f.found.Shared = append(f.found.Shared, f.asked[file]...)
		}
	}
	f.asked = nil
	return f.client.userError(f.walk.Operands[0].Path, "find out whether it overlaps the destination", err)
}

// eachDir visits each directory in the source. It takes them from the job's own scan. If that
// scan is held up, it may be waiting for the receiver, which waits for this search. Then a second scan finds them.
func (s *Source) eachDir(ctx context.Context, visit func(dir string) error) error {
	ended := s.scanned.awaitEnd(ctx)
	if ended {
		return s.scanned.each(ctx, func(dir string) error { return s.withNewDest(dir, visit) })
	}
	return s.walk.Run(ctx, scanner{Source: s, dirsOnly: true}, func(item *storage.Info) error {
		if err := errors.Join(ctx.Err(), s.client.Err()); err != nil || !s.isEntered(item) {
			return err
		}
		return visit(item.Path)
	})
}

// isEntered reports whether an entry of a scan is a directory from which the job takes entries.
func (s *Source) isEntered(item *storage.Info) bool {
	if op := s.walk.Named(item.Path); op != nil {
		return item.Kind == job.Dir && op.IsRead()
	}
	return item.Kind == job.Dir && (s.spec.Recursive || s.spec.Selected)
}

// withNewDest visits a directory of the job's scan, and each path below it at which the receiver may have made
// its destination since. What a receiver makes is always the last few names of the destination's path.
func (s *Source) withNewDest(dir string, visit func(dir string) error) error {
	made := ""
	for _, name := range slices.Backward(strings.Split(path.Clean(s.spec.Dest), "/")) {
		made = path.Join(name, made)
		if name == "" || !job.ValidPath(made) {
			break
		}
		at := job.Join(dir, made)
		if !s.spec.Recursive && !s.spec.Selected || s.walk.Filter.ExcludesMember(s.walk.JobPath(at)) || s.walk.Excludes(at, job.Dir) {
			continue
		}
		if err := visit(at); err != nil {
			return err
		}
	}
	return visit(dir)
}
