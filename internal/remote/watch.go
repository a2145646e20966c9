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
	s.SlowHeartbeats()
	watched, err := askFor(ctx, s, &wire.Request{Spec: *spec, Watch: &w}, selection, func(m *wire.Message) *wire.Watch { return m.Watched })
	if watched == nil {
		return 0, err
	}
	return watched.Known, err
}

var errShuttingDown = &job.Error{Code: job.ErrConnection, Cause: "the server is shutting down"}

func (site *Site) watch(ctx context.Context, s *session.Session, r *wire.Request) error {
	if r.Spec.Sets != nil || r.Spec.Clean {
		return job.Violation("its request is inconsistent")
	}
	if err := site.receiveSelection(s, r.Spec.Selected); err != nil {
		return err
	}
	s.SlowHeartbeats()
	// A watch has no work to finish, so it does not hold up the server's shutdown.
	defer goWait(func() {
		select {
		case <-site.Draining:
			s.End(errShuttingDown)
		case <-ctx.Done():
		}
	})()
	reply(s, func() (*wire.Message, error) {
		state, err := settle.Poll(ctx, site.export, &r.Spec, site.selection, r.Watch.Known, r.Watch.Limit)
		return &wire.Message{Watched: &wire.Watch{Known: state}}, err
	})
	return nil
}
