package sshlaunch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/transport/tcp"
	"haul/negotiate"
)

const (
	// directLimit, beyond some round trips, is how long TCP has to connect. It allows for a lost packet.
	directLimit = 1500 * time.Millisecond
	// spareLimit is how long sockets wait for a lane to take them.
	spareLimit = 10 * time.Second
	// pongLimit is how long a far end that has greeted may take to answer.
	pongLimit = 20 * time.Second
	// maxResolved bounds the addresses of one name that are tried.
	maxResolved = 4
)

// dataPath is how lanes reach the far end.
type dataPath struct {
	routes []session.Route
	// local is this host's address on the first route. rtt is that route's round trip, or the channel's if TCP does not
	// connect.
	local netip.Addr
	rtt   time.Duration
	// blocked, unless nil, is why TCP does not connect. Otherwise spares has sockets, if lanes are wanted.
	blocked error
	spares  *spares
}

// guessSockets is how many lanes a session may open at first, before the round trip is known.
func guessSockets(lanes int, login time.Duration) int {
	const loginRoundTrips, most = 10, 32
	return min(cmp.Or(max(lanes, 0), negotiate.InitialLanes(login/loginRoundTrips)), most)
}

// lookUp finds the addresses that ssh itself dials, while the login runs. Behind a proxy, ssh dials none of the host's.
func (l *login) lookUp(ctx context.Context, t *Target, line commandLine) <-chan []netip.Addr {
	found := make(chan []netip.Addr, 1)
	l.tasks.Go(func() {
		defer close(found)
		name := line.host
		if !t.Lanes {
			return
		} else if line.isOpenSSH() {
			cmd := exec.CommandContext(ctx, line.shell[0], append(slices.Clone(line.shell[1:]), "-G", line.host)...)
			cmd.WaitDelay = stderrLimit
			if settings, err := cmd.Output(); err == nil {
				name = dialledName(settings)
			}
		}
		if address, err := netip.ParseAddr(name); err == nil {
			found <- []netip.Addr{address.Unmap()}
		} else if name != "" {
			addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // After an error, the address that the far end reports is still tried.
			for i := range addresses {
				addresses[i] = addresses[i].Unmap()
			}
			found <- addresses
		}
	})
	return found
}

// dialledName reads the output of ssh -G.
func dialledName(settings []byte) (name string) {
	for line := range bytes.Lines(settings) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(string(line)), " "); {
		case key == "hostname":
			name = value
		case (key == "proxyjump" || key == "proxycommand") && value != "none":
			return ""
		}
	}
	return name
}

// otherAddresses returns the addresses to try besides own, which the far end has reported. If ssh dialled own, no other is
// needed. If it did not, there may be NAT in between.
func otherAddresses(own netip.Addr, dialled []netip.Addr) []netip.Addr {
	if slices.Contains(dialled, own) {
		return nil
	}
	return dialled[:min(len(dialled), maxResolved)]
}

// findDataPath measures the round trip and connects the first lanes' sockets, which together take one round trip. The
// sockets last until own ends.
func (l *login) findDataPath(ctx, own context.Context, t *Target, reached <-chan []netip.Addr, sockets int) (w dataPath, err error) {
	port := cmp.Or(l.greeting.Port, 1) // A route needs a port, even if none is open.
	w.routes = []session.Route{{Remote: netip.AddrPortFrom(netip.IPv4Unspecified(), port).String()}}
	results, pending := make(chan connected, (maxResolved+1)*sockets), 0
	try := func(addresses ...netip.Addr) {
		for _, address := range slices.Backward(addresses) {
			if !address.IsValid() {
				continue
			}
			routes, unfit := session.Routes(netip.AddrPortFrom(address, port).String(), t.Via, t.Bind)
			if unfit != nil {
				w.blocked = unfit
			} else if l.greeting.Port == 0 {
				w.routes = routes[:1]
			} else {
				w.routes = routes
				l.connect(own, routes, sockets, results)
				pending += sockets
			}
		}
	}
	w.blocked = errors.New("the far host's address is not known")
	if t.Lanes {
		try(l.greeting.Address)
	}
	measured, limit := l.measured, time.After(pongLimit)
	for waiting := true; waiting && (measured != nil || reached != nil || pending > 0); {
		select {
		case addresses := <-reached:
			reached = nil
			try(otherAddresses(l.greeting.Address, addresses)...)
		case r := <-results:
			pending--
			if r.err == nil {
				return r.dataPath, nil
			}
			w.blocked = fmt.Errorf("%s: %s", r.routes[0].Remote, session.Reason(r.err))
		case <-measured:
			measured, limit = nil, time.After(directLimit+3*l.roundTrip())
		case <-limit:
			waiting, w.blocked = false, fmt.Errorf("%s did not answer", w.routes[0].Remote)
		case <-l.failed:
			measured, waiting = l.measured, false
		case <-ctx.Done():
			return w, context.Cause(ctx)
		}
	}
	if measured != nil {
		return w, &job.Error{Code: job.ErrConnection, Path: t.Host, Cause: "haul started there, and then did not answer", Remedy: "run the same command again"}
	} else if failure, ok := errors.AsType[*job.Error](w.blocked); ok {
		return w, failure
	} else if l.greeting.NoPort != "" {
		w.blocked = errors.New(l.greeting.NoPort)
	}
	w.rtt, w.local = l.roundTrip(), localFor(w.routes[0])
	return w, nil
}

// localFor returns the local address of a route. It asks the routing table, and sends nothing.
func localFor(route session.Route) netip.Addr {
	socket, err := net.Dial("udp", route.Remote)
	if err != nil {
		return route.Local
	}
	defer socket.Close()
	return cmp.Or(route.Local, socket.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap())
}

type connected struct {
	dataPath
	err error
}

// spares are sockets that connect ahead of their lanes.
type spares struct {
	ready   chan *net.TCPConn
	left    atomic.Int32
	expired <-chan struct{}
}

// connect dials sockets on the first route, and reports each outcome to results. It closes the sockets that no lane takes.
func (l *login) connect(ctx context.Context, routes []session.Route, sockets int, results chan<- connected) {
	ctx, cancel := context.WithTimeout(ctx, spareLimit)
	l.tasks.Go(func() { <-ctx.Done(); cancel() })
	s := &spares{ready: make(chan *net.TCPConn), expired: ctx.Done()}
	s.left.Store(int32(sockets))
	for range sockets {
		l.tasks.Go(func() {
			socket, rtt, err := tcp.DialFrom(ctx, routes[0].Local, routes[0].Remote)
			result := connected{dataPath{routes: routes, rtt: rtt, spares: s}, err}
			if err == nil {
				result.local = socket.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
			}
			results <- result
			select {
			case s.ready <- socket:
			case <-ctx.Done():
				if socket != nil {
					socket.Close()
				}
			}
		})
	}
}

// take returns a spare socket, or nil if there is none.
func (s *spares) take(ctx context.Context) *net.TCPConn {
	if s == nil {
		return nil
	}
	left := s.left.Add(-1)
	if left < 0 {
		return nil
	}
	select {
	case socket := <-s.ready:
		return socket
	case <-s.expired:
	case <-ctx.Done():
	}
	return nil
}
