package session

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

// Delegation passes a session's id on to the first peer that proves a grant's secret. That peer's control
// connection arrives like a lane of the session, so it reaches the same process without a login.
type Delegation struct {
	wire.Grant
	// Control yields the peer's connection, whose first message is a Hello for Accept.
	Control <-chan net.Conn

	registry *Registry
	meeting  *rendezvous
	tls      *tls.Config
	control  chan net.Conn
}

// Delegate makes a grant for a session that Accept returned, and that has no lanes. The caller must call Close.
func (r *Registry) Delegate(s *Session) (_ *Delegation, err error) {
	d := &Delegation{registry: r, control: make(chan net.Conn, 1)}
	d.Control = d.control
	_, _ = rand.Read(d.Secret[:])
	_, d.tls, err = auth.LaneTLS(d.Secret)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, meeting := range r.sessions {
		if meeting.session == s {
			d.Session, d.meeting, meeting.delegation = id, meeting, d
			return d, nil
		}
	}
	return nil, job.Violation("its session has made a grant already")
}

// Close voids the grant, and drops a connection that was not taken.
func (d *Delegation) Close() {
	d.registry.mu.Lock()
	defer d.registry.mu.Unlock()
	d.meeting.delegation = nil
	select {
	case conn := <-d.control:
		conn.Close()
	default:
	}
}

// admit owns conn. It frees the id for the peer's Hello and lanes before it tells the peer that it is admitted.
func (d *Delegation) admit(ctx context.Context, conn *tcp.Conn) {
	secure, r := tls.Server(conn, d.tls), d.registry
	err := secure.HandshakeContext(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil || d.meeting.delegation != d {
		conn.Close()
		return
	}
	d.meeting.delegation = nil
	delete(r.sessions, d.Session)
	_, _ = secure.Write([]byte{0}) // This does not block. If the socket is broken, its first read fails.
	d.control <- newPeerStream(secure, conn.TCPConn)
}

// DialGranted is Dial with a grant in place of a login. It ignores the further addresses that the server advertises.
func DialGranted(ctx context.Context, o DialOptions, grant wire.Grant) (*Client, error) {
	handshakeCtx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	config, _, err := auth.LaneTLS(grant.Secret)
	if err != nil {
		return nil, err
	}
	route := o.Routes[0]
	socket, rtt, err := tcp.DialFrom(handshakeCtx, route.Local, route.Remote)
	if err != nil {
		return nil, dialError(ctx, route.Remote, err)
	}
	abandon := context.AfterFunc(handshakeCtx, func() { socket.Close() })
	secure := tls.Client(nameSession(socket, grant.Session), config)
	_, err = io.ReadFull(secure, make([]byte, 1))
	interrupted := !abandon()
	if interrupted {
		err = handshakeCtx.Err()
	}
	if err != nil {
		socket.Close()
		return nil, dialError(ctx, route.Remote, err)
	}
	c, err := newClient(o, newPeerStream(secure, socket), rtt)
	if err != nil {
		socket.Close()
		return nil, err
	}
	c.hello.Session, c.ignoreAdvertised, c.sameHost = grant.Session, true, tcp.SameHost(socket)
	c.remeasureRTT(socket)
	if err := c.sendHello(); err != nil {
		return nil, err
	}
	c.openTCP(ctx)
	c.describePath(socket)
	return c, nil
}
