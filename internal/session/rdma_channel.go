package session

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"haul/internal/auth"
	"haul/internal/transport"
	"haul/internal/transport/rdma"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/zerocopy"
)

// run opens this end of a channel, learns the peer's queue pairs from exchange,
// calls connected, and attaches the lanes. It returns why the channel ended.
func (r *rdmaEnd) run(ctx context.Context, terms *wire.Channel, peer *wire.RDMAPort,
	exchange func(own *wire.Channel) (*wire.Channel, error), connected func(rdma.Channel)) (err error) {
	defer func() {
		if ctx.Err() == nil {
			r.decline(err)
		}
	}()
	s := r.session
	s.lanes.holdBack(channelHold + 3*s.rtt)
	var stage Stage
	select {
	case stage = <-s.staged:
	case <-ctx.Done():
		return ctx.Err()
	}
	plan := negotiate.PlanRDMA(terms.Transport, terms.RTT, terms.MTU, len(terms.Lanes))
	plan.Width = plan.WidthWithin(stage.Ring.Share() / 2)
	channel, err := rdma.Open(r.link, rdma.Config{
		Transport: terms.Transport, Plan: plan,
		MTU: terms.MTU, RTT: terms.RTT, Sending: stage.Sending, Key: auth.SessionKey(r.secret, "haul rdma datagrams"),
		Seal: func(pair int, lane transport.Lane) transport.Lane {
			return r.seal(lane, terms.Lanes[pair].Lane, stage.Sending)
		},
		OnPosted: func(total int64) { r.tell(&wire.Channel{Posted: total}) },
	})
	if err != nil {
		return err
	}
	defer channel.Close()
	r.channel.Store(&channel)

	end := channel.End()
	own := &wire.Channel{Transport: terms.Transport, MTU: terms.MTU, RTT: terms.RTT, Width: end.Width, Depth: channel.Registered()}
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
	lanes, err := channel.Connect(addressOf(peer), rdma.End{Pairs: pairs, Width: theirs.Width})
	if err != nil {
		return err
	}
	connected(channel)
	for i, lane := range lanes {
		id := own.Lanes[i].Lane
		defer s.CloseLane(id)
		s.Attach(terms.Transport, mainPath, id, lane)
	}
	s.lanes.holdBack(0)
	if channel.Registered() > 0 { // beside the first blocks, which do not wait for it
		held := preparedDepth + stage.Workers
		if stage.Sending {
			held += len(lanes)
		}
		r.helpers.Go(func() { r.link.Prepare(stage.Ring.Bodies(held)) })
	}
	if err = r.watch(ctx, channel); ctx.Err() == nil {
		r.giveUp(err) // ahead of releasing the queues, since the peer waits only briefly for a reason
	}
	return err
}

// preparedDepth bounds the time that registering ahead takes. A far path needs more only once it is fast.
const preparedDepth = 32

func (r *rdmaEnd) seal(lane transport.Lane, id uint32, sending bool) transport.Lane {
	if r.clear {
		return lane
	}
	from := "server"
	if sending == (r.session.client != nil) {
		from = "client"
	}
	key := auth.SessionKey(r.secret, fmt.Sprintf("haul seal %s %d", from, id))
	return transport.Sealed(lane, [16]byte(key[:]))
}

func (r *rdmaEnd) watch(ctx context.Context, channel rdma.Channel) error {
	var why string
	select {
	case <-ctx.Done():
		return ctx.Err()
	case why = <-r.failed:
	case <-channel.Life().Done():
		cause := context.Cause(channel.Life())
		if !errors.Is(cause, net.ErrClosed) {
			return cause
		}
		// The receiver closes a lane for a damaged block, and the sender when it hears of a lost one.
		select {
		case why = <-r.failed:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(farewellLimit/4 + r.session.rtt):
			return errors.New("a lane was closed")
		}
	}
	return errors.New("at the server, " + why)
}
