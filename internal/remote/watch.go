package remote

import (
	"context"
	"time"

	"github.com/zeebo/xxh3"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
)

const (
	// pollEvery is the least pause between two looks at a source, and pollRest how many times a look's own time it is at least.
	pollEvery = time.Second
	pollRest  = 10
)

// Poll looks at a plain source until its state is another than the known one, or the limit is over, and returns
// that. The state changes when a name comes or goes, and when a file settles or stops being settled.
// It takes names and times alone, as shared storage gives no events.
func Poll(ctx context.Context, export storage.Backend, spec *job.Spec, selection *filter.Selection, w wire.Watch) (state uint64, err error) {
	quietFor := spec.Settle
	if trees := export.Optional().Trees; trees != nil {
		quietFor += trees.ClockLag(ctx, spec)
	}
	for began := time.Now(); ; {
		looked := time.Now()
		if state, err = stateOf(ctx, export, spec, selection, quietFor); err != nil || state != w.Known || w.Limit > 0 && time.Since(began) >= w.Limit {
			return state, err
		}
		select {
		case <-ctx.Done():
			return state, context.Cause(ctx)
		case <-time.After(max(pollEvery, pollRest*time.Since(looked))):
		}
	}
}

func stateOf(ctx context.Context, export storage.Backend, spec *job.Spec, selection *filter.Selection, quietFor time.Duration) (state uint64, err error) {
	source, err := export.OpenSource(ctx, spec, selection)
	if err != nil {
		return 0, err
	}
	defer source.Close()
	since := time.Now().Add(-quietFor)
	err = source.Scan(ctx, func(item *storage.Info) error {
		version := uint64(item.Kind)
		if item.Kind == job.Dir {
			version |= uint64(item.Mode) << 8
		} else if item.QuietSince(since) && item.Final() && item.Kind != job.Special {
			version = item.Version()
		}
		state += xxh3.HashStringSeed(item.Path, version) // a sum, as the order may change
		return context.Cause(ctx)
	})
	return state, err
}

// Watch is Poll on a server. It runs the session to its end, with only rare heartbeats.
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
		state, err := Poll(ctx, site.export, &r.Spec, selection, *r.Watch)
		return &wire.Message{Watched: &wire.Watch{Known: state}}, err
	})
}
