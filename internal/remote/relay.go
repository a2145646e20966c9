package remote

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
	"haul/pipeline"
)

// Relay stands between a server that sends and one that receives. It passes on their
// messages and blocks without opening a block, so their checks stay end to end.
type Relay struct {
	From, To *session.Session
	Pool     *pipeline.Pool
	OnEvent  func(job.Event)

	ring    *pipeline.Ring
	summary job.Summary

	mu sync.Mutex
	// inbound are the sender's lanes.
	inbound map[uint32]bool
}

var relayMarks = pipeline.Marks{Low: 32, High: 64}

// Run takes both sessions to their ends. It returns the job's failure as that of the session which had it first.
func (r *Relay) Run(ctx context.Context, spec *job.Spec, selection *filter.Selection) (_ job.Summary, atSource bool, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	requested := make(chan struct{})
	var first sync.Once
	run := func(s *session.Session, work func(context.Context) error) func() {
		return func() {
			if failure := s.Run(ctx, work); failure != nil {
				first.Do(func() { atSource, err = s == r.From, failure })
				stop(job.AsError(failure))
			}
		}
	}
	// Either session's end stops the ring, so that no lane waits for a slot.
	flowing, dry := context.WithCancel(ctx)
	defer dry()
	if r.ring, err = r.Pool.NewRing(flowing, relayMarks); err != nil {
		stop(err)
	} else {
		defer r.ring.Close()
	}
	r.inbound = make(map[uint32]bool)
	r.To.ParkRetired()
	var both sync.WaitGroup
	both.Go(run(r.From, func(ctx context.Context) error {
		context.AfterFunc(ctx, dry)
		<-requested // the receiver hears of the job before it hears the sender
		return r.serveSender(ctx, spec, selection)
	}))
	both.Go(run(r.To, func(ctx context.Context) error {
		context.AfterFunc(ctx, dry)
		err := ask(r.To, &wire.Request{Spec: *spec, Push: true}, nil)
		if close(requested); cmp.Or(err, context.Cause(ctx)) != nil {
			return err
		}
		return r.serveReceiver(ctx)
	}))
	both.Wait()
	return r.summary, atSource, err
}

// LimitedBy names what the job waited for most. Each link shows one server's own waits.
func (r *Relay) LimitedBy() job.Limit {
	if limit := r.From.LimitedBy(false); limit != job.LimitNetwork && limit != job.LimitDestination {
		return limit
	} else if limit := r.To.LimitedBy(true); limit == job.LimitDestination {
		return limit
	}
	return job.LimitNetwork
}

func (r *Relay) serveSender(ctx context.Context, spec *job.Spec, selection *filter.Selection) error {
	if err := cmp.Or(context.Cause(ctx), ask(r.From, &wire.Request{Spec: *spec}, selection)); err != nil {
		return err
	}
	r.From.Watch(func() wire.State {
		if r.ring.Level().Blocked { // its lanes are silent for a reason
			return wire.StateStorage
		}
		return r.To.PeerState()
	})
	var stages errgroup.Group
	stages.Go(func() error { r.From.UseLanes(ctx, session.Stage{Ring: r.ring, Workers: 1}, r.collect); return nil })
	for {
		m, err := r.From.Receive()
		if err == nil {
			err = r.To.Send(m)
		}
		if err != nil {
			r.From.End(err)
			return stages.Wait()
		}
	}
}

func (r *Relay) collect(lane session.Lane) {
	r.mu.Lock()
	r.inbound[lane.ID] = true
	r.mu.Unlock()
	_ = lane.Receive(r.ring) // the sender repeats what it had on there
	r.mu.Lock()
	delete(r.inbound, lane.ID)
	r.mu.Unlock()
	_ = r.From.SendUrgent(&wire.Message{Ack: &wire.Ack{LostLanes: []uint32{lane.ID}}})
}

// recall has the sender repeat all that is unacknowledged, since nobody knows which blocks an outbound lane has lost.
func (r *Relay) recall() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.inbound {
		r.From.CloseLane(id)
	}
}

func (r *Relay) feed(lane session.Lane) {
	for r.To.AwaitTurn(lane) {
		slot, err := r.ring.Next()
		if err != nil {
			return
		} else if !r.To.HasTurn(lane) {
			r.ring.Put(slot)
		} else if lane.Send(slot) != nil {
			break
		}
	}
	r.recall()
}

func (r *Relay) serveReceiver(ctx context.Context) error {
	r.To.Watch(func() wire.State {
		if r.ring.Level().Queued > 0 {
			return wire.StateNetwork
		} else if state := r.From.PeerState(); state != wire.StateNetwork {
			return state
		}
		return wire.StateStorage // the other link is the limit, and more lanes on this one would not help
	})
	var stages errgroup.Group
	stages.Go(func() error {
		r.To.UseLanes(ctx, session.Stage{Ring: r.ring, Sending: true, Workers: 1}, r.feed)
		return nil
	})
	stages.Go(func() error { r.To.Pace(ctx); return nil })
	r.To.End(r.hearReceiver())
	return stages.Wait()
}

func (r *Relay) hearReceiver() error {
	var window session.Window
	var drained int64
	for {
		m, err := r.To.Receive()
		switch {
		case err != nil:
			return err
		case m.Ack != nil:
			for _, id := range m.Ack.LostLanes {
				r.To.CloseLane(id)
				r.recall()
			}
			// The receiver has sized its window for one of the two links.
			drained += int64(len(m.Ack.Blocks))
			credit := window.Credit(drained, 2*relayMarks.High, r.From.EndToEndRTT()+r.To.EndToEndRTT(), time.Now())
			m.Ack.LostLanes, m.Ack.Credit = nil, max(m.Ack.Credit, credit)
		case m.Report != nil:
			passOn(m.Report.Events, r.OnEvent)
			r.summary, m.Report.Events = m.Report.Summary, nil
		}
		final := m.Report != nil && m.Report.Final
		if final {
			r.From.ExpectHangUp()
		}
		if err := r.From.SendUrgent(m); err != nil {
			return err
		} else if final && m.Report.Error != nil {
			return &session.PeerError{Err: m.Report.Error}
		} else if final {
			return nil
		}
	}
}
