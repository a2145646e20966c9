package session

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/hex"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/transport"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/negotiate"
)

// maxRTT bounds what a client's claim can make of timeouts and windows.
const maxRTT = 5 * time.Second

// Registry holds a server's sessions, so that their lanes can find them. The
// zero value is ready.
type Registry struct {
	mu       sync.Mutex
	sessions map[wire.SessionID]*rendezvous
}

// Offer is what a server has for one session, beside TCP.
type Offer struct {
	RDMA RDMA
	// QUICPorts are on offer, or else NoQUIC says why none is.
	QUICPorts []uint16
	NoQUIC    string
	// QUICRange, unless zero, is what they are taken from.
	QUICRange transport.Ports
	// Advertised are the server's further addresses.
	Advertised []string
}

// WantsQUIC reports whether a client would take QUIC rather than TCP.
func WantsQUIC(hello *wire.Hello) bool {
	server := negotiate.Offer{NoRDMA: "it does not count here", TCPWindow: tcp.Window()}
	for _, choice := range negotiate.Rank(offerOf(hello.Transports, &hello.Offer), server, negotiate.Path{RTT: hello.RTT}) {
		if choice.Unusable == "" && slices.Contains(hello.Transports, choice.Transport) {
			return choice.Transport == negotiate.QUIC
		}
	}
	return false
}

// rendezvous is where lanes wait for their login.
type rendezvous struct {
	users int
	// delegation, unless nil, takes the connections that name the session.
	delegation *Delegation
	// The fields below are set before ready is closed.
	ready   chan struct{}
	session *Session
	laneTLS *tls.Config
}

func (r *Registry) enter(id wire.SessionID) (_ *rendezvous, leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	meeting := r.sessions[id]
	if meeting == nil {
		if r.sessions == nil {
			r.sessions = make(map[wire.SessionID]*rendezvous)
		}
		meeting = &rendezvous{ready: make(chan struct{})}
		r.sessions[id] = meeting
	}
	meeting.users++
	return meeting, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if meeting.users--; meeting.users == 0 && r.sessions[id] == meeting {
			delete(r.sessions, id)
		}
	}
}

// ReadHello reads a client's first message.
func ReadHello(stream io.Reader) (*wire.Hello, error) {
	m, err := wire.NewReader(stream).Read(wire.MaxHello)
	switch {
	case err != nil:
		return nil, err
	case m.Hello == nil || m.Hello.Version < 1:
		return nil, job.Violation("its first message is no login")
	case !slices.ContainsFunc(m.Hello.Transports, func(name string) bool { return slices.Contains(negotiate.Transports(), name) }):
		return nil, &job.Error{Code: job.ErrConnection, Cause: "the two ends share no transport", Remedy: "use --transport tcp"}
	}
	return m.Hello, nil
}

// Refuse tells a client why it gets no session.
func Refuse(stream net.Conn, why error) {
	var frame bytes.Buffer
	if wire.AppendFrame(&frame, &wire.Message{Abort: job.AsError(why)}) == nil {
		_, _ = stream.Write(frame.Bytes())
	}
}

// Accept begins the session of a client that has been admitted. The caller
// must call Run, and then forget.
func (r *Registry) Accept(stream net.Conn, hello *wire.Hello, offer Offer) (s *Session, forget func(), err error) {
	_, laneTLS, err := auth.LaneTLS(hello.SessionSecret)
	if err != nil {
		return nil, nil, err
	}
	s = New(stream, min(max(hello.RTT, 0), maxRTT))
	s.clear = hello.Clear
	s.peerFeatures = hello.Features
	meeting, leave := r.enter(hello.Session)
	r.mu.Lock()
	taken := meeting.session != nil
	if !taken {
		meeting.session, meeting.laneTLS = s, laneTLS
		close(meeting.ready)
	}
	r.mu.Unlock()
	if taken {
		leave()
		return nil, nil, job.Violation("its session id is in use")
	}
	_ = s.Send(&wire.Message{Welcome: offer.welcome(s, hello)}) // it is far below a frame's limit
	return s, func() {
		r.mu.Lock()
		delete(r.sessions, hello.Session) // a kept login's next session has the same id
		r.mu.Unlock()
		leave()
	}, nil
}

func (o Offer) welcome(s *Session, hello *wire.Hello) *wire.Welcome {
	w := &wire.Welcome{
		Version: min(hello.Version, wire.Version), Transports: []string{negotiate.TCP}, Features: wire.OwnFeatures(),
		Offer: wire.Offer{QUICPorts: o.QUICPorts, NoQUIC: o.NoQUIC, TCPWindow: tcp.Window(), Addresses: o.Advertised},
	}
	if o.QUICRange.Count > 1 {
		w.Offer.QUICRange = o.QUICRange.String()
	}
	if len(o.QUICPorts) > 0 {
		w.Transports = append(w.Transports, negotiate.QUIC)
	}
	if s.clientPort = hello.Offer.RDMA; s.clientPort != nil && s.offerRDMA(o.RDMA, s.LocalAddr(), hello, &w.Offer) {
		w.Transports = append(w.Transports, negotiate.RDMA, negotiate.RDMAUD)
		s.rdma.knock(s.clientPort)
	}
	return w
}

// named returns the login whose id is that text, or nil.
func (r *Registry) named(session string) *rendezvous {
	id, err := hex.DecodeString(session)
	if err != nil || len(id) != len(wire.SessionID{}) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if meeting := r.sessions[wire.SessionID(id)]; meeting != nil && meeting.session != nil {
		return meeting
	}
	return nil
}

// RTT, Proof and Attach serve a quic.Listener.
func (r *Registry) RTT(client netip.Addr) (longest time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, meeting := range r.sessions {
		if s := meeting.session; s != nil && addrPort(s.stream.RemoteAddr()).Addr() == client {
			longest = max(longest, s.rtt)
		}
	}
	return cmp.Or(longest, maxRTT) // NAT may give lanes another address
}

// Proof returns the settings for a session's lanes, or nil.
func (r *Registry) Proof(session string) *tls.Config {
	if meeting := r.named(session); meeting != nil {
		return meeting.laneTLS
	}
	return nil
}

// Attach gives a QUIC lane to its session, or closes it.
func (r *Registry) Attach(session string, id uint32, lane transport.Lane) {
	if meeting := r.named(session); meeting != nil {
		meeting.session.Attach(negotiate.QUIC, mainPath, id, lane)
	} else {
		lane.Close()
	}
}

// Join attaches a lane to the session that it names, and waits for that
// session's login until ctx ends. It owns conn, and drops one that proves nothing.
func (r *Registry) Join(ctx context.Context, id wire.SessionID, conn *tcp.Conn) {
	meeting, leave := r.enter(id)
	defer leave()
	select {
	case <-meeting.ready:
	case <-ctx.Done():
		conn.Close()
		return
	}
	r.mu.Lock()
	delegation := meeting.delegation
	if r.mu.Unlock(); delegation != nil {
		delegation.admit(ctx, conn)
		return
	}
	lane, laneID, err := tcp.Accept(ctx, conn, meeting.laneTLS, meeting.session.clear)
	if err != nil {
		return
	}
	path := pathOf(conn)
	if path == pathOf(meeting.session.stream) {
		path = mainPath
	}
	meeting.session.Attach(negotiate.TCP, path, laneID, lane)
}

func pathOf(conn net.Conn) string {
	return Route{addrPort(conn.LocalAddr()).Addr(), addrPort(conn.RemoteAddr()).Addr().String()}.String()
}
