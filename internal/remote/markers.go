package remote

import (
	"context"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
)

// A plan finds out which of its locations overlap as a job does, but among all of them at
// once: it has a marker made in each copy, and then asks each location which ones it sees.

// MarkHere keeps a marker in a spec's destination while use runs. It does not call use
// for a destination that does not exist yet, or takes no marker.
func MarkHere(ctx context.Context, export storage.Backend, spec *job.Spec, use func(job.Marker) error) error {
	existing := *spec
	existing.DryRun, existing.Backup = true, nil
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
	return s.Run(ctx, func(context.Context) error {
		if err := s.SendFirst(&wire.Message{Request: &wire.Request{Spec: *spec, Push: true, Mark: true}}); err != nil {
			return err
		}
		var waitForUse func()
		defer func() {
			if waitForUse != nil {
				waitForUse()
			}
		}()
		for {
			m, err := s.Receive()
			if err != nil || m.Report != nil && m.Report.Final {
				return err
			}
			if m.Search != nil && len(m.Search.Markers) == 1 && storage.IsMarker(m.Search.Markers[0].Name) && waitForUse == nil {
				waitForUse = beside(func() {
					_ = use(job.Marker{Name: m.Search.Markers[0].Name}) // The marker goes in any case.
					_ = s.Send(&wire.Message{Found: &job.Found{Final: true}})
				})
			}
		}
	})
}

func (site *Site) mark(ctx context.Context, s *session.Session, spec *job.Spec) error {
	err := MarkHere(ctx, site.export, spec, func(marker job.Marker) error {
		if err := s.Send(&wire.Message{Search: &job.Search{Markers: []job.Marker{marker}}}); err != nil {
			return err
		}
		for {
			m, err := s.Receive()
			if err != nil || m.Found != nil {
				return err
			}
		}
	})
	if err != nil {
		return err
	}
	return answer(s, func() (*wire.Message, error) { return &wire.Message{Report: &wire.Report{Final: true}}, nil })
}

// SearchHere calls emit with what a spec's source sees of some markers.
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
	return s.Run(ctx, func(context.Context) error {
		err := s.SendFirst(&wire.Message{Request: &wire.Request{Spec: *spec, Search: search}})
		for err == nil {
			var m *wire.Message
			m, err = s.Receive()
			if err != nil || m.Found == nil {
				continue
			}
			if m.Found.Final {
				return nil
			}
			err = emit(m.Found)
		}
		return err
	})
}

func (site *Site) search(ctx context.Context, s *session.Session, request *wire.Request) error {
	return answer(s, func() (*wire.Message, error) {
		err := SearchHere(ctx, site.export, &request.Spec, request.Search, func(found *job.Found) error {
			return s.Send(&wire.Message{Found: found})
		})
		return &wire.Message{Found: &job.Found{Final: true}}, err
	})
}
