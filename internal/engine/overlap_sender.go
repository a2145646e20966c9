package engine

import (
	"context"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// Searcher is a source that can look for the markers of a destination.
type Searcher interface {
	// Search calls emit with each part of the answer but the final one. Calls do not overlap.
	// Markers that the source makes itself stay until it is closed.
	Search(ctx context.Context, search *job.Search, emit func(*job.Found) error) error
}

// searchResponder answers a receiver's searches, one at a time.
type searchResponder struct {
	session *session.Session
	// searcher is nil for a source that has no storage to share.
	searcher Searcher
	asked    chan *job.Search
}

func newSearchResponder(s *session.Session, source Source) *searchResponder {
	searcher, _ := source.(Searcher)
	return &searchResponder{session: s, searcher: searcher, asked: make(chan *job.Search, 1)}
}

// hear is called by the goroutine that reads the control connection, and does not block.
func (r *searchResponder) hear(search *job.Search) error {
	if len(search.Markers) > job.MaxMarkers {
		return job.Violation("it asked for %d markers at once", len(search.Markers))
	}
	select {
	case r.asked <- search:
		return nil
	default:
		return job.Violation("it asked for markers again before it had the answer")
	}
}

func (r *searchResponder) run(ctx context.Context) error {
	send := func(found *job.Found) error { return r.session.Send(&wire.Message{Found: found}) }
	for {
		var search *job.Search
		select {
		case search = <-r.asked:
		case <-ctx.Done():
			return nil
		}
		if r.searcher != nil {
			if err := r.searcher.Search(ctx, search, send); err != nil {
				return err
			}
		}
		if err := send(&job.Found{Final: true}); err != nil {
			return err
		}
	}
}
