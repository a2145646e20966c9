package udp

import (
	"errors"
	"net"
	"net/netip"
	"sync"

	"haul/internal/transport"
	"haul/internal/wire"
)

// Listener is the one port on which a process takes the lanes of all its sessions. It
// holds that port only while a session uses it. The zero value is ready.
type Listener struct {
	// changing is held while a session joins or leaves, and guards socket.
	changing sync.Mutex
	socket   *net.UDPConn
	reading  sync.WaitGroup

	// mu is taken after changing.
	mu       sync.Mutex
	sessions map[wire.SessionID]*admitter
}

// join passes a session's hellos to its admitter until leave is called, and returns the port.
// If no port is open, it takes the lowest free one of the range. An invalid address means all addresses.
func (l *Listener) join(a *admitter, address netip.Addr, ports transport.Ports) (uint16, error) {
	l.changing.Lock()
	defer l.changing.Unlock()
	if l.socket == nil {
		sockets, err := ports.ListenUDP(address, 1, listen)
		if err != nil {
			return 0, err
		}
		l.socket = sockets[0]
		l.reading.Go(func() { l.read(sockets[0]) })
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sessions == nil {
		l.sessions = make(map[wire.SessionID]*admitter)
	}
	l.sessions[a.id] = a
	return localAddress(l.socket).Port(), nil
}

func (l *Listener) leave(a *admitter) {
	l.changing.Lock()
	defer l.changing.Unlock()
	l.mu.Lock()
	if l.sessions[a.id] == a { // A session that is passed on to a third party shares its id with the next.
		delete(l.sessions, a.id)
	}
	unused := len(l.sessions) == 0
	l.mu.Unlock()
	if unused && l.socket != nil {
		l.socket.Close()
		l.socket = nil
		l.reading.Wait()
	}
}

// read takes hellos until the socket is closed.
func (l *Listener) read(socket *net.UDPConn) {
	own := localAddress(socket)
	packet, control := make([]byte, maxPacket), make([]byte, 128)
	for {
		n, controlSize, _, from, err := socket.ReadMsgUDPAddrPort(packet, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		to := own
		if reached := destination(control[:controlSize]); reached.IsValid() {
			to = netip.AddrPortFrom(reached.WithZone(from.Addr().Zone()), own.Port())
		}
		l.dispatch(packet[:n], from, to)
	}
}

// dispatch hands a packet to its session if it is an authentic hello. Any other packet is dropped without an answer.
func (l *Listener) dispatch(packet []byte, from, to netip.AddrPort) {
	hello, ok := parseGreeting(packet, kindHello)
	if !ok {
		return
	}
	l.mu.Lock()
	a := l.sessions[hello.value]
	l.mu.Unlock()
	if a != nil && isSigned(packet, a.greetingKey) {
		a.answer(hello, unmapped(from), to)
	}
}
