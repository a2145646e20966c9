// Package engine is a job's one sender and one receiver.
//
//	sender:    scan → list ──────────────→ plan ─→ compare     :receiver
//	              ↑    ←──── answers ──────┘ │
//	         retry ← read → ring → lanes ══ lanes → ring → write → publish → finish
//	                  ←──── credits and acknowledgements ────┘
//
// Package pipeline has the stages from read to write, and this one tells them what to read and where to write.
// Every stage runs in goroutines of its own. At each end one goroutine reads the control
// connection. It leaves all work on storage to the others, so that no stage can hold up
// the messages of another.
//
// The engine reaches files through package storage. A Publisher decides when they get their names.
package engine

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/session"
	"haul/internal/wire"
	"haul/pipeline"
)

// Job is what both ends of a job need. Its session must be running.
type Job struct {
	Spec    *job.Spec
	Session *session.Session
	Pool    *pipeline.Pool
	// OnEvent is nil at the end that does not face the user. It must be safe
	// for concurrent use.
	OnEvent func(job.Event)
	// BlockSize, unless 0, is the most data that the sender puts into a block.
	BlockSize int
	// Throttle, unless nil, waits until so many bytes may be sent or taken in.
	Throttle func(ctx context.Context, bytes int) error
	// WriteOnly is for a receiver whose sender may not read the destination. It takes a file whole
	// where it would compare contents, since the outcome would confirm a guess about them.
	WriteOnly bool
	// Local is the same at both ends if they run in one process, and else nil.
	Local *Local
}

// listBudget is the wire.Cost of the entries that all of a process's jobs together have in hand.
const listBudget = 4 * listing.NearWindow

func (j *Job) listWindow() int64 {
	return min(max(j.Pool.Share(listBudget), wire.InitialListCredit/4), listing.WindowFor(j.Session.RTT()))
}

// nearby is the round trip below which the processors limit a job, and not the link.
const nearby = 2 * time.Millisecond

// marks are the same at both ends. Nearby, a short ring stays in the
// processors' cache. Far away, a long one rides out slow storage.
func (j *Job) marks() pipeline.Marks {
	if j.Session.RTT() < nearby {
		return pipeline.Marks{Low: 4, High: 8}
	}
	return pipeline.Marks{Low: 32, High: 64}
}

// stages owns a job's goroutines. The first error ends the session, and with it the others.
type stages struct {
	ctx     context.Context
	group   errgroup.Group
	session *session.Session
}

func (s *stages) start(goroutines int, stage func(context.Context) error) {
	for range goroutines {
		s.group.Go(func() error {
			err := stage(s.ctx)
			if err != nil {
				s.session.End(err)
			}
			return err
		})
	}
}

// wait leaves the outcome to the session, which knows what went wrong first.
func (s *stages) wait() { _ = s.group.Wait() }
