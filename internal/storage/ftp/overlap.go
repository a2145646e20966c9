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

// The server's directory may be the local one, or hold it, or lie in it. The engine finds out by markers.

// Mark makes a marker in a directory.
func (d *Dest) Mark(ctx context.Context, dir string) (job.Marker, error) {
	if err := d.checkName(d.locate(dir)); err != nil {
		return job.Marker{}, err
	}
	name := staging.NewMarker(noInode)
	file := path.Join(d.locate(dir), name)
	replies, err := d.ask(ctx, "MKD "+file, "CWD "+file)
	if err == nil && !replies[1].ok() { // The first is refused if a cut has made it a repetition.
		err = replies[0].err()
	}
	return job.Marker{Name: name}, err
}

// Unmark removes a marker, or leaves that to a later job.
func (d *Dest) Unmark(ctx context.Context, dir, name string) {
	_ = d.removeOwn("RMD", path.Join(d.locate(dir), name), "CWD "+d.top)
}

// HasNames reports whether a directory has all of these names.
func (d *Dest) HasNames(ctx context.Context, dir string, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		if staging.IsMarker(name) { // It is newer than the listing.
			seen, _ := d.sight(ctx, path.Join(d.locate(dir), name))
			return len(seen) == 0
		}
		if exists, _ := d.load(ctx, dir); !exists {
			return true
		}
		n, _ := d.catalog.get(dir, name)
		return n == nil
	})
}

// LocalName is the name that an entry at the job's top takes on the server.
func (d *Dest) LocalName(name string) string {
	_, name = d.split(name)
	return name
}

// Search looks for a local destination's markers on the server: in and above the operands and, for a walk, in every directory.
func (s *Source) Search(ctx context.Context, search *job.Search, emit func(*job.Found) error) error {
	finder := &finder{Source: s, markers: search.Markers}
	for _, op := range s.walk.Operands {
		if op.IsDir {
			finder.add(op.Path, ".")
		}
		for above := op.Path; above != "/"; {
			above = path.Dir(above)
			finder.add(above, strings.TrimPrefix(op.Path[len(above):], "/"))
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

// finder asks for markers in flights.
type finder struct {
	*Source
	markers []job.Marker
	// asked maps a path at which a marker may show to what that would mean.
	asked map[string][]job.Shared
	found job.Found
}

// add notes a directory to look in. If a marker is there, the source includes what lies at the path below it.
func (f *finder) add(dir, below string) {
	if f.asked == nil {
		f.asked = make(map[string][]job.Shared)
	}
	for i, marker := range f.markers {
		if staging.IsMarker(marker.Name) {
			file := path.Join(dir, marker.Name)
			f.asked[file] = append(f.asked[file], job.Shared{Marker: i, Path: below})
		}
	}
}

func (f *finder) lookIn(ctx context.Context, dir string) error {
	if f.add(dir, "."); len(f.asked) < flightSize {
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
	seen, err := f.sight(ctx, files...)
	if !seen[nonsense].exists {
		for file := range seen {
			f.found.Shared = append(f.found.Shared, f.asked[file]...)
		}
	}
	f.asked = nil
	return f.explain(f.walk.Operands[0].Path, "find out whether it overlaps the destination", err)
}

// eachDir visits the paths on the server of the source's directories. The job's own scan tells
// them, unless it is so long that it waits for the job, which in turn waits for this.
func (s *Source) eachDir(ctx context.Context, visit func(dir string) error) error {
	if s.scanned.awaitEnd(ctx) {
		return s.scanned.each(visit)
	}
	return s.walk.Run(ctx, scanner{Source: s, dirsOnly: true}, func(item *storage.Info) error {
		if err := errors.Join(ctx.Err(), s.Err()); err != nil || item.Kind != job.Dir {
			return err
		}
		return visit(s.locate(item.Path))
	})
}
