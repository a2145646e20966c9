package remote

import (
	"context"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/sets"
	"haul/internal/wire"
)

// OperateOnSets has the server carry out an operation on sets. It runs the session to its end.
func OperateOnSets(ctx context.Context, s *session.Session, op job.SetOperation, spec *job.Spec, each func(job.SetEvent) error) error {
	return ask(ctx, s, &wire.Request{Spec: *spec, OnSets: op}, nil, func(context.Context) error {
		return receiveSetEvents(s, each)
	})
}

func receiveSetEvents(s *session.Session, each func(job.SetEvent) error) error {
	return receiveUntil(s, func(m *wire.Message) (bool, error) {
		if m.SetEvents == nil {
			return false, nil
		}
		for _, event := range m.SetEvents.Events {
			if err := each(event); err != nil {
				return false, err
			}
		}
		if failure := m.SetEvents.Error; failure != nil {
			return false, &session.PeerError{Err: failure}
		}
		return m.SetEvents.Final, nil
	})
}

func (site *Site) operateOnSets(ctx context.Context, s *session.Session, r *wire.Request) error {
	return site.sendSetEvents(s, func(emit func(job.SetEvent) error) error {
		return sets.Run(ctx, site.export, r.OnSets, &r.Spec, emit)
	})
}

// sendSetEvents sends what run emits in batches. The last batch carries run's failure, which is also returned.
func (site *Site) sendSetEvents(s *session.Session, run func(emit func(job.SetEvent) error) error) (failure error) {
	reply(s, func() (*wire.Message, error) {
		batch, size := new(wire.SetEvents), 0
		failure = run(func(e job.SetEvent) error {
			if e.Path != "" {
				e.Path = site.mount.Load().Outside(e.Path)
			}
			if e.Type == job.SetMoved {
				e.Detail = site.mount.Load().Outside(e.Detail)
			}
			batch.Events = append(batch.Events, e)
			size += len(e.Path) + len(e.Detail) + 64
			if size < batchBytes {
				return nil
			}
			full := batch
			batch, size = new(wire.SetEvents), 0
			return s.Send(&wire.Message{SetEvents: full})
		})
		batch.Final = true
		if failure != nil {
			batch.Error = new(site.outward(*job.AsError(failure)))
		}
		return &wire.Message{SetEvents: batch}, nil
	})
	return failure
}
