package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/auth"
	"haul/internal/transport"
	"haul/internal/transport/datagram"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
	"haul/zerocopy"
)

const (
	// probeLimit is how long the client probes, plus a few round trips.
	probeLimit = 5 * time.Second
	// Once the server's first probe has arrived, TCP carries no blocks for up to probeHold while the client
	// probes, and then for up to channelHold while the queue pairs connect. Each is plus a few round trips.
	probeHold, channelHold = 500 * time.Millisecond, 5 * time.Second
	// The server delays its answer to the login by up to firstProbeLimit, so that its first probe leaves ahead of it.
	// If the client's RDMA address is the one that it logged in from, the route is known to work and only
	// a busy processor can delay the probe. The server then waits for up to knownRouteLimit.
	firstProbeLimit, knownRouteLimit = 50 * time.Millisecond, time.Second
)

// Driver is the transport.Driver for reliable (RC) and unreliable (UD) queue pairs.
//
// The server sends one probe ahead of its answer to the login. Only if that has arrived does the sender
// hold its blocks back from TCP, so a blocked RDMA path costs no waiting. The client then measures the path's
// MTU and loss with bursts of probes, which the server echoes. At last it proposes a channel.
type Driver struct {
	// Host is nil where RDMA is not to be used.
	Host *zerocopy.Host
	// Device is DEVICE or DEVICE:PORT, or empty for the device on the route to the peer.
	Device string
	// Marking is for the packets that this end sends.
	Marking zerocopy.Marking
}

func (Driver) Names() []string { return []string{negotiate.RDMA, negotiate.RDMAUD} }

func (d Driver) Offer(c *transport.Client) (transport.Dialer, error) {
	e := d.open(c.Session, c.Hello, &c.Hello.Offer, nil)
	if e == nil {
		return nil, errors.New(cmp.Or(c.Hello.Offer.NoRDMA, transport.NotOffered))
	}
	return &dialer{endpoint: e, client: c}, nil
}

// Answer offers RDMA only to a client that does. It sends the first probe, and leaves the prober echoing.
func (d Driver) Answer(s transport.Session, hello *wire.Hello, welcome *wire.Welcome) (transport.Acceptor, error) {
	client := hello.Offer.RDMA
	if client == nil {
		return nil, nil
	}
	e := d.open(s, hello, &welcome.Offer, client)
	if e == nil {
		return nil, nil
	}
	e.peerFeatures = hello.Features
	clientsProber := client.Prober
	if inOnePartition(client, welcome.Offer.RDMA) {
		clientsProber = client.PartitionProber
	}
	welcome.Transports = append(welcome.Transports, d.Names()...)
	sent := make(chan struct{})
	e.helpers.Go(func() {
		err := e.prober.SendFirst(addressOf(client), clientsProber)
		close(sent)
		if err == nil {
			e.prober.Echo()
		}
	})
	limit := firstProbeLimit
	if netip.AddrFrom16(client.GID).Unmap() == s.PeerAddr() {
		limit = knownRouteLimit
	}
	select {
	case <-sent:
	case <-time.After(limit):
	}
	return acceptor{e, client}, nil
}

// open opens the device and describes it in the offer. If that fails, it puts the reason in the offer and returns nil.
// A server gives the client's port, and a client nil.
func (d Driver) open(s transport.Session, hello *wire.Hello, offer *wire.Offer, client *wire.RDMAPort) *endpoint {
	if d.Host == nil {
		return nil
	}
	link, err := d.Host.Open(s.LocalAddr(), d.Device)
	if err != nil {
		offer.NoRDMA = err.Error()
		return nil
	}
	if client != nil && !link.Partition.Key.Matches(zerocopy.PartitionKey(client.Partition)) {
		link.Partition = zerocopy.Partition{}
	}
	e := newEndpoint(s, hello, link)
	e.isClient = client == nil
	_, err = link.Mark(d.Marking)
	if err == nil {
		err = e.openProbers()
	}
	if err != nil {
		link.Close()
		offer.NoRDMA = err.Error()
		return nil
	}
	e.limits = link.Limits()
	offer.RDMA = &wire.RDMAPort{
		Blocks: e.limits.Blocks, Window: e.limits.Window,
		GID: link.Address.GID, LID: link.Address.LID, InfiniBand: link.Address.InfiniBand,
		MTU: link.MTU, BitsPerSecond: link.Port.BitsPerSecond, Prober: e.firstEntryProber.queue.Number,
		Partition: uint16(link.Partition.Key),
	}
	if e.isClient {
		offer.RDMA.PartitionProber = e.prober.queue.Number
	}
	return e
}

