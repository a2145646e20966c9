package quic

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"haul/internal/transport"
	"haul/negotiate"
)

// Sessions is what a listener needs to know of a server's logins.
type Sessions interface {
	// RTT returns the round trip to a client at this address. It sizes a lane's windows before its session is known.
	RTT(client netip.Addr) time.Duration
	// Proof returns the server's settings for a session's lanes, or nil if there is no such session.
	Proof(session string) *tls.Config
	// Attach takes over a lane of the named transport that has proved that session's secret.
	Attach(session, name string, id uint32, lane transport.Lane)
}

// Listener is a server's UDP ports.
type Listener struct {
	sockets []*net.UDPConn
}

// Listen opens the lowest free ports of a range, but no more than most. If it gets none it fails, with EADDRINUSE
// if any of them may come free. An invalid address means all addresses. The caller must call Serve or Close.
func Listen(address netip.Addr, ports transport.Ports, most int) (*Listener, error) {
	sockets, err := ports.ListenUDP(address, most, func(at netip.AddrPort) (*net.UDPConn, error) {
		return net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	})
	if len(sockets) == 0 {
		return nil, err
	}
	return &Listener{sockets}, nil
}

// Ports returns the ports that are open.
func (l *Listener) Ports() (ports []uint16) {
	for _, socket := range l.sockets {
		ports = append(ports, socket.LocalAddr().(*net.UDPAddr).AddrPort().Port())
	}
	return ports
}

// Close releases the ports.
func (l *Listener) Close() {
	for _, socket := range l.sockets {
		socket.Close()
	}
}

var errNoSession = errors.New("a lane named a session that did not log in")

// Serve attaches lanes until ctx ends. It then ends them, and closes the ports.
func (l *Listener) Serve(ctx context.Context, sessions Sessions) {
	defer l.Close()
	proofs := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		proof := sessions.Proof(hello.ServerName)
		if proof == nil {
			return nil, errNoSession
		}
		proof = proof.Clone()
		proof.NextProtos = []string{protocol}
		return proof, nil
	}}
	config := &quic.Config{GetConfigForClient: func(client *quic.ClientInfo) (*quic.Config, error) {
		return configFor(sessions.RTT(client.RemoteAddr.(*net.UDPAddr).AddrPort().Addr().Unmap())), nil
	}}
	var all sync.WaitGroup
	defer all.Wait()
	for _, socket := range l.sockets {
		all.Go(func() {
			own := &quic.Transport{Conn: socket}
			defer own.Close()
			listener, err := own.Listen(proofs, config)
			for err == nil {
				var conn *quic.Conn
				conn, err = listener.Accept(ctx)
				if err == nil {
					all.Go(func() { admit(ctx, conn, sessions) })
				}
			}
		})
	}
}

func admit(ctx context.Context, conn *quic.Conn, sessions Sessions) {
	s := &stream{conn: conn}
	limit := time.AfterFunc(idleLimit, func() { s.Close() })
	var id uint32
	var err error
	s.ReadWriter, err = conn.AcceptStream(ctx)
	if err == nil {
		err = binary.Read(s, binary.BigEndian, &id)
	}
	inTime := limit.Stop()
	if !inTime || err != nil {
		s.Close()
		return
	}
	sessions.Attach(conn.ConnectionState().TLS.ServerName, negotiate.QUIC, id, s.lane())
}
