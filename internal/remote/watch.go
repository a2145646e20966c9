package remote

import (
	"context"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/settle"
	"haul/internal/wire"
)

// Watch is settle.Poll on a server. It runs the session to its end, with only rare heartbeats.
func Watch(ctx context.Context, s *session.Session, spec *job.Spec, selection *filter.Selection, w wire.Watch) (state uint64, err error) {
	s.Rest()
	err = s.Run(ctx, func(context.Context) error {
		if err := ask(s, &wire.Request{Spec: *spec, Watch: &w}, selection); err != nil {
			return err
		}
		for {
			m, err := s.Receive()
			if err != nil {
				return err
			} else if m.Watched != nil {
				state = m.Watched.Known
				return nil
			}
		}
	})
	return state, err
}

var errDraining = &job.Error{Code: job.ErrConnection, Cause: "the server is shutting down"}

func (site *Site) watch(ctx context.Context, s *session.Session, r *wire.Request) error {
	if r.Spec.Sets != nil || r.Spec.Clean {
		return job.Violation("its request is inconsistent")
	}
	var selection *filter.Selection
	if r.Spec.Selected {
		selection = new(filter.Selection)
		defer selection.Close()
		if err := receiveSelection(s, selection); err != nil {
			return err
		}
	}
	s.Rest()
	defer beside(func() { // a watch has nothing to finish
		select {
		case <-site.Draining:
			s.End(errDraining)
		case <-ctx.Done():
		}
	})()
	return answer(s, func() (*wire.Message, error) {
		state, err := settle.Poll(ctx, site.export, &r.Spec, selection, r.Watch.Known, r.Watch.Limit)
		return &wire.Message{Watched: &wire.Watch{Known: state}}, err
	})
}
