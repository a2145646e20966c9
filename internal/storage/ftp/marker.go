package ftp

import (
	"context"
	"path"
	"slices"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// marker is the storage.Marker of a Dest. The server's directory may be the source, or hold it, or lie in it.
type marker struct {
	dest   *Dest
	client *Client
}

// Mark makes a marker in a directory.
func (m *marker) Mark(ctx context.Context, dir string) (job.Marker, error) {
	if err := m.client.checkName(m.dest.locate(dir)); err != nil {
		return job.Marker{}, err
	}
	name := staging.NewMarker(noInode)
	file := path.Join(m.dest.locate(dir), name)
	replies, err := m.client.exchange(ctx, "MKD "+file, "CWD "+file)
	if err == nil && !replies[1].ok() { // MKD is refused if it was repeated after a lost connection.
		err = replies[0].err()
		if exists, listErr := m.dest.dirs.load(ctx, dir); err != nil && exists && listErr != nil {
			err = storage.ErrDropBox
		}
	}
	return job.Marker{Name: name}, err
}

// Unmark removes a marker, or leaves that to a later job.
func (m *marker) Unmark(ctx context.Context, dir, name string) {
	_ = m.client.removeOwn("RMD", path.Join(m.dest.locate(dir), name), "CWD "+m.dest.top)
}

// HasNames reports whether a directory has all of these names.
func (m *marker) HasNames(ctx context.Context, dir string, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		if staging.IsMarker(name) { // It is newer than the listing.
			seen, _ := m.client.probe(ctx, path.Join(m.dest.locate(dir), name))
			return len(seen) == 0
		}
		if exists, _ := m.dest.dirs.load(ctx, dir); !exists {
			return true
		}
		n, _ := m.dest.catalog.get(dir, name)
		return n == nil
	})
}

// LocalName is the name that an entry at the job's top takes on the server.
func (m *marker) LocalName(name string) string {
	_, name = m.dest.split(name)
	return name
}
