package session

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/auth"
	"haul/internal/transport/datagram"
	"haul/internal/transport/rdma"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
	"haul/zerocopy"
)

// These are beyond a few round trips.
const (
	probeLimit = 5 * time.Second
	// Once the server's knock has crossed, TCP waits so long for the probe, and
	// then for the queue pairs.
	probeHold, channelHold = 500 * time.Millisecond, 5 * time.Second
	// knockLimit is how long the answer to a login waits for its knock to leave.
	// To the address of the login itself, only a busy processor can hold that up.
	knockLimit, busyKnockLimit = 50 * time.Millisecond, time.Second
)

// RDMA is how an end finds its device.
type RDMA struct {
	// Host is nil where RDMA is not to be used.
	Host *zerocopy.Host
	// Device is DEVICE or DEVICE:PORT, or empty for the one on the route to the peer.
	Device string
}

// rdmaEnd is one end's use of RDMA: a probe, and then at most one channel. One
// goroutine of Run owns it, and hear feeds that.
type rdmaEnd struct {
	session *Session
	secret  [32]byte
	clear   bool
	link    *zerocopy.Link
	prober  *rdma.Prober
	// helpers use the prober and the link.
	helpers        sync.WaitGroup
	gaveUp, closed bool

	channel atomic.Pointer[rdma.Channel]
	// agreed gets the peer's proposal or its answer to ours, and failed its reason for giving up.
	agreed chan *wire.Channel
	failed chan string
}

// offerRDMA opens the device, or else puts into the offer why it cannot.
func (s *Session) offerRDMA(o RDMA, local netip.Addr, hello *wire.Hello, offer *wire.Offer) bool {
	if o.Host == nil {
		return false
	}
	r := &rdmaEnd{session: s, secret: hello.SessionSecret, clear: hello.Clear, agreed: make(chan *wire.Channel, 1), failed: make(chan string, 1)}
	var err error
	if r.link, err = o.Host.Open(local, o.Device); err == nil {
		if r.prober, err = rdma.NewProber(r.link, auth.SessionKey(r.secret, "haul rdma probe")); err != nil {
			r.link.Close()
		}
	}
	if err != nil {
		offer.NoRDMA = err.Error()
		return false
	}
	s.rdma, offer.RDMA = r, &wire.RDMAPort{
		GID: r.link.Address.GID, LID: r.link.Address.LID, InfiniBand: r.link.Address.InfiniBand,
		MTU: r.link.MTU, BitsPerSecond: r.link.Port.BitsPerSecond, Prober: r.prober.Number(),
	}
	return true
}

func addressOf(p *wire.RDMAPort) zerocopy.Address {
	return zerocopy.Address{GID: p.GID, LID: p.LID, InfiniBand: p.InfiniBand}
}

func validMTU(mtu int) bool {
	return mtu >= datagram.MinMTU && mtu <= 4096 && bits.OnesCount(uint(mtu)) == 1
}

func (r *rdmaEnd) stopProbing() {
	r.prober.Close()
	r.helpers.Wait()
}

// close does nothing for a session without RDMA, or a second time.
func (r *rdmaEnd) close() {
	if r != nil && !r.closed {
		r.closed = true
		r.stopProbing()
		r.link.Close()
	}
}

// decline is close that tells the peer, and lets TCP go ahead.
func (r *rdmaEnd) decline(why error) {
	if r != nil && !r.closed {
		r.giveUp(why)
		r.close()
	}
}

func (r *rdmaEnd) giveUp(why error) {
	if !r.gaveUp {
		r.gaveUp = true
		r.session.lanes.holdBack(0)
		r.tell(&wire.Channel{Failure: why.Error()})
	}
}

func (r *rdmaEnd) tell(m *wire.Channel) {
	_ = r.session.SendUrgent(&wire.Message{Channel: m}) // it is far below a frame's limit
}

func (r *rdmaEnd) hear(m *wire.Channel) {
	switch {
	case m.Expected:
		r.session.lanes.holdBack(probeHold + 3*r.session.rtt)
	case m.Failure != "":
		r.session.lanes.holdBack(0)
		select {
		case r.failed <- m.Failure:
		default:
		}
	case m.Posted > 0:
		if channel := r.channel.Load(); channel != nil {
			(*channel).Grant(m.Posted)
		}
	default:
		select {
		case r.agreed <- m:
		default:
		}
	}
}

// expect has the sender, at either end, keep its first blocks for a path that is known to be open.
func (r *rdmaEnd) expect() {
	m := &wire.Channel{Expected: true}
	r.hear(m)
	r.tell(m)
}

