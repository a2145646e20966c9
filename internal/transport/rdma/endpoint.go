package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/auth"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/zerocopy"
)

// endpoint is one end's use of RDMA in a session: a probe, and then at most one channel.
// The goroutine that calls Dial or Accept owns it. Handle passes the peer's messages to that goroutine.
type endpoint struct {
	session  transport.Session
	isClient bool
	secret   [32]byte
	clear    bool
	link     *zerocopy.Link
	prober   *prober
	// limits are those that this end has offered.
	limits negotiate.Limits
	// helpers are the goroutines that use the prober and the link.
	helpers        sync.WaitGroup
	gaveUp, closed bool

	channel atomic.Pointer[Channel]
	// peerTerms gets the client's proposal or the server's answer. peerFailure gets the peer's reason for giving up.
	peerTerms   chan *wire.Channel
	peerFailure chan string
}

func (e *endpoint) Handle(message *wire.Message) bool {
	switch m := message.Channel; {
	case m == nil:
		return false
	case m.Expected:
		e.session.HoldTCP(probeHold + 3*e.session.RTT())
	case m.Failure != "":
		e.session.HoldTCP(0)
		select {
		case e.peerFailure <- m.Failure:
		default:
		}
	case m.Posted > 0:
		if channel := e.channel.Load(); channel != nil {
			(*channel).Grant(m.Posted)
		}
	default:
		select {
		case e.peerTerms <- m:
		default:
		}
	}
	return true
}

func (e *endpoint) send(m *wire.Channel) {
	_ = e.session.SendUrgent(&wire.Message{Channel: m}) // Only a frame that is too long fails here.
}

func (e *endpoint) awaitTerms(ctx context.Context) (*wire.Channel, error) {
	select {
	case m := <-e.peerTerms:
		return m, nil
	case why := <-e.peerFailure:
		return nil, errors.New("at the server, " + why)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e *endpoint) stopProbing() {
	e.prober.Close()
	e.helpers.Wait()
}

func (e *endpoint) Close() {
	if !e.closed {
		e.closed = true
		e.stopProbing()
		e.link.Close()
	}
}

// decline gives up, and closes the endpoint.
func (e *endpoint) decline(why error) {
	if !e.closed {
		e.giveUp(why)
		e.Close()
	}
}

// giveUp lets TCP carry the data, and sends the reason to the peer. Only the first call has an effect.
func (e *endpoint) giveUp(why error) {
	if !e.gaveUp {
		e.gaveUp = true
		e.session.HoldTCP(0)
		e.send(&wire.Channel{Failure: why.Error()})
	}
}

// runChannel opens this end of a channel, learns the peer's queue pairs from exchange,
// calls connected, and attaches the lanes. It returns why the channel ended.
func (e *endpoint) runChannel(ctx context.Context, terms *wire.Channel, peer *wire.RDMAPort,
	exchange func(own *wire.Channel) (*wire.Channel, error), connected func(Channel)) (err error) {
	defer func() {
		if ctx.Err() == nil {
			e.decline(err)
		}
	}()
	s := e.session
	s.HoldTCP(channelHold + 3*s.RTT())
	ring, sending, workers, err := s.AwaitRing(ctx)
	if err != nil {
		return err
	}
	ring.BeforeUnmap(e.link.Forget)
	plan := fitToRing(negotiate.PlanRDMA(terms.Transport, e.limits.With(limitsOf(peer)), terms.RTT, terms.MTU, len(terms.Lanes)), ring)
	channel, err := Open(e.link, Config{
		Transport: terms.Transport, Plan: plan,
		MTU: terms.MTU, RTT: terms.RTT, Sending: sending, Key: auth.SessionKey(e.secret, "haul rdma datagrams"),
		Seal: func(pair int, lane transport.Lane) transport.Lane {
			return e.seal(lane, terms.Lanes[pair].Lane, sending)
		},
		OnPosted: func(total int64) { e.send(&wire.Channel{Posted: total}) },
	})
	if err != nil {
		return err
	}
	defer channel.Close()
	e.channel.Store(&channel)

	end := channel.End()
	own := &wire.Channel{Transport: terms.Transport, MTU: terms.MTU, RTT: terms.RTT, Width: end.Width, Depth: min(channel.Registered(), e.limits.Blocks)}
	for i, pair := range end.Pairs {
		own.Lanes = append(own.Lanes, wire.QueuePair{Lane: terms.Lanes[i].Lane, Number: pair.Number, PSN: pair.PSN})
	}
	theirs, err := exchange(own)
	if err != nil {
		return err
	}
	var pairs []zerocopy.Pair
	for _, pair := range theirs.Lanes {
		pairs = append(pairs, zerocopy.Pair{Number: pair.Number, PSN: pair.PSN})
	}
	lanes, err := channel.Connect(addressOf(peer), End{Pairs: pairs, Width: theirs.Width})
	if err != nil {
		return err
	}
	connected(channel)
	for i, lane := range lanes {
		id := own.Lanes[i].Lane
		defer s.CloseLane(id)
		s.AttachLane(terms.Transport, id, lane)
	}
	s.HoldTCP(0)
	if channel.Registered() > 0 {
		// Slots are registered in the background, so the first blocks do not wait for that.
		held := preparedDepth + workers
		if sending {
			held += len(lanes)
		}
		e.helpers.Go(func() { e.link.Prepare(ring.Bodies(held)) })
	}
	err = e.awaitFailure(ctx, channel)
	if ctx.Err() == nil {
		e.giveUp(err) // This comes before the queues are released, since the peer waits only briefly for a reason.
	}
	return err
}

const (
	// preparedDepth limits the slots that are registered in advance, and so the time which that takes.
	// A long path needs more only once it has come up to speed.
	preparedDepth = 32
	// reasonLimit, plus a round trip, is how long an end waits for the peer to explain a lane that was closed.
	reasonLimit = 250 * time.Millisecond
)

// seal encrypts a lane, with a key of its own for each direction, unless the client has asked for clear data.
func (e *endpoint) seal(lane transport.Lane, id uint32, sending bool) transport.Lane {
	if e.clear {
		return lane
	}
	from := "server"
	if sending == e.isClient {
		from = "client"
	}
	key := auth.SessionKey(e.secret, fmt.Sprintf("haul seal %s %d", from, id))
	return transport.Sealed(lane, [16]byte(key[:]))
}

// awaitFailure returns why a channel has ended.
func (e *endpoint) awaitFailure(ctx context.Context, channel Channel) error {
	var why string
	select {
	case <-ctx.Done():
		return ctx.Err()
	case why = <-e.peerFailure:
	case <-channel.Context().Done():
		cause := context.Cause(channel.Context())
		if !errors.Is(cause, net.ErrClosed) {
			return cause
		}
		// The receiver closes a lane for a damaged block, and the sender when it learns of a lost block.
		select {
		case why = <-e.peerFailure:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reasonLimit + e.session.RTT()):
			return errors.New("a lane was closed")
		}
	}
	return errors.New("at the server, " + why)
}
