package transport

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
)

// Ports is a range of port numbers. The zero value leaves the choice to the kernel.
type Ports struct{ First, Count int }

// ParsePorts reads A-B or A.
func ParsePorts(text string) (Ports, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	a, errA := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	b, errB := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if cmp.Or(errA, errB) != nil || a == 0 || b < a {
		return Ports{}, fmt.Errorf("%q is no range of ports", text)
	}
	return Ports{int(a), int(b-a) + 1}, nil
}

func (p Ports) String() string { return fmt.Sprintf("%d-%d", p.First, p.First+p.Count-1) }

// ListenTCP listens on a free port of the range, chosen at random. An invalid address means all addresses.
// Several processes can share a range, since the kernel knows which ports are taken.
func (p Ports) ListenTCP(address netip.Addr) (l *net.TCPListener, err error) {
	count := max(p.Count, 1)
	for i, start := 0, rand.IntN(count); i < count; i++ {
		l, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, uint16(p.First+(start+i)%count))))
		if err == nil {
			break
		}
	}
	return l, err
}

// ListenUDP opens the lowest free ports of the range with open, but no more than most. If it gets none it fails, with
// EADDRINUSE if any of them may come free.
func (p Ports) ListenUDP(address netip.Addr, most int, open func(netip.AddrPort) (*net.UDPConn, error)) ([]*net.UDPConn, error) {
	var sockets []*net.UDPConn
	var failure error
	for i := 0; i < max(p.Count, 1) && len(sockets) < most; i++ {
		socket, err := open(netip.AddrPortFrom(address, uint16(p.First+i)))
		if err == nil {
			sockets = append(sockets, socket)
		} else if failure == nil || errors.Is(err, syscall.EADDRINUSE) {
			failure = err
		}
	}
	if len(sockets) == 0 {
		return nil, failure
	}
	return sockets, nil
}
