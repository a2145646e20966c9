// Package remote has both halves of each request that a client makes of a server.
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

// Push has the server receive a job from source. It runs the session to its end.
func Push(ctx context.Context, j engine.Job, source storage.Source) (summary job.Summary, err error) {
	err = j.Session.Run(ctx, func(ctx context.Context) error {
		if err := j.Session.SendFirst(&wire.Message{Request: &wire.Request{Spec: *j.Spec, Push: true}}); err != nil {
			return err
		}
		summary = Send(ctx, j, source)
		return nil
	})
	return summary, err
}

// Pull has the server send a job to dest. It runs the session to its end.
func Pull(ctx context.Context, j engine.Job, dest storage.WriteFS, selection *filter.Selection) (summary job.Summary, err error) {
	err = j.Session.Run(ctx, func(ctx context.Context) error {
		if err := ask(j.Session, &wire.Request{Spec: *j.Spec}, selection); err != nil {
			return err
		}
		summary = Receive(ctx, j, dest, selection)
		return nil
	})
	return summary, err
}

// namesPerMessage is in bytes, with a little for each name.
const namesPerMessage = 64 << 10

func ask(s *session.Session, request *wire.Request, selection *filter.Selection) error {
	if err := s.SendFirst(&wire.Message{Request: request}); err != nil || selection == nil {
		return err
	}
	names, size := new(wire.Names), 0
	err := selection.Each(func(path string) error {
		names.Paths = append(names.Paths, path)
		if size += len(path) + 8; size < namesPerMessage {
			return nil
		}
		full := names
		names, size = new(wire.Names), 0
		return s.SendFirst(&wire.Message{Names: full})
	})
	if err != nil {
		return err
	}
	names.Final = true
	return s.SendFirst(&wire.Message{Names: names})
}

func receiveSelection(s *session.Session, into *filter.Selection) error {
	for {
		m, err := s.Receive()
		if err != nil {
			return err
		}
		if m.Names == nil {
			continue
		}
		for _, path := range m.Names.Paths {
			if err := into.Add(path); err != nil {
				return err
			}
		}
		if m.Names.Final {
			return nil
		}
	}
}
