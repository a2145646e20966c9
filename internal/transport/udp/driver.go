// Package udp makes lanes of ordinary UDP sockets, with package datagram for reliability and rate control.
//
// A lane is one connected socket at each end, so many lanes have many socket buffers. At a server they all share a Listener's port.
// A lane opens in these steps:
//
//  1. The client sends signed hellos of several sizes (dial.go, greeting.go).
//  2. The server answers each with as many bytes, and with a random salt (listener.go, admit.go).
//  3. The client takes the largest answer's size for its packets. It derives the lane's keys from the salt, and sends a sealed keepalive.
//  4. That proves that the client receives at its address. Only now does the server attach the lane.
//
// From then on a port seals and opens all packets (port.go, seal.go), and a socket moves them in batches.
package udp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

// leastLanes gives a short path enough socket buffers and processors. More lanes add no rate, as they share one rate control.
const leastLanes = 8

// Driver is the transport.Driver for UDP. A client leaves Server empty.
type Driver struct{ Server Server }

// Server is how a server gets its port.
type Server struct {
	// Disabled, if set, says why the server offers no UDP.
	Disabled string
	// Listener takes a port of Range at Address. A zero Range leaves the choice to the kernel, and an invalid Address means all.
	Listener *Listener
	Address  netip.Addr
	Range    transport.Ports
	// NoPort words a failure to get a port. If that is a *job.Error, a client that has named UDP is refused with it.
	NoPort func(error) error
	// Reserve, unless nil, reports whether the session may have a descriptor for
	// a further lane. After true, done is called when the lane has been attached or dropped.
	Reserve func() (done func(), ok bool)
}

func (Driver) Names() []string { return []string{negotiate.UDP} }

func (Driver) Offer(c *transport.Client) (transport.Dialer, error) {
	return &dialer{client: c, replies: make(chan *wire.UDPPort, 1)}, nil
}

// Answer takes a port at once only for a client that has named UDP. Any other asks for it if it comes to need it.
func (d Driver) Answer(s transport.Session, hello *wire.Hello, welcome *wire.Welcome) (transport.Acceptor, error) {
	if !slices.Contains(hello.Transports, negotiate.UDP) {
		return nil, nil
	}
	if d.Server.Disabled != "" || d.Server.Listener == nil {
		welcome.Offer.UDP = &wire.UDPPort{Failure: cmp.Or(d.Server.Disabled, transport.NotOffered)}
		return nil, nil
	}
	a := &acceptor{server: d.Server, session: s, hello: hello, asked: async.NewSignal()}
	if len(hello.Transports) == 1 {
		offer, err := a.open()
		if _, refusal := errors.AsType[*job.Error](err); refusal {
			return nil, err
		}
		welcome.Offer.UDP = offer
		if err != nil {
			return nil, nil //nolint:nilerr // The offer has the reason.
		}
	}
	welcome.Transports = append(welcome.Transports, negotiate.UDP)
	return a, nil
}

// acceptor is the server's endpoint.
type acceptor struct {
	server  Server
	session transport.Session
	hello   *wire.Hello
	asked   async.Signal

	// admitter is nil until the session has a port.
	admitter *admitter
	port     uint16
}

// open gets the session a port, unless it has one. After an error, the offer has the reason.
func (a *acceptor) open() (*wire.UDPPort, error) {
	if a.admitter == nil {
		admitter := a.newAdmitter()
		port, err := a.server.Listener.join(admitter, a.server.Address, a.server.Range)
		if err != nil {
			err = a.server.NoPort(err)
			return &wire.UDPPort{Failure: err.Error()}, err
		}
		a.admitter, a.port = admitter, port
	}
	offer := &wire.UDPPort{Number: a.port}
	if a.server.Range.Count > 1 {
		offer.Range = a.server.Range.String()
	}
	return offer, nil
}

func (a *acceptor) newAdmitter() *admitter {
	login := newLogin(a.hello, a.session.RTT())
	reserve := a.server.Reserve
	if reserve == nil {
		reserve = func() (func(), bool) { return func() {}, true }
	}
	return &admitter{
		login: login, listener: a.server.Listener, reserve: reserve, applicants: make(map[uint32]*applicant),
		attach: func(id uint32, p *port) { a.session.AttachLane(negotiate.UDP, id, &lane{port: p, group: login.group}) },
	}
}

func (a *acceptor) Handle(m *wire.Message) bool {
	if m.UDP != nil && m.UDP.Wanted {
		a.asked.Raise()
	}
	return m.UDP != nil
}