// openProbers opens a second prober at a client that cannot know yet which partition the server will use.
func (e *endpoint) openProbers() (err error) {
	key, partition := auth.SessionKey(e.secret, "haul rdma probe"), e.link.Partition
	e.prober, err = newProber(e.link, key)
	e.firstEntryProber = e.prober
	if err != nil || !e.isClient || partition.Index == 0 {
		return err
	}
	e.link.Partition = zerocopy.Partition{}
	e.firstEntryProber, err = newProber(e.link, key)
	e.link.Partition = partition
	if err != nil {
		e.prober.Close()
	}
	return err
}

// inOnePartition reports whether both ends have named one partition. If not, each uses the first entry of its table.
func inOnePartition(client, server *wire.RDMAPort) bool {
	return server != nil && zerocopy.PartitionKey(client.Partition).Matches(zerocopy.PartitionKey(server.Partition))
}

func addressOf(p *wire.RDMAPort) zerocopy.Address {
	return zerocopy.Address{GID: p.GID, LID: p.LID, InfiniBand: p.InfiniBand}
}

func validMTU(mtu int) bool {
	return mtu >= datagram.MinMTU && mtu <= 4096 && bits.OnesCount(uint(mtu)) == 1
}

// dialer is the client's endpoint.
type dialer struct {
	*endpoint
	client *transport.Client
	// probed is nil until Probe has succeeded.
	probed *negotiate.Path
}

func (d *dialer) Predict() []negotiate.Choice {
	path := cmp.Or(d.probed, &negotiate.Path{RTT: d.session.RTT()})
	return negotiate.PredictRDMA(portOf(&d.client.Hello.Offer), portOf(&d.client.Welcome.Offer), *path)
}

func portOf(o *wire.Offer) negotiate.RDMAPort {
	if o.RDMA == nil || !validMTU(o.RDMA.MTU) {
		return negotiate.RDMAPort{Unusable: cmp.Or(o.NoRDMA, transport.NotOffered)}
	}
	return negotiate.RDMAPort{InfiniBand: o.RDMA.InfiniBand, MTU: o.RDMA.MTU, Limits: limitsOf(o.RDMA)}
}

// agreedProber returns the prober that the server sends to.
func (d *dialer) agreedProber() *prober {
	if inOnePartition(d.client.Hello.Offer.RDMA, d.client.Welcome.Offer.RDMA) {
		return d.prober
	}
	return d.firstEntryProber
}

// Expect has the sender, at either end, keep its first blocks for RDMA if the server's first probe has arrived.
func (d *dialer) Expect() {
	if d.agreedProber().FirstArrived() {
		m := &wire.Message{Channel: &wire.Channel{Expected: true}}
		d.Handle(m)
		d.send(m.Channel)
	}
}

func (d *dialer) Probe(ctx context.Context) error {
	defer d.stopProbing()
	prober := d.agreedProber()
	if prober != d.prober {
		d.link.Partition = zerocopy.Partition{}
	}
	defer context.AfterFunc(ctx, prober.Close)()
	server, rtt := d.client.Welcome.Offer.RDMA, d.session.RTT()
	probe, took, err := prober.Measure(addressOf(server), server.Prober, min(d.link.MTU, server.MTU), rtt, probeLimit+3*rtt)
	if err != nil {
		return fmt.Errorf("the probe could not be sent: %w; check the route to the peer's RDMA address", err)
	}
	// Either figure may be too high: a burst takes longer than one packet, and a first connection may wait for ARP.
	if probe.MTU > 0 {
		rtt = min(rtt, took)
	}
	d.probed = &negotiate.Path{RTT: rtt, Probe: &probe}
	return nil
}

func (d *dialer) Decline() {
	d.peerFeatures = d.client.Welcome.Features
	d.decline(errOtherTransport)
}

