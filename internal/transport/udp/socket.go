package udp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// A train is packets that leave in one call. These are the limits of Linux's segmentation offload.
	maxTrain, maxSegments = 65_000, 64
	// wantedBuffer is what a socket asks for in each direction. It takes less if the host allows less.
	wantedBuffer = 8 << 20
)

// socket is one lane's connected socket. One goroutine at a time may call sendTrain, and one receive.
//
// The kernel reports an ICMP error as the failure of the socket's next call. Anybody can forge those, and
// routes come back, so they count as loss, like a full queue or a firewall's refusal. A lane ends when its peer is silent.
type socket struct {
	*net.UDPConn
	raw syscall.RawConn
	batching
}

// listen takes a port that nobody else has. Only then does it let lanes share the port, so that two workers cannot both have it.
func listen(address netip.AddrPort) (*net.UDPConn, error) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	if err == nil {
		err = setOption(raw, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	}
	// On a host with several addresses, a lane must answer from the one that its client has reached.
	if own := localAddress(conn).Addr(); err == nil && own == netip.IPv4Unspecified() {
		err = setOption(raw, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	} else if err == nil && own == netip.IPv6Unspecified() {
		err = setOption(raw, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	enlarge(conn.SetReadBuffer)
	return conn, nil
}

// destination returns the address that a packet was sent to, if its control messages have it.
func destination(control []byte) netip.Addr {
	messages, _ := unix.ParseSocketControlMessage(control) // There are none after an error.
	for _, m := range messages {
		switch h := m.Header; {
		case h.Level == unix.IPPROTO_IP && h.Type == unix.IP_PKTINFO && len(m.Data) >= unix.SizeofInet4Pktinfo:
			return netip.AddrFrom4([4]byte(m.Data[8:]))
		case h.Level == unix.IPPROTO_IPV6 && h.Type == unix.IPV6_PKTINFO && len(m.Data) >= unix.SizeofInet6Pktinfo:
			return netip.AddrFrom16([16]byte(m.Data)).Unmap()
		}
	}
	return netip.Addr{}
}

// connect opens a socket whose packets are never fragmented. If local has a port, that is a listener's.
func connect(local, peer netip.AddrPort) (*socket, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		err := forbidFragments(raw, peer.Addr().Is4())
		if err == nil && local.Port() != 0 {
			err = setOption(raw, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
		}
		return err
	}}
	conn, err := dialer.DialUDP(context.Background(), "udp", local, peer) // This sends nothing, and so does not wait.
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		conn.Close()
		return nil, err
	}
	enlarge(conn.SetReadBuffer)
	enlarge(conn.SetWriteBuffer)
	return &socket{UDPConn: conn, raw: raw}, nil
}

// enlarge sets the largest buffer that it can. Linux cuts a request down to its limit, but macOS refuses it.
func enlarge(set func(bytes int) error) {
	for size := wantedBuffer; size > maxTrain; size /= 2 {
		if set(size) == nil {
			return
		}
	}
}

func setOption(raw syscall.RawConn, level, name, value int) (err error) {
	closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, name, value) })
	return errors.Join(closed, err)
}

func localAddress(conn *net.UDPConn) netip.AddrPort {
	return unmapped(conn.LocalAddr().(*net.UDPAddr).AddrPort())
}

func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// sendOnce sends a packet if it can do so without waiting. The caller must be able to bear its loss.
func (s *socket) sendOnce(packet []byte) {
	_ = s.raw.Control(func(fd uintptr) {
		if _, err := unix.Write(int(fd), packet); err != nil {
			_, _ = unix.Write(int(fd), packet) // The error may have been about an earlier packet.
		}
	})
}

// errPathShrank ends a lane. The one that replaces it finds the path's new MTU.
var errPathShrank = errors.New("the path no longer takes packets of this size")
