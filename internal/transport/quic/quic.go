// Package quic makes lanes of QUIC connections. Each has one stream, and at the
// client a socket of its own, since quic-go reads a socket with one goroutine.
package quic

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/sync/errgroup"

	"haul/internal/transport"
	"haul/negotiate"
)

const (
	protocol = "haul-lane"
	// handshakeLimit is how long a lane may take to open, plus a few round trips.
	handshakeLimit = 5 * time.Second
	idleLimit      = 10 * time.Second
	// headStart, plus a few round trips, is how long a lane tries its own port before it also tries the others.
	headStart = 250 * time.Millisecond
)

// This keeps quic-go from warning of small buffers on standard error. `haul doctor` reports them instead.
func init() { _ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") }

func configFor(rtt time.Duration) *quic.Config {
	window := uint64(negotiate.QUICWindow(rtt))
	return &quic.Config{
		HandshakeIdleTimeout: handshakeLimit + 3*rtt, MaxIdleTimeout: idleLimit + 3*rtt, KeepAlivePeriod: idleLimit / 4,
		InitialStreamReceiveWindow: window, MaxStreamReceiveWindow: 2 * window,
		InitialConnectionReceiveWindow: window, MaxConnectionReceiveWindow: 2 * window,
		MaxIncomingStreams: 1, MaxIncomingUniStreams: -1,
	}
}

// Dial opens a lane to the first of a server's ports or, if a firewall keeps that from
// answering promptly, to any other. Its handshake names the session, and proves its secret as on TCP.
// It sends from local, if that is valid.
func Dial(ctx context.Context, local netip.Addr, ports []netip.AddrPort, session string, proof *tls.Config, id uint32, rtt time.Duration) (transport.Lane, error) {
	proof = proof.Clone()
	proof.ServerName, proof.NextProtos = session, []string{protocol}
	racing, decided := context.WithCancel(ctx)
	defer decided()
	var winner atomic.Pointer[stream]
	var race errgroup.Group
	for i, port := range ports {
		race.Go(func() error {
			select {
			case <-time.After(time.Duration(min(i, 1)) * (headStart + 3*rtt)):
			case <-racing.Done():
				return racing.Err()
			}
			s, err := connect(racing, local, port, proof, rtt)
			won := err == nil && winner.CompareAndSwap(nil, s)
			if err == nil && !won {
				s.Close()
			} else if err == nil {
				decided()
			}
			return err
		})
	}
	err := race.Wait()
	s := winner.Load()
	if s == nil {
		return nil, err
	}
	s.ReadWriter, err = s.conn.OpenStreamSync(ctx)
	if err == nil {
		err = binary.Write(s, binary.BigEndian, id)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s.lane(), nil
}

func connect(ctx context.Context, local netip.Addr, server netip.AddrPort, proof *tls.Config, rtt time.Duration) (*stream, error) {
	network := "udp6"
	if server.Addr().Is4() {
		network = "udp4"
	}
	socket, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(netip.AddrPortFrom(local, 0)))
	if err != nil {
		return nil, err
	}
	own := &quic.Transport{Conn: socket}
	s := &stream{release: func() { own.Close(); socket.Close() }}
	s.conn, err = own.Dial(ctx, net.UDPAddrFromAddrPort(server), proof, configFor(rtt))
	if err != nil {
		s.release()
		return nil, err
	}
	return s, nil
}

type stream struct {
	io.ReadWriter
	conn    *quic.Conn
	release func()
}

func (s *stream) Close() error {
	err := s.conn.CloseWithError(0, "")
	if s.release != nil {
		s.release()
	}
	return err
}

func (s *stream) lane() lane { return lane{transport.OverStream(s), s.conn} }

// lane is a transport.TrafficReporter. It is not Pacable, since quic-go has no way to cap its rate.
type lane struct {
	transport.Lane
	conn *quic.Conn
}

// Traffic has only the fields that show loss. Resent falls again when a loss proves spurious.
func (l lane) Traffic() negotiate.Traffic {
	stats := l.conn.ConnectionStats()
	return negotiate.Traffic{Sent: int64(stats.BytesSent), Resent: int64(stats.BytesLost), Yields: true}
}