// Dial proposes a channel and runs it. If it cannot be set up, Dial may be called once more, for the other kind.
// After a channel that has run, the device or the path is in doubt, or another transport is faster. So there is no other.
func (d *dialer) Dial(ctx context.Context, name string) error {
	if d.closed {
		return transport.ErrDeclined
	}
	d.peerFeatures = d.client.Welcome.Features
	proposal := &wire.Channel{Transport: name, MTU: d.probed.Probe.MTU, RTT: d.probed.RTT}
	plan := negotiate.PlanRDMA(name, d.limits.With(limitsOf(d.client.Welcome.Offer.RDMA)), proposal.RTT, proposal.MTU, d.client.Lanes)
	for range plan.Lanes {
		proposal.Lanes = append(proposal.Lanes, wire.QueuePair{Lane: d.client.NewLaneID()})
	}
	var offered, answer *wire.Channel
	exchange := func(own *wire.Channel) (_ *wire.Channel, err error) {
		offered = own
		d.send(own)
		answer, err = d.awaitTerms(ctx)
		return answer, err
	}
	var connected bool
	report := func(channel Channel) {
		connected = true
		sizes := fmt.Sprintf("packets of %d bytes", proposal.MTU)
		if name == negotiate.RDMA {
			sizes += fmt.Sprintf(" and messages of up to %d KiB", channel.End().Width*pipeline.Payload>>10)
		}
		d.client.Tuned(fmt.Sprintf("using %s of %s on %v, with %s", english.Plural(len(proposal.Lanes), "lane", ""), name, d.link.Port, sizes))
		if name == negotiate.RDMA {
			explainShortage(d.client.Tuned, plan, offered, answer)
		}
	}
	err := d.runChannel(ctx, proposal, d.client.Welcome.Offer.RDMA, exchange, report)
	d.current++
	if connected || ctx.Err() != nil || d.attemptsLeft() == 0 {
		d.decline(errOtherTransport)
	}
	return err
}

// explainShortage says which end has made an RC channel smaller than its plan.
func explainShortage(tuned func(string), plan negotiate.Plan, client, server *wire.Channel) {
	if width, end := lesser(client.Width, max(server.Width, 1)); width < plan.Width {
		tuned(fmt.Sprintf("messages of %d KiB would suit this round trip, but memory or the device is too small at %s; "+
			"look at `ulimit -l`, how many jobs run at once, and a server's --memory or limits.memory", plan.Width*pipeline.Payload>>10, end))
		plan.Width = width
	}
	if depth, end := lesser(client.Depth, server.Depth); depth < plan.Slots() {
		tuned(fmt.Sprintf("at %s, locked memory has room for %d of %d blocks in flight; "+
			"for more, raise `ulimit -l` there or a server's --memory or limits.memory, or run fewer jobs at once", end, depth, plan.Slots()))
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

// acceptor is the server's endpoint.
type acceptor struct {
	*endpoint
	client *wire.RDMAPort
}

// Accept runs the channels that the client proposes, until it has declined or used up its attempts.
func (a acceptor) Accept(ctx context.Context) {
	defer a.Close()
	for ; a.attemptsLeft() > 0 && ctx.Err() == nil; a.current++ {
		a.acceptOne(ctx)
	}
}

func (a acceptor) acceptOne(ctx context.Context) {
	proposal, err := a.awaitTerms(ctx)
	a.stopProbing()
	if err != nil {
		return
	}
	lanes := len(proposal.Lanes)
	if !negotiate.IsRDMA(proposal.Transport) || !validMTU(proposal.MTU) || proposal.MTU > a.link.MTU || lanes == 0 || lanes > negotiate.MaxLanes {
		a.giveUp(errors.New("the proposed channel is malformed"))
		return
	}
	proposal.RTT = min(max(proposal.RTT, 0), negotiate.MaxRTT)
	// The answer goes out only when this end's queue pairs are connected, since the client may then send at once.
	var answer *wire.Channel
	exchange := func(own *wire.Channel) (*wire.Channel, error) {
		answer = own
		return proposal, nil
	}
	_ = a.runChannel(ctx, proposal, a.client, exchange, func(Channel) { a.send(answer) }) // The client reports the failure.
}
