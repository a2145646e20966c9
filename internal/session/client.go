package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

// DialOptions says where and how to log in.
type DialOptions struct {
	// Routes are the ways to the server. The control connection takes the first, and TCP lanes take them all.
	Routes []Route
	// Server, if set, is the HOST:PORT that a certificate must name, instead of that of the first route.
	Server string
	// Patience, unless 0, shortens how long the server may send nothing.
	Patience time.Duration
	Login    *auth.Login
	Clear    bool
	// Crowded says that the server has turned this client away as busy. Lanes then wait for the answer
	// to the login, and only a few open at first. Dial assumes the same if connecting is slow.
	Crowded bool
	// Lanes fixes the number of lanes. Zero tunes it, and NoLanes opens none.
	Lanes int
	// Drivers are the transports to choose from. Transport, unless empty, is the only one that may carry data.
	Drivers   transport.Table
	Transport string
	// Cache, unless nil, keeps the connection for the next Dial with the same Login and Server.
	Cache *ConnCache
	// Tuned is called with each decision about the link, and Notice when a transport or a path fails.
	Tuned, Notice func(string)

	// manage is set by DialManagement.
	manage bool
}

// NoLanes is the number of lanes of a session that moves no file data.
const NoLanes = -1

// Client is the end of a session that has dialled. It chooses the transport and opens all lanes.
type Client struct {
	*Session

	options DialOptions
	hello   wire.Hello
	laneTLS *tls.Config
	// peer is the address that answered. Looking up the server's name again might give another.
	peer netip.AddrPort
	// tunnel is nil unless the control connection runs through one.
	tunnel *Tunnel
	// ignoreAdvertised keeps the client from dialling the further addresses that the server advertises.
	ignoreAdvertised bool
	resumed          bool
	// skipReplies reads the FTP replies that precede the first control message. Only its first call reads.
	skipReplies func() error

	// forDrivers is what the drivers see of this client, and candidates are those that may carry data.
	forDrivers transport.Client
	candidates []*candidate
	// trying is the transport that chooseTransport has come to.
	trying atomic.Pointer[string]
	// tcpHasRival says that another transport is on trial against TCP, whose lanes are not tuned meanwhile.
	tcpHasRival atomic.Bool

	// tcp has a lane dialer for each route that was given, or none if no TCP lanes are wanted.
	tcp             []*laneDialer
	lastLaneID      atomic.Uint32
	lastLaneFailure atomic.Pointer[error]
	// stallRemedy is that of the transport which the user named, if it has one.
	stallRemedy atomic.Pointer[string]
}

// newClient begins a session with a new id and secret. The stream must have TCP addresses.
func newClient(o DialOptions, stream net.Conn, rtt time.Duration) (*Client, error) {
	c := &Client{
		Session:     New(stream, rtt),
		options:     o,
		hello:       wire.Hello{Version: wire.Version, RTT: rtt, Clear: o.Clear, Features: wire.OwnFeatures(), Manage: o.manage},
		peer:        addrPort(stream.RemoteAddr()),
		skipReplies: func() error { return nil },
	}
	c.role, c.dialed, c.crowded = c, true, o.Crowded
	c.welcomed = make(chan struct{})
	c.patience = min(cmp.Or(o.Patience, silenceLimit)+3*rtt, silenceLimit)
	_, _ = rand.Read(c.hello.Session[:])
	_, _ = rand.Read(c.hello.SessionSecret[:])
	var err error
	c.laneTLS, _, err = auth.LaneTLS(c.hello.SessionSecret)
	return c, err
}

// sendHello logs in on a stream whose peer already knows who the client is. It closes the stream if that fails.
func (c *Client) sendHello() error {
	if err := c.makeOffer(); err != nil {
		c.stream.Close()
		return err
	}
	_ = c.Send(&wire.Message{Hello: &c.hello}) // Only a frame that is too long fails here.
	return nil
}

func (c *Client) newLaneID() uint32 { return c.lastLaneID.Add(1) }

func (c *Client) beforeRead() error { return c.skipReplies() }

