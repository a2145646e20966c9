package overlap

import (
	"context"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
)

// Responder answers a receiver's searches, one at a time.
type Responder struct {
	session *session.Session
	// searcher is nil for a source that has no storage to share.
	searcher storage.Searcher
	asked    chan *job.Search
}

// NewResponder returns the Responder for the sender of a job.
func NewResponder(s *session.Session, source storage.Source) *Responder {
	return &Responder{session: s, searcher: source.Optional().Searcher, asked: make(chan *job.Search, 1)}
}

// Receive is called by the goroutine that reads the control connection, and does not block.
func (r *Responder) Receive(search *job.Search) error {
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

// Run answers until ctx ends.
func (r *Responder) Run(ctx context.Context) error {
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
