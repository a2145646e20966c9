package remote

import (
	"context"

	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
)

// List has the server scan the spec's operand. It runs the session to its end.
func List(ctx context.Context, s *session.Session, spec *job.Spec, selection *filter.Selection, each func(*job.Entry) error) error {
	return s.Run(ctx, func(context.Context) error {
		if err := ask(s, &wire.Request{Spec: *spec}, selection); err != nil {
			return err
		}
		for {
			m, err := s.Receive()
			if err != nil {
				return err
			}
			if m.List == nil {
				continue
			}
			for i := range m.List.Entries {
				if err := each(&m.List.Entries[i].Entry); err != nil {
					return err
				}
			}
			if m.List.Final {
				return nil
			}
		}
	})
}

// serveList streams the scan as fast as the client reads it.
func serveList(ctx context.Context, s *session.Session, source storage.Source) error {
	scanned := make(chan *storage.Info, wire.MaxListEntries)
	defer beside(func() {
		if err := engine.ScanInto(ctx, source, scanned, nil); err != nil {
			s.End(err)
		}
	})()
	return answer(s, func() (*wire.Message, error) {
		var items []*storage.Info
		for {
			list := new(wire.List)
			if items, list.Final = engine.GatherItems(ctx, scanned, items[:0]); ctx.Err() != nil {
				return nil, ctx.Err()
			}
			for _, item := range items {
				list.Entries = append(list.Entries, wire.Listed{Entry: item.Entry})
			}
			if list.Final {
				return &wire.Message{List: list}, nil
			}
			if err := s.Send(&wire.Message{List: list}); err != nil {
				return nil, err
			}
		}
	})
}
