package tcp

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// unsentLimit is how much may wait in a socket beyond what is in flight. It is
// small so that a block goes to a lane only when that lane is about to send it.
// Buffer sizes are left alone, as setting one turns the kernel's autotuning off.
const unsentLimit = 128 << 10

// BBR is the congestion control that haul asks for, as it keeps its rate under loss.
const BBR = "bbr"

// Dial connects and tunes a socket, and returns the round trip that it measured.
func Dial(ctx context.Context, address string) (*net.TCPConn, time.Duration, error) {
	return DialFrom(ctx, netip.Addr{}, address)
}

// DialFrom is Dial from a local address, if that is valid.
func DialFrom(ctx context.Context, local netip.Addr, address string) (*net.TCPConn, time.Duration, error) {
	socket, timing, err := DialTimed(ctx, local, address)
	return socket, timing.RoundTrip, err
}

// Timing is what making a connection took.
type Timing struct {
	RoundTrip time.Duration
	// Delay is the time beyond that, without looking up the name. It comes from a
	// listener whose queue was full, a lost packet, or a host with no processor free.
	Delay time.Duration
}

// DialTimed is DialFrom, but it also returns the delay.
func DialTimed(ctx context.Context, local netip.Addr, address string) (*net.TCPConn, Timing, error) {
	var began atomic.Pointer[time.Time] // A name's addresses may be tried at once.
	dialer := net.Dialer{Control: func(string, string, syscall.RawConn) error {
		began.Store(new(time.Now()))
		return nil
	}}
	if local.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0))
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, Timing{}, err
	}
	socket := conn.(*net.TCPConn)
	Tune(socket)
	rtt := LeastRoundTrip(socket)
	return socket, Timing{RoundTrip: rtt, Delay: time.Since(*began.Load()) - rtt}, nil
}

// LeastRoundTrip returns the shortest round trip that a connection has seen so far, or 0.
func LeastRoundTrip(conn *net.TCPConn) (rtt time.Duration) {
	control(conn, func(fd int) { rtt = roundTrip(fd) })
	return rtt
}

// QueuedFor is about how long a connection that has just been accepted has waited for that, or 0 if that is unknown.
func QueuedFor(conn *net.TCPConn) (waited time.Duration) {
	control(conn, func(fd int) { waited = sinceLastData(fd) })
	return waited
}

// Tune prepares a connected socket for a long link. It asks for BBR, and keeps the host's default where that is refused.
// It must run after the connection is made, when a route's own choice of
// congestion control has been applied.
func Tune(conn *net.TCPConn) {
	control(conn, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentLimit)
		if SameHost(conn) {
			setCongestion(fd, "reno") // There is no path to measure, and BBR's pacing would cost a tenth of the rate.
		} else {
			setCongestion(fd, BBR)
		}
	})
}

// Congestion names the congestion control that a socket sends with.
func Congestion(conn *net.TCPConn) (name string) {
	control(conn, func(fd int) { name = congestion(fd) })
	return name
}

// FarCongestion names the congestion control that a lane to another host gets.
func FarCongestion() string {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	setCongestion(fd, BBR)
	return congestion(fd)
}

// SameHost reports whether both ends of a connection are on this host.
func SameHost(conn *net.TCPConn) bool {
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	return local != nil && remote != nil && (remote.IP.IsLoopback() || remote.IP.Equal(local.IP))
}

// control calls use with a socket's descriptor. It does nothing if the socket is closed, since its next use reports that.
func control(conn *net.TCPConn, use func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// KeepUrgentInline keeps the last byte of urgent data in the stream, from which it would otherwise be taken.
func KeepUrgentInline(conn *net.TCPConn) {
	control(conn, func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_OOBINLINE, 1) })
}
