package remote

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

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

// Run runs both sessions until they end. If the job fails, atSource says whether the sender's session failed first.
func (r *Relay) Run(ctx context.Context, spec *job.Spec, selection *filter.Selection) (_ job.Summary, atSource bool, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	requested := make(chan struct{})
	var first sync.Once
	run := func(s *session.Session, work func(context.Context) error) func() {
		return func() {
			failure := s.Run(ctx, work)
			if failure != nil {
				first.Do(func() { atSource, err = s == r.From, failure })
				stop(job.AsError(failure))
			}
		}
	}
	// Either session's end stops the ring, so that no lane waits for a slot.
	ringCtx, stopRing := context.WithCancel(ctx)
	defer stopRing()
	r.ring, err = r.Pool.NewRing(ringCtx, relayMarks)
	if err != nil {
		stop(err)
	} else {
		defer r.ring.Close()
	}
	r.inbound = make(map[uint32]bool)
	r.To.KeepRetiredOpen()
	var both sync.WaitGroup
	both.Go(run(r.From, func(ctx context.Context) error {
		context.AfterFunc(ctx, stopRing)
		<-requested // The receiver must get the request before the sender's first message.
		return r.serveSender(ctx, spec, selection)
	}))
	both.Go(run(r.To, func(ctx context.Context) error {
		context.AfterFunc(ctx, stopRing)
		err := sendRequest(r.To, &wire.Request{Spec: *spec, Push: true}, nil)
		close(requested)
		if cmp.Or(err, context.Cause(ctx)) != nil {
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
	}
	if r.To.LimitedBy(true) == job.LimitDestination {
		return job.LimitDestination
	}
	return job.LimitNetwork
}

func (r *Relay) serveSender(ctx context.Context, spec *job.Spec, selection *filter.Selection) error {
	if err := cmp.Or(context.Cause(ctx), sendRequest(r.From, &wire.Request{Spec: *spec}, selection)); err != nil {
		return err
	}
	r.From.Watch(func() wire.State {
		if r.ring.Level().Blocked { // This tells the sender that its lanes have not stalled.
			return wire.StateStorage
		}
		return r.To.PeerState()
	})
	defer goWait(func() { r.From.UseLanes(ctx, session.Stage{Ring: r.ring, Workers: 1}, r.receiveLane) })()
	for {
		m, err := r.From.Receive()
		if err == nil {
			err = r.To.Send(m)
		}
		if err != nil {
			r.From.End(err)
			return nil
		}
	}
}

// receiveLane is the goroutine of one of the sender's lanes.
func (r *Relay) receiveLane(lane session.Lane) {
	r.mu.Lock()
	r.inbound[lane.ID] = true
	r.mu.Unlock()
	_ = lane.Receive(pipeline.Inbox{To: pipeline.Ungathered(r.ring), Lane: lane.ID}) // However it ends, the sender repeats its blocks.
	r.mu.Lock()
	delete(r.inbound, lane.ID)
	r.mu.Unlock()
	_ = r.From.SendUrgent(&wire.Message{Ack: &wire.Ack{LostLanes: []uint32{lane.ID}}})
}

// repeatAll has the sender repeat all that is unacknowledged, since nobody knows which blocks an outbound lane has lost.
func (r *Relay) repeatAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.inbound {
		r.From.CloseLane(id)
	}
}

func (r *Relay) serveReceiver(ctx context.Context) error {
	r.To.Watch(func() wire.State {
		if r.ring.Level().Queued > 0 {
			return wire.StateNetwork
		}
		if state := r.From.PeerState(); state != wire.StateNetwork {
			return state
		}
		return wire.StateStorage // The other link is the limit, and more lanes on this one would not help.
	})
	defer goWait(func() {
		send := pipeline.SendStage[session.Lane]{Ring: r.ring, Turns: r.To}
		r.To.UseLanes(ctx, session.Stage{Ring: r.ring, Sending: true, Workers: 1}, func(lane session.Lane) {
			if err := send.Send(ctx, lane, lane.ID); !errors.Is(err, pipeline.ErrStopped) {
				r.repeatAll()
			}
		})
	})()
	defer goWait(func() { r.To.Pace(ctx) })()
	r.To.End(r.forwardReplies())
	return nil
}

// forwardReplies passes the receiver's messages on to the sender, until the job ends.
func (r *Relay) forwardReplies() error {
	var window pipeline.CreditWindow
	var written int64
	for {
		m, err := r.To.Receive()
		switch {
		case err != nil:
			return err
		case m.Ack != nil:
			for _, id := range m.Ack.LostLanes {
				r.To.CloseLane(id)
				r.repeatAll()
			}
			// The receiver has sized its window for one of the two links.
			written += int64(len(m.Ack.Blocks))
			credit := window.Credit(written, 2*relayMarks.High, r.From.EndToEndRTT()+r.To.EndToEndRTT(), time.Now())
			m.Ack.LostLanes, m.Ack.Credit = nil, max(m.Ack.Credit, credit)
		case m.Report != nil:
			forwardEvents(m.Report.Events, r.OnEvent)
			r.summary, m.Report.Events = m.Report.Summary, nil
		}
		final := m.Report != nil && m.Report.Final
		if final {
			r.From.ExpectHangUp()
		}
		if err := r.From.SendUrgent(m); err != nil {
			return err
		}
		if final && m.Report.Error != nil {
			return &session.PeerError{Err: m.Report.Error}
		}
		if final {
			return nil
		}
	}
}
