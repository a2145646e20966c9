package transport_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/auth"
	"haul/internal/lab/check"
	"haul/internal/lab/guest"
	"haul/internal/transport"
	"haul/internal/transport/quic"
	"haul/internal/transport/rdma"
	"haul/internal/transport/tcp"
	"haul/internal/transport/udp"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/zerocopy"
)

// kind opens a lane, and returns the end that sends and the one that receives.
type kind func(*testing.T) (from, to transport.Lane)

// kinds has RDMA's only in a guest, where integration/rdma runs this package's tests.
func kinds() map[string]kind {
	if farNode != nil {
		return kindsAcrossNodes()
	}
	all := bothWays(map[string]kind{
		"pipe": func(*testing.T) (from, to transport.Lane) { return transport.Pipe() },
		"tls":  tcpKind(false), "clear": tcpKind(true), "quic": overQUIC, "udp": overUDP,
	})
	if guest.Inside() {
		sealed := func(_ int, lane transport.Lane) transport.Lane { return transport.Sealed(lane, [16]byte{1}) }
		for _, name := range []string{negotiate.RDMA, negotiate.RDMAUD} {
			all[name+"/clear"] = rdmaKind(name, time.Millisecond, func(_ int, lane transport.Lane) transport.Lane { return lane })
			all[name+"/sealed"] = rdmaKind(name, time.Millisecond, sealed)
		}
		// Its receiver posts several slots for each message, and these blocks use one.
		all["rdma/wide"] = rdmaKind(negotiate.RDMA, 100*time.Millisecond, sealed)
	}
	return all
}

// bothWays has each kind twice: sending from the client, and to it.
func bothWays(up map[string]kind) map[string]kind {
	all := make(map[string]kind)
	for name, open := range up {
		all[name+"/up"] = open
		all[name+"/down"] = func(t *testing.T) (from, to transport.Lane) {
			to, from = open(t)
			return from, to
		}
	}
	return all
}

// overTCP returns a lane's two ends, or the server's reason for refusing it.
func overTCP(t *testing.T, clientSecret, serverSecret byte, clearData bool) (client, server transport.Lane, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	defer listener.Close()
	clientTLS, _, err := auth.LaneTLS([32]byte{clientSecret})
	check.Must(t, err)
	_, serverTLS, err := auth.LaneTLS([32]byte{serverSecret})
	check.Must(t, err)
	dialled, _, err := tcp.Dial(t.Context(), listener.Addr().String())
	check.Must(t, err)
	accepted, err := listener.AcceptTCP()
	check.Must(t, err)
	var opening errgroup.Group
	opening.Go(func() (err error) {
		client, err = tcp.Open(t.Context(), &tcp.Conn{TCPConn: dialled}, clientTLS, 42, clearData)
		return err
	})
	server, id, err := tcp.Accept(t.Context(), &tcp.Conn{TCPConn: accepted}, serverTLS, clearData)
	if openErr := opening.Wait(); err == nil && (openErr != nil || id != 42) {
		t.Fatalf("lane %d: %v", id, openErr)
	}
	return client, server, err
}

func tcpKind(clearData bool) kind {
	return func(t *testing.T) (client, server transport.Lane) {
		client, server, err := overTCP(t, 1, 1, clearData)
		check.Must(t, err)
		return client, server
	}
}

// oneSession is a QUIC listener's only login.
type oneSession struct {
	proof    *tls.Config
	attached chan transport.Lane
}

func (oneSession) RTT(netip.Addr) time.Duration                        { return time.Millisecond }
func (s oneSession) Proof(string) *tls.Config                          { return s.proof }
func (s oneSession) Attach(_, _ string, _ uint32, lane transport.Lane) { s.attached <- lane }

// serveQUIC listens for the lanes of a session with that secret.
func serveQUIC(t *testing.T, secret byte) (netip.AddrPort, <-chan transport.Lane) {
	_, serverTLS, err := auth.LaneTLS([32]byte{secret})
	check.Must(t, err)
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	listener, err := quic.Listen(loopback, transport.Ports{}, 1)
	check.Must(t, err)
	session := oneSession{serverTLS, make(chan transport.Lane, 1)}
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { listener.Serve(ctx, session) })
	t.Cleanup(func() { stop(); serving.Wait() })
	return netip.AddrPortFrom(loopback, listener.Ports()[0]), session.attached
}

func dialQUIC(t *testing.T, secret byte, ports ...netip.AddrPort) transport.Lane {
	clientTLS, _, err := auth.LaneTLS([32]byte{secret})
	check.Must(t, err)
	lane, err := quic.Dial(t.Context(), netip.Addr{}, ports, "session", clientTLS, 42, time.Millisecond)
	check.Must(t, err)
	return lane
}

func overQUIC(t *testing.T) (client, server transport.Lane) {
	open, attached := serveQUIC(t, 1)
	blocked, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(open.Addr(), 0)))
	check.Must(t, err)
	defer blocked.Close()
	return dialQUIC(t, 1, blocked.LocalAddr().(*net.UDPAddr).AddrPort(), open), <-attached
}

// udpSession is what the UDP driver uses of a session.
type udpSession struct {
	transport.Session
	attached chan transport.Lane
}

func (udpSession) RTT() time.Duration                                   { return time.Millisecond }
func (udpSession) PeerAddr() netip.Addr                                 { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }
func (udpSession) CloseLane(uint32)                                     {}
func (s udpSession) AttachLane(_ string, _ uint32, lane transport.Lane) { s.attached <- lane }

func overUDP(t *testing.T) (client, server transport.Lane) {
	session := udpSession{attached: make(chan transport.Lane, 1)}
	c := &transport.Client{Session: session, Hello: &wire.Hello{Transports: []string{negotiate.UDP}}, Welcome: new(wire.Welcome), Tuned: func(string) {}}
	c.Maintain = func(ctx context.Context, source transport.LaneSource) (err error) {
		client, err = source.Dial(ctx, 42)
		return err
	}
	driver := udp.Driver{Server: udp.Server{Listener: new(udp.Listener), Address: session.PeerAddr()}}
	dialer, err := driver.Offer(c)
	check.Must(t, err)
	acceptor, err := driver.Answer(session, c.Hello, c.Welcome)
	check.Must(t, err)
	t.Cleanup(acceptor.Close)
	check.Must(t, dialer.Dial(t.Context(), negotiate.UDP))
	return client, <-session.attached
}

// rdmaKind joins two queue pairs of one device, which are planned for that round trip.
func rdmaKind(name string, rtt time.Duration, seal func(int, transport.Lane) transport.Lane) kind {
	return func(t *testing.T) (from, to transport.Lane) {
		host := new(zerocopy.Host)
		t.Cleanup(host.Close)
		link, err := host.Open(guest.Address(), "")
		check.Must(t, err)
		t.Cleanup(link.Close)
		var ends [2]rdma.Channel
		for i := range ends {
			ends[i], err = rdma.Open(link, rdma.Config{
				Transport: name, Plan: negotiate.PlanRDMA(name, link.Limits(), rtt, link.MTU, 1), MTU: link.MTU, RTT: rtt,
				Sending: i == 0, Seal: seal, OnPosted: func(total int64) { ends[0].Grant(total) },
			})
			check.Must(t, err)
			t.Cleanup(ends[i].Close)
		}
		var lanes [2][]transport.Lane
		for i, end := range ends {
			lanes[i], err = end.Connect(link.Address, ends[1-i].End())
			check.Must(t, err)
		}
		return lanes[0][0], lanes[1][0]
	}
}
