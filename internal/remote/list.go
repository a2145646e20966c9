package remote

import (
	"context"

	"golang.org/x/sync/errgroup"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/store"
	"haul/internal/wire"
)

// List has the server scan the spec's operand. It runs the session to its end.
func List(ctx context.Context, s *session.Session, spec *job.Spec, each func(*job.Entry) error) error {
	return s.Run(ctx, func(context.Context) error {
		if err := s.SendFirst(&wire.Message{Request: &wire.Request{Spec: *spec}}); err != nil {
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

// serveList streams the scan as fast as the client reads it, and waits for the
// client to hang up, as a pager may keep it from the last part for long.
func serveList(ctx context.Context, s *session.Session, source engine.Source) error {
	scanned := make(chan *store.Item, wire.MaxListEntries)
	sent := make(chan struct{})
	var group errgroup.Group
	defer func() { _ = group.Wait() }()
	group.Go(func() error {
		var err error
		for err == nil {
			_, err = s.Receive()
		}
		select {
		case <-sent:
			s.End(nil)
		default:
			s.End(err)
		}
		return nil
	})
	group.Go(func() error {
		if err := engine.ScanInto(ctx, source, scanned, nil); err != nil {
			s.End(err)
		}
		return nil
	})
	var items []*store.Item
	for final := false; !final; {
		if items, final = engine.GatherItems(ctx, scanned, items[:0]); ctx.Err() != nil {
			return nil
		}
		list := &wire.List{Entries: make([]wire.Listed, len(items)), Final: final}
		for i, item := range items {
			list.Entries[i].Entry = item.Entry
		}
		if final {
			close(sent)
		}
		if err := s.Send(&wire.Message{List: list}); err != nil {
			s.End(err)
		}
	}
	return nil
}
