package session

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/wire"
	"haul/negotiate"
)

// Small packets and windows on a long path put QUIC ahead of RDMA, which is then declined unprobed.
func TestADeclinedRDMAIsNotProposedWhenQUICFails(t *testing.T) {
	silent, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	defer silent.Close()
	server := silent.LocalAddr().(*net.UDPAddr).AddrPort()
	offer := wire.Offer{RDMA: &wire.RDMAPort{MTU: 512}, TCPWindow: 64 << 10, QUICPorts: []uint16{server.Port()}}

	near, far := net.Pipe()
	defer near.Close()
	defer far.Close()
	s := New(near, 200*time.Millisecond)
	s.rdma = &rdmaEnd{session: s, closed: true}
	var said []string
	d := &dialer{
		DialOptions: DialOptions{Routes: make([]Route, 1), Lanes: 1, Tuned: func(text string) { said = append(said, text) }},
		hello:       wire.Hello{Transports: negotiate.Transports(), Offer: offer},
		welcome:     &wire.Welcome{Transports: negotiate.Transports(), Offer: offer},
		welcomed:    make(chan struct{}),
		laneTLS:     &tls.Config{ServerName: "haul", MinVersion: tls.VersionTLS13},
		peer:        server,
	}
	close(d.welcomed)

	check.Must(t, d.choose(t.Context(), s))
	if !slices.ContainsFunc(said, func(text string) bool { return strings.HasPrefix(text, "quic is not used: nothing answered") }) {
		t.Errorf("QUIC was not tried: %q", said)
	}
}
