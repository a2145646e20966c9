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

// Registry holds a server's sessions, so that their lanes can find them. The
// zero value is ready.
type Registry struct {
	mu       sync.Mutex
	sessions map[wire.SessionID]*rendezvous
}

// rendezvous is the registry's entry for one session id. Lanes that arrive before their login wait there.
type rendezvous struct {
	users int
	// delegation, unless nil, takes the connections that name the session.
	delegation *Delegation
	// The fields below are set before ready is closed.
	ready   chan struct{}
	session *Session
	laneTLS *tls.Config
}

// enter returns the entry for an id, and creates it if need be. The entry lasts until all its users have called leave.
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
		meeting.users--
		if meeting.users == 0 && r.sessions[id] == meeting {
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

// noSharedTransport is the cause with which servers of every version refuse a client whose transports they do not know.
// The refusal has no code of its own, so these words are part of the protocol.
const noSharedTransport = "the two ends share no transport"

// Offer is what a server provides to one session.
type Offer struct {
	Drivers transport.Table
	// Advertised are the server's further addresses.
	Advertised []string
}

// Accept begins the session of a client that has been admitted, and answers its login.
// The caller must call Run, and then unregister. After an error, the stream is still the caller's.
func (r *Registry) Accept(stream net.Conn, hello *wire.Hello, offer Offer) (s *Session, unregister func(), err error) {
	if !slices.ContainsFunc(offer.Drivers.Names(), func(name string) bool { return slices.Contains(hello.Transports, name) }) {
		return nil, nil, &job.Error{Code: job.ErrConnection, Cause: noSharedTransport, Remedy: "use --transport tcp"}
	}
	s = New(stream, min(max(hello.RTT, 0), negotiate.MaxRTT))
	s.clear, s.peerFeatures = hello.Clear, hello.Features
	// Lanes may join while the drivers answer, which can take a while.
	unregister, err = r.register(s, hello)
	if err != nil {
		return nil, nil, err
	}
	welcome := &wire.Welcome{
		Version: min(hello.Version, wire.Version), Features: wire.OwnFeatures(),
		Offer: wire.Offer{TCPWindow: tcp.Window(), Addresses: offer.Advertised},
	}
	var acceptors serverRole
	for _, driver := range offer.Drivers {
		acceptor, err := driver.Answer(driverSession{s}, hello, welcome)
		if err != nil {
			unregister()
			s.lanes.close()
			closeEndpoints(s.endpoints)
			return nil, nil, err
		}
		if acceptor != nil {
			acceptors = append(acceptors, acceptor)
			s.endpoints = append(s.endpoints, acceptor)
		}
	}
	s.role = acceptors
	_ = s.Send(&wire.Message{Welcome: welcome}) // Only a frame that is too long fails here.
	return s, unregister, nil
}

// register lets lanes find a session.
func (r *Registry) register(s *Session, hello *wire.Hello) (unregister func(), err error) {
	_, laneTLS, err := auth.LaneTLS(hello.SessionSecret)
	if err != nil {
		return nil, err
	}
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
		return nil, job.Violation("its session id is in use")
	}
	return func() {
		r.mu.Lock()
		delete(r.sessions, hello.Session) // The next session on a kept connection has the same id.
		r.mu.Unlock()
		leave()
	}, nil
}

// serverRole is the role of a session that did not dial. All that it does is to run the drivers' acceptors.
type serverRole []transport.Acceptor

func (serverRole) beforeRead() error                  { return nil }
func (serverRole) handle(*wire.Message) (bool, error) { return false, nil }
func (serverRole) explainStall(*job.Error)            {}
func (serverRole) aborted(why *job.Error) error       { return &PeerError{why} }

func (acceptors serverRole) start(ctx context.Context, tasks *sync.WaitGroup) {
	for _, acceptor := range acceptors {
		tasks.Go(func() { acceptor.Accept(ctx) })
	}
}

// Lanes returns how many lanes one session has open, how many all sessions have, and how many sessions there are.
func (r *Registry) Lanes(id wire.SessionID) (own, all, sessions int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, meeting := range r.sessions {
		if meeting.session == nil {
			continue
		}
		open := meeting.session.lanes.size()
		all, sessions = all+open, sessions+1
		if other == id {
			own = open
		}
	}
	return own, all, sessions
}

// named returns the session with that id, given in hexadecimal, or nil.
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

// RTT returns the longest round trip of the sessions from an address.
// Together with Proof and Attach, it serves a driver that listens on ports of its own.
func (r *Registry) RTT(client netip.Addr) (longest time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, meeting := range r.sessions {
		if s := meeting.session; s != nil && addrPort(s.stream.RemoteAddr()).Addr() == client {
			longest = max(longest, s.rtt)
		}
	}
	return cmp.Or(longest, negotiate.MaxRTT) // NAT may give lanes another address than the login.
}

// Proof returns the TLS settings with which a lane proves a session's secret, or nil if there is no such session.
func (r *Registry) Proof(session string) *tls.Config {
	if meeting := r.named(session); meeting != nil {
		return meeting.laneTLS
	}
	return nil
}

// Attach hands a lane of the named transport to its session, or closes it if there is no such session.
func (r *Registry) Attach(session, name string, id uint32, lane transport.Lane) {
	if meeting := r.named(session); meeting != nil {
		meeting.session.Attach(name, mainPath, id, lane)
	} else {
		lane.Close()
	}
}

// Join attaches a TCP lane to a session. It waits for that session's login until ctx ends.
// It owns conn, and closes it if the peer does not prove the session's secret.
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
	r.mu.Unlock()
	if delegation != nil {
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
