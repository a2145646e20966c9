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
	return ask(ctx, s, &wire.Request{Spec: *spec}, selection, func(context.Context) error {
		return receiveUntil(s, func(m *wire.Message) (bool, error) {
			if m.List == nil {
				return false, nil
			}
			for i := range m.List.Entries {
				if err := each(&m.List.Entries[i].Entry); err != nil {
					return false, err
				}
			}
			return m.List.Final, nil
		})
	})
}

// serveList streams the scan as fast as the client reads it.
func serveList(ctx context.Context, s *session.Session, source storage.Source) {
	scanned := make(chan *storage.Info, wire.MaxListEntries)
	defer goWait(func() {
		if err := engine.ScanInto(ctx, source, scanned, nil); err != nil {
			s.End(err)
		}
	})()
	reply(s, func() (*wire.Message, error) {
		var items []*storage.Info
		for {
			list := new(wire.List)
			items, list.Final = engine.GatherItems(ctx, scanned, items[:0])
			if ctx.Err() != nil {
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