// handle takes the server's answer to the login.
func (c *Client) handle(m *wire.Message) (bool, error) {
	welcome := m.Welcome
	if welcome == nil {
		return false, nil
	}
	if err := welcome.Check(); err != nil {
		return true, err
	}
	if c.Welcomed() {
		return true, job.Violation("it answered the login twice")
	}
	c.forDrivers.Welcome, c.peerFeatures = welcome, welcome.Features
	c.addAdvertised(welcome.Offer.Addresses)
	if best := c.best(); best != nil {
		best.dialer.Expect()
	}
	close(c.welcomed)
	return true, nil
}

func (c *Client) start(ctx context.Context, tasks *sync.WaitGroup) {
	if c.options.Lanes == NoLanes {
		return
	}
	if len(c.tcp) > 0 {
		tasks.Go(func() { c.maintainTCP(ctx) })
	}
	if c.tunnel != nil {
		tasks.Go(func() { c.maintainTunnel(ctx) })
	}
	tasks.Go(func() {
		if err := c.chooseTransport(ctx); err != nil {
			c.End(err)
		}
	})
}

func (c *Client) explainStall(e *job.Error) {
	if remedy := c.stallRemedy.Load(); remedy != nil {
		e.Remedy = *remedy
	}
	if err := c.lastLaneFailure.Load(); err != nil {
		e.Cause += " (opening a lane: " + Reason(*err) + ")"
	}
}

// aborted says which end to upgrade if the server does not know the transport that the user has named.
func (c *Client) aborted(why *job.Error) error {
	if why.Cause == noSharedTransport && c.options.Transport != "" && !c.Welcomed() {
		return &TransportError{Transport: c.options.Transport, Reason: "at the server, " + transport.TooOld}
	}
	return &PeerError{why}
}

// addAdvertised adds routes to the server's further addresses. They start from the same local address as the first route.
func (c *Client) addAdvertised(addresses []string) {
	routes := slices.Clone(c.options.Routes)
	for _, text := range addresses {
		address, err := WithPort(text, "")
		known := address == c.peer.String() || slices.ContainsFunc(routes, func(r Route) bool { return r.Remote == address })
		if err == nil && !known && !c.ignoreAdvertised && len(routes) < MaxRoutes {
			routes = addRoute(routes, Route{routes[0].Local, address})
		}
	}
	c.options.Routes = routes
}

// Resumed reports whether the session runs on a cached connection, which may have died unnoticed.
func (c *Client) Resumed() bool { return c.resumed }

// Routes returns the routes that the client was given, and those that the server has added. Run must have returned.
func (c *Client) Routes() []Route { return c.options.Routes }

// Addresses returns where another server may reach this one, the likeliest first. The login must have been answered.
func (c *Client) Addresses() (addresses []string) {
	for _, route := range c.options.Routes {
		addresses = append(addresses, route.Remote)
	}
	return slices.Compact(addresses)
}

// MainTransport returns the transport that has carried most, and how many lanes it came to use.
// If nothing has been carried, that is the most preferred transport that had lanes.
func (c *Client) MainTransport() (name string, lanes int) {
	name = cmp.Or(c.options.Transport, negotiate.TCP)
	if c.tunnel != nil && len(c.tcp) == 0 && name == negotiate.TCP {
		name = tunnelName
	}
	l, most := &c.lanes, int64(-1)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, candidate := range append(c.options.Drivers.Names(), tunnelName) {
		carried, used := int64(0), 0
		for _, g := range l.groups {
			if g.transport == candidate {
				carried += l.carriedBy(g)
				used += min(g.mostOpen, cmp.Or(g.wanted, g.mostOpen))
			}
		}
		if carried > most && used > 0 {
			name, lanes, most = candidate, used, carried
		}
	}
	return name, lanes
}

// Shares returns how many bytes each path has carried.
func (c *Client) Shares() (shares []job.PathShare) {
	l := &c.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.groups {
		if carried := l.carriedBy(g); carried > 0 {
			shares = append(shares, job.PathShare{Name: cmp.Or(g.path, c.options.Routes[0].String()), Transport: g.transport, Bytes: carried})
		}
	}
	return shares
}
