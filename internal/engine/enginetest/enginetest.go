// Package enginetest runs both ends of a job in one test.
package enginetest

import (
	"context"
	"net"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/transport"
	"haul/pipeline"
)

// Job joins a source and a destination with a control connection and two lanes.
type Job struct {
	Spec   *job.Spec
	Source storage.Source
	Dest   engine.Destination
	// RTT is what both ends take the round trip to be.
	RTT time.Duration
	// OnEvent, unless nil, is given the events at the sender's end.
	OnEvent func(job.Event)
	// FirstLane, unless nil, wraps the sender's end of one lane.
	FirstLane func(transport.Lane) transport.Lane
}

// Run returns the summary that has reached the sender, and the error of either end.
func (j Job) Run(t *testing.T) (summary job.Summary, err error) {
	pool, err := pipeline.NewPool(32 << 20)
	check.Must(t, err)
	defer pool.Close()
	left, right := net.Pipe()
	sending := engine.Job{Spec: j.Spec, Session: session.New(left, j.RTT), Pool: pool}
	receiving := sending
	sending.OnEvent = j.OnEvent
	receiving.Session = session.New(right, j.RTT)
	for id := range uint32(2) {
		near, far := transport.Pipe()
		if id == 0 && j.FirstLane != nil {
			near = j.FirstLane(near)
		}
		sending.Session.Attach("tcp", "", id+1, near)
		receiving.Session.Attach("tcp", "", id+1, far)
	}
	var ends errgroup.Group
	ends.Go(func() error {
		return sending.Session.Run(t.Context(), func(ctx context.Context) error {
			summary = engine.Send(ctx, sending, j.Source)
			return nil
		})
	})
	ends.Go(func() error {
		return receiving.Session.Run(t.Context(), func(ctx context.Context) error {
			engine.Receive(ctx, receiving, j.Dest)
			return nil
		})
	})
	err = ends.Wait()
	return summary, err
}
