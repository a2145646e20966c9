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

// endpoint is one end's use of RDMA in a session: a probe, and then one channel. If that cannot be
// set up, the client may propose a second.
// The goroutine that calls Dial or Accept owns it. Handle passes the peer's messages to that goroutine.
type endpoint struct {
	session  transport.Session
	isClient bool
	secret   [32]byte
	clear    bool
	link     *zerocopy.Link
	// prober uses the link's partition. firstEntryProber uses the first entry of the port's table of partitions, for a
	// server that is not in that partition or knows of none. They differ only at a client, and only if the entries do.
	prober, firstEntryProber *prober
	// limits are those that this end has offered.
	limits negotiate.Limits
	// helpers are the goroutines that use the probers and the link.
	helpers      sync.WaitGroup
	closed       bool
	peerFeatures wire.Features

	attempts [2]attempt
	// current is the index of the attempt that is under way, or is the next.
	current int
}

// attempt is the life of one channel. Messages name their attempt, so a late one does the next channel no harm.
type attempt struct {
	gaveUp  bool
	channel atomic.Pointer[Channel]
	// peerTerms gets the client's proposal or the server's answer. peerFailure gets the peer's reason for giving up.
	peerTerms   chan *wire.Channel
	peerFailure chan string
}

func newEndpoint(s transport.Session, hello *wire.Hello, link *zerocopy.Link) *endpoint {
	e := &endpoint{session: s, secret: hello.SessionSecret, clear: hello.Clear, link: link}
	for i := range e.attempts {
		e.attempts[i].peerTerms, e.attempts[i].peerFailure = make(chan *wire.Channel, 1), make(chan string, 1)
	}
	return e
}

// attemptsLeft counts the current attempt too.
func (e *endpoint) attemptsLeft() int {
	if e.peerFeatures.Has(wire.FeatureSecondChannel) {
		return len(e.attempts) - e.current
	}
	return 1 - e.current
}

func (e *endpoint) Handle(message *wire.Message) bool {
	m := message.Channel
	if m == nil {
		return false
	}
	if m.Attempt < 0 || m.Attempt >= len(e.attempts) {
		return true
	}
	a := &e.attempts[m.Attempt]
	switch {
	case m.Expected:
		e.session.HoldTCP(probeHold + 3*e.session.RTT())
	case m.Failure != "":
		e.session.HoldTCP(0)
		select {
		case a.peerFailure <- m.Failure:
		default:
		}
	case m.Posted > 0:
		if channel := a.channel.Load(); channel != nil {
			(*channel).Grant(m.Posted)
		}
	case len(m.PostedByPair) > 0:
		if channel := a.channel.Load(); channel != nil {
			(*channel).GrantByPair(m.PostedByPair)
		}
	default:
		select {
		case a.peerTerms <- m:
		default:
		}
	}
	return true
}

func (e *endpoint) send(m *wire.Channel) {
	_ = e.session.SendUrgent(&wire.Message{Channel: m}) // Only a frame that is too long fails here.
}

func (e *endpoint) awaitTerms(ctx context.Context) (*wire.Channel, error) {
	a := &e.attempts[e.current]
	select {
	case m := <-a.peerTerms:
		return m, nil
	case why := <-a.peerFailure:
		return nil, errors.New("at the server, " + why)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e *endpoint) stopProbing() {
	e.prober.Close()
	e.firstEntryProber.Close()
	e.helpers.Wait()
}

func (e *endpoint) Close() {
	if !e.closed {
		e.closed = true
		e.stopProbing()
		e.link.Close()
	}
}

// errOtherTransport is the client's reason for ending a channel that has not failed, or for wanting none.
var errOtherTransport = errors.New("another transport is used")

// decline gives up all attempts that are left, and closes the endpoint.
func (e *endpoint) decline(why error) {
	for ; !e.closed && e.attemptsLeft() > 0; e.current++ {
		e.giveUp(why)
	}
	e.Close()
}

// giveUp lets TCP carry the data, and sends the reason to the peer. Only an attempt's first call has an effect.
func (e *endpoint) giveUp(why error) {
	if a := &e.attempts[e.current]; !a.gaveUp {
		a.gaveUp = true
		e.session.HoldTCP(0)
		e.send(&wire.Channel{Attempt: e.current, Failure: why.Error()})
	}
}

// explainEnd tells the peer why the current attempt has ended. The end of ctx is no failure. At a server it is the end of
// the session, and at a client it may also be the choice of another transport.
func (e *endpoint) explainEnd(ctx context.Context, err error) {
	if ctx.Err() == nil {
		e.giveUp(err)
	} else if e.isClient {
		e.giveUp(errOtherTransport)
	}
}

// runChannel opens this end of a channel, learns the peer's queue pairs from exchange,
// calls connected, and attaches the lanes. It returns why the channel ended.
func (e *endpoint) runChannel(ctx context.Context, terms *wire.Channel, peer *wire.RDMAPort,
	exchange func(own *wire.Channel) (*wire.Channel, error), connected func(Channel)) (err error) {
	defer func() { e.explainEnd(ctx, err) }()
	s, attempt := e.session, e.current
	s.HoldTCP(channelHold + 3*s.RTT())
	ring, sending, workers, err := s.AwaitRing(ctx)
	if err != nil {
		return err
	}
	ring.BeforeUnmap(e.link.Forget)
	plan := fitToRing(negotiate.PlanRDMA(terms.Transport, e.limits.With(limitsOf(peer)), terms.RTT, terms.MTU, len(terms.Lanes)), ring)
	config := Config{
		Transport: terms.Transport, Plan: plan,
		MTU: terms.MTU, RTT: terms.RTT, Sending: sending, Key: auth.SessionKey(e.secret, "haul rdma datagrams"),
		Seal: func(pair int, lane transport.Lane) transport.Lane {
			return e.seal(lane, terms.Lanes[pair].Lane, sending)
		},
		OnPosted: func(total int64) { e.send(&wire.Channel{Attempt: attempt, Posted: total}) },
	}
	if e.peerFeatures.Has(wire.FeaturePairCredits) {
		config.OnPostedByPair = func(totals []int64) { e.send(&wire.Channel{Attempt: attempt, PostedByPair: totals}) }
	}
	channel, err := Open(e.link, config)
	if err != nil {
		return err
	}
	defer channel.Close()
	e.attempts[attempt].channel.Store(&channel)

	end := channel.End()
	own := &wire.Channel{
		Attempt: attempt, Transport: terms.Transport, MTU: terms.MTU, RTT: terms.RTT, Width: end.Width, Depth: min(channel.Registered(), e.limits.Blocks),
	}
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
	e.explainEnd(ctx, err) // This comes before the queues are released, since the peer waits only briefly for a reason.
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
	peerFailure := e.attempts[e.current].peerFailure
	select {
	case <-ctx.Done():
		return ctx.Err()
	case why = <-peerFailure:
	case <-channel.Context().Done():
		cause := context.Cause(channel.Context())
		if !errors.Is(cause, net.ErrClosed) {
			return cause
		}
		// The receiver closes a lane for a damaged block, and the sender when it learns of a lost block.
		select {
		case why = <-peerFailure:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reasonLimit + e.session.RTT()):
			return errors.New("a lane was closed")
		}
	}
	return errors.New("at the server, " + why)
}
