package remote

import (
	"context"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/sets"
	"haul/internal/wire"
)

// OperateOnSets has the server carry out an operation. It runs the session to its end.
func OperateOnSets(ctx context.Context, s *session.Session, op job.SetOperation, spec *job.Spec, each func(job.SetEvent) error) error {
	return s.Run(ctx, func(context.Context) error {
		if err := s.SendFirst(&wire.Message{Request: &wire.Request{Spec: *spec, OnSets: op}}); err != nil {
			return err
		}
		return hearSetEvents(s, each)
	})
}

func hearSetEvents(s *session.Session, each func(job.SetEvent) error) error {
	for {
		m, err := s.Receive()
		if err != nil {
			return err
		}
		if m.SetEvents == nil {
			continue
		}
		for _, event := range m.SetEvents.Events {
			if err := each(event); err != nil {
				return err
			}
		}
		if failure := m.SetEvents.Error; failure != nil {
			return &session.PeerError{Err: failure}
		} else if m.SetEvents.Final {
			return nil
		}
	}
}

func (site *Site) operateOnSets(ctx context.Context, s *session.Session, request *wire.Request) error {
	return site.tellSetEvents(s, func(emit func(job.SetEvent) error) error {
		return sets.Run(ctx, site.export, request.OnSets, &request.Spec, emit)
	})
}

func (site *Site) tellSetEvents(s *session.Session, run func(emit func(job.SetEvent) error) error) (failure error) {
	_ = answer(s, func() (*wire.Message, error) {
		batch, size := new(wire.SetEvents), 0
		failure = run(func(e job.SetEvent) error {
			if e.Path != "" {
				e.Path = site.mount.Load().Outside(e.Path)
			}
			if e.Type == job.SetMoved {
				e.Detail = site.mount.Load().Outside(e.Detail)
			}
			batch.Events = append(batch.Events, e)
			if size += len(e.Path) + len(e.Detail) + 64; size < namesPerMessage {
				return nil
			}
			full := batch
			batch, size = new(wire.SetEvents), 0
			return s.Send(&wire.Message{SetEvents: full})
		})
		if batch.Final = true; failure != nil {
			batch.Error = new(site.outward(*job.AsError(failure)))
		}
		return &wire.Message{SetEvents: batch}, nil
	})
	return failure
}