// probe is the client's.
func (r *rdmaEnd) probe(ctx context.Context, server *wire.RDMAPort) (negotiate.Path, error) {
	defer r.stopProbing()
	defer context.AfterFunc(ctx, r.prober.Close)()
	rtt := r.session.rtt
	probe, took, err := r.prober.Measure(addressOf(server), server.Prober, min(r.link.MTU, server.MTU), rtt, probeLimit+3*rtt)
	if err != nil {
		return negotiate.Path{RTT: rtt}, fmt.Errorf("the probe could not be sent: %w; check the route to the peer's RDMA address", err)
	}
	// A burst takes longer than one packet, and a first connection may wait for ARP.
	if probe.MTU > 0 {
		rtt = min(rtt, took)
	}
	return negotiate.Path{RTT: rtt, RDMA: &probe}, nil
}

// knock is the server's, and leaves the prober echoing.
func (r *rdmaEnd) knock(client *wire.RDMAPort) {
	knocked := make(chan struct{})
	r.helpers.Go(func() {
		err := r.prober.Knock(addressOf(client), client.Prober)
		if close(knocked); err == nil {
			r.prober.Echo()
		}
	})
	limit := knockLimit
	if netip.AddrFrom16(client.GID).Unmap() == addrPort(r.session.stream.RemoteAddr()).Addr() {
		limit = busyKnockLimit
	}
	select {
	case <-knocked:
	case <-time.After(limit):
	}
}

// propose is the client's. It runs a channel until that fails or ctx ends.
func (r *rdmaEnd) propose(ctx context.Context, d *dialer, name string, path negotiate.Path) error {
	proposal := &wire.Channel{Transport: name, MTU: path.RDMA.MTU, RTT: path.RTT}
	plan := negotiate.PlanRDMA(name, path.RTT, proposal.MTU, d.Lanes)
	for range plan.Lanes {
		proposal.Lanes = append(proposal.Lanes, wire.QueuePair{Lane: d.lastID.Add(1)})
	}
	var offered, answer *wire.Channel
	return r.run(ctx, proposal, d.welcome.Offer.RDMA, func(own *wire.Channel) (_ *wire.Channel, err error) {
		offered = own
		r.tell(own)
		answer, err = r.await(ctx)
		return answer, err
	}, func(channel rdma.Channel) {
		sizes := fmt.Sprintf("packets of %d bytes", proposal.MTU)
		if name == negotiate.RDMA {
			sizes += fmt.Sprintf(" and messages of up to %d KiB", channel.End().Width*pipeline.Payload>>10)
		}
		d.Tuned(fmt.Sprintf("using %s of %s on %v, with %s", english.Plural(len(proposal.Lanes), "lane", ""), name, r.link.Port, sizes))
		if name == negotiate.RDMA {
			explainShortage(d.Tuned, plan, offered, answer)
		}
	})
}

// explainShortage says which end has made an RC channel smaller than its plan.
func explainShortage(tuned func(string), plan negotiate.Plan, client, server *wire.Channel) {
	if width, end := lesser(client.Width, max(server.Width, 1)); width < plan.Width {
		tuned(fmt.Sprintf("messages of %d KiB would suit this round trip, but memory or the device is too small at %s; "+
			"look at `ulimit -l`, how many jobs run at once, and a site's limits.memory divided by workers.max", plan.Width*pipeline.Payload>>10, end))
		plan.Width = width
	}
	if depth, end := lesser(client.Depth, server.Depth); depth < plan.Slots() {
		tuned(fmt.Sprintf("at %s, locked memory has room for %d of %d blocks in flight; for more, raise `ulimit -l` there or run fewer jobs at once", end, depth, plan.Slots()))
	}
}

func lesser(client, server int) (least int, end string) {
	switch {
	case client < server:
		return client, "the client"
	case server < client:
		return server, "the server"
	}
	return client, "both ends"
}

// serve is the server's. It runs the channel that the client proposes, if any.
func (r *rdmaEnd) serve(ctx context.Context, client *wire.RDMAPort) {
	defer r.close()
	proposal, err := r.await(ctx)
	if r.stopProbing(); err != nil {
		return
	}
	if lanes := len(proposal.Lanes); !negotiate.IsRDMA(proposal.Transport) || !validMTU(proposal.MTU) || proposal.MTU > r.link.MTU || lanes == 0 || lanes > negotiate.MaxLanes {
		r.decline(errors.New("the proposed channel is malformed"))
		return
	}
	proposal.RTT = min(max(proposal.RTT, 0), maxRTT)
	var answer *wire.Channel
	_ = r.run(ctx, proposal, client, func(own *wire.Channel) (*wire.Channel, error) {
		answer = own
		return proposal, nil
	}, func(rdma.Channel) { r.tell(answer) }) // the client reports the failure
}

func (r *rdmaEnd) await(ctx context.Context) (*wire.Channel, error) {
	select {
	case m := <-r.agreed:
		return m, nil
	case why := <-r.failed:
		return nil, errors.New("at the server, " + why)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
