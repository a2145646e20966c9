package remote

import (
	"context"
	"sync"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/storage/staging"
	"haul/internal/wire"
)

// A replication plan uses these requests to find out which of its locations overlap. It has
// a marker made in each destination, and then asks each location which of the markers it can see.

// MarkHere keeps a marker in a spec's destination while use runs. It does not call use
// for a destination that does not exist yet, or takes no marker.
func MarkHere(ctx context.Context, export storage.Backend, spec *job.Spec, use func(job.Marker) error) error {
	existing := *spec
	existing.DryRun, existing.Backup, existing.LinkDest = true, nil, nil
	dest, err := export.OpenDest(ctx, &existing, false)
	if err != nil {
		return err
	}
	defer dest.Close()
	if err := dest.Begin(ctx, []job.Origin{{Dir: true}}, func(string, string) {}); err != nil {
		return err
	}
	markers := dest.Optional().Marker
	if markers == nil {
		return nil
	}
	marker, err := markers.Mark(ctx, ".")
	if err != nil {
		return nil
	}
	defer markers.Unmark(ctx, ".", marker.Name)
	return use(job.Marker{Name: marker.Name})
}

// Mark is MarkHere on a server. It runs the session to its end.
func Mark(ctx context.Context, s *session.Session, spec *job.Spec, use func(job.Marker) error) error {
	return ask(ctx, s, &wire.Request{Spec: *spec, Push: true, Mark: true}, nil, func(context.Context) error {
		var using sync.WaitGroup
		defer using.Wait()
		marked := false
		return receiveUntil(s, func(m *wire.Message) (bool, error) {
			if !marked && m.Search != nil && len(m.Search.Markers) == 1 && staging.IsMarker(m.Search.Markers[0].Name) {
				marked = true
				using.Go(func() {
					_ = use(job.Marker{Name: m.Search.Markers[0].Name}) // The server removes the marker whatever the result.
					_ = s.Send(&wire.Message{Found: &job.Found{Final: true}})
				})
			}
			return m.Report != nil && m.Report.Final, nil
		})
	})
}

func (site *Site) mark(ctx context.Context, s *session.Session, r *wire.Request) error {
	err := MarkHere(ctx, site.export, &r.Spec, func(marker job.Marker) error {
		if err := s.Send(&wire.Message{Search: &job.Search{Markers: []job.Marker{marker}}}); err != nil {
			return err
		}
		_, err := await(s, func(m *wire.Message) *job.Found { return m.Found })
		return err
	})
	if err == nil {
		reply(s, func() (*wire.Message, error) { return &wire.Message{Report: &wire.Report{Final: true}}, nil })
	}
	return err
}

// SearchHere looks for markers in a spec's source, and calls emit with what it finds.
func SearchHere(ctx context.Context, export storage.Backend, spec *job.Spec, search *job.Search, emit func(*job.Found) error) error {
	searched := *spec
	searched.MustSeeWriters = false // A search removes nothing.
	files, err := export.OpenSource(ctx, &searched, nil)
	if err != nil {
		return err
	}
	defer files.Close()
	searcher := files.Optional().Searcher
	if searcher == nil {
		return nil
	}
	return searcher.Search(ctx, search, emit)
}

// Search is SearchHere on a server. It runs the session to its end.
func Search(ctx context.Context, s *session.Session, spec *job.Spec, search *job.Search, emit func(*job.Found) error) error {
	return ask(ctx, s, &wire.Request{Spec: *spec, Search: search}, nil, func(context.Context) error {
		return receiveUntil(s, func(m *wire.Message) (bool, error) {
			if m.Found == nil || m.Found.Final {
				return m.Found != nil, nil
			}
			return false, emit(m.Found)
		})
	})
}

func (site *Site) search(ctx context.Context, s *session.Session, r *wire.Request) error {
	reply(s, func() (*wire.Message, error) {
		err := SearchHere(ctx, site.export, &r.Spec, r.Search, func(found *job.Found) error {
			return s.Send(&wire.Message{Found: found})
		})
		return &wire.Message{Found: &job.Found{Final: true}}, err
	})
	return nil
}