// Accept answers the client's requests for a port.
func (a *acceptor) Accept(ctx context.Context) {
	for {
		select {
		case <-a.asked:
			offer, _ := a.open()
			_ = a.session.SendUrgent(&wire.Message{UDP: offer}) // Only a frame that is too long fails here.
		case <-ctx.Done():
			return
		}
	}
}

func (a *acceptor) Close() {
	if a.admitter != nil {
		a.admitter.close()
		a.admitter = nil
	}
}

// dialer is the client's endpoint.
type dialer struct {
	transport.NoSetUp
	client  *transport.Client
	replies chan *wire.UDPPort
	// offer is nil until the server has named its port.
	offer *wire.UDPPort
}

// Predict gives UDP the rate of TCP, which is preferred. Only a measurement can show that UDP is faster.
func (d *dialer) Predict() []negotiate.Choice {
	c := d.client
	choice := negotiate.PredictTCP(c.RTT(), c.Hello.Offer.TCPWindow, c.Welcome.Offer.TCPWindow)
	choice.Transport = negotiate.UDP
	if !slices.Contains(c.Welcome.Transports, negotiate.UDP) {
		refusal := cmp.Or(c.Welcome.Offer.UDP, &wire.UDPPort{Failure: transport.TooOld})
		choice.Unusable = "at the server, " + refusal.Failure
	}
	return []negotiate.Choice{choice}
}

func (d *dialer) Handle(m *wire.Message) bool {
	if m.UDP == nil {
		return false
	}
	select {
	case d.replies <- m.UDP:
	default:
	}
	return true
}

// askForPort sets offer, unless it fails or ctx ends.
func (d *dialer) askForPort(ctx context.Context) error {
	offer := cmp.Or(d.offer, d.client.Welcome.Offer.UDP)
	if offer == nil {
		if err := d.client.SendUrgent(&wire.Message{UDP: &wire.UDPPort{Wanted: true}}); err != nil {
			return err
		}
		select {
		case offer = <-d.replies:
		case <-ctx.Done():
			return nil
		}
	}
	if offer.Number == 0 {
		return errors.New("at the server, " + cmp.Or(offer.Failure, transport.NotOffered))
	}
	d.offer = offer
	return nil
}

// Dial closes its lanes before it returns, and may be called again. The first lane's handshake serves as the probe.
func (d *dialer) Dial(ctx context.Context, name string) error {
	err := d.askForPort(ctx)
	if err != nil || d.offer == nil {
		return err
	}
	c := d.client
	login, server := newLogin(c.Hello, c.RTT()), netip.AddrPortFrom(c.PeerAddr(), d.offer.Number)
	remedy := "open it in the firewalls on the way"
	if all, err := transport.ParsePorts(d.offer.Range); err == nil {
		remedy = fmt.Sprintf("open ports %d to %d in the firewalls on the way", all.First, all.First+all.Count-1)
	}
	opened := openLanes{lanes: make(map[uint32]*lane)}
	defer opened.closeAll(c.Session)
	return c.Maintain(ctx, transport.LaneSource{
		Name:  name,
		Lanes: max(negotiate.InitialLanes(c.RTT()), leastLanes),
		Dial: func(ctx context.Context, id uint32) (transport.Lane, error) {
			p, err := login.dial(ctx, c.Bind, server, id)
			if err != nil {
				return nil, err
			}
			l := &lane{port: p, group: login.group}
			largest := opened.add(id, l)
			if largest {
				c.Tuned(fmt.Sprintf("%s sends packets of %d bytes", name, p.size))
			}
			return l, nil
		},
		FirstLaneLimit: login.handshakeLimit(),
		Unanswered:     fmt.Errorf("nothing answered on UDP port %d within %v; %s", server.Port(), handshakeLimit, remedy),
		StallRemedy:    "check that the path lets UDP through to the server's UDP ports",
	})
}

// openLanes are those of one Dial.
type openLanes struct {
	mu    sync.Mutex
	lanes map[uint32]*lane
	// largest is the size of the largest packets that a lane has had.
	largest int
}

// add forgets the lanes that have been closed, and reports whether the new one has larger packets than all before it.
func (o *openLanes) add(id uint32, l *lane) (largest bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.lanes, func(_ uint32, l *lane) bool { return l.isClosed() })
	o.lanes[id] = l
	largest = l.port.size > o.largest
	o.largest = max(o.largest, l.port.size)
	return largest
}

// closeAll must not run beside add.
func (o *openLanes) closeAll(s transport.Session) {
	for id := range o.lanes {
		s.CloseLane(id)
	}
}
