package session

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"haul/internal/transport"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/negotiate"
)

const (
	// lanelessLimit, beyond some round trips, is how long a job goes without a lane before its data takes the tunnel.
	lanelessLimit = 3 * time.Second
	// proofLimit is how long a lane has to prove its session's secret, and maxUnproved how many may be at it.
	proofLimit  = 15 * time.Second
	maxUnproved = 4 * negotiate.MaxLanes

	openPorts = "open a range of TCP ports in the firewalls on the way, and give it with --ports"
)

// Tunnel is a private channel to a peer that has been logged in to, such as ssh's.
type Tunnel struct {
	// Control has the addresses of the first route.
	Control net.Conn
	RTT     time.Duration
	// Blocked, unless nil, is why TCP does not connect on the first route.
	Blocked error
	// Socket returns a connection on that route that was made ahead, or nil.
	Socket func(context.Context) *net.TCPConn
	// Lane opens a stream that the peer gives to JoinThrough.
	Lane func(session wire.SessionID, lane uint32) io.ReadWriteCloser

	// only says that the user wants no other lanes.
	only bool
}

// DialThrough is Dial with the control connection in a tunnel, which it owns. That also carries
// the data for as long as no other lane does, unless a transport other than negotiate.SSH is named.
func DialThrough(ctx context.Context, o DialOptions, t Tunnel) (*Session, error) {
	d, s, err := newDialer(o, t.Control, t.RTT)
	d.tunnel, d.sameHost = &t, d.peer.Addr().IsLoopback() || d.peer.Addr() == s.LocalAddr()
	direct := d.wantsTCP()
	if t.only = o.Transport == negotiate.SSH; t.only {
		d.Transport = negotiate.TCP // the peer is asked for nothing more
	}
	if direct && t.Blocked != nil && len(o.Routes) == 1 {
		if direct = false; o.Transport != "" {
			err = cannotUse(negotiate.TCP, fmt.Errorf("%w; %s", t.Blocked, openPorts))
		}
	}
	if err == nil {
		err = d.offer(s, s.LocalAddr())
	}
	if err != nil {
		t.Control.Close()
		return nil, err
	}
	_ = s.Send(&wire.Message{Hello: &d.hello}) // it is far below a frame's limit
	if direct {
		d.openTCP(ctx, s)
	}
	o.Tuned(fmt.Sprintf("round trip %v, logged in through ssh", s.rtt.Round(10*time.Microsecond)))
	return s, nil
}

// connect makes a lane's socket.
func (d *dialer) connect(ctx context.Context, route Route, path string) (socket *net.TCPConn, err error) {
	if d.tunnel != nil && path == mainPath {
		socket = d.tunnel.Socket(ctx)
	}
	if socket == nil {
		socket, _, err = tcp.DialFrom(ctx, route.Local, route.Remote)
	}
	return socket, err
}

// tendTunnel keeps a lane in the tunnel from when there has been no other for a while, until ctx ends.
func (d *dialer) tendTunnel(ctx context.Context, s *Session) {
	t := d.tunnel
	if d.Transport != "" && !t.only {
		return
	}
	patience := lanelessLimit + 10*s.rtt
	if len(d.tcp) == 0 {
		patience = 0
	}
	ticker := time.NewTicker(tendEvery)
	defer ticker.Stop()
	for had, told := time.Now(), t.only; ; {
		if s.Lanes() > 0 {
			had = time.Now()
		} else if time.Since(had) >= patience {
			id := d.lastID.Add(1)
			s.Attach(negotiate.SSH, negotiate.SSH, id, transport.OverStream(t.Lane(d.hello.Session, id)))
			if why := cmp.Or(t.Blocked, *cmp.Or(d.lastFailure.Load(), new(errors.New("none came through")))); !told {
				d.Notice(fmt.Sprintf("no direct lane can be made (%s), so the data goes through ssh, which is slower; %s", reason(why), openPorts))
				told = true
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// JoinThrough is Join for a stream of the tunnel, which needs no proof.
func (r *Registry) JoinThrough(ctx context.Context, id wire.SessionID, lane uint32, stream io.ReadWriteCloser) {
	meeting, leave := r.enter(id)
	defer leave()
	select {
	case <-meeting.ready:
		meeting.session.Attach(negotiate.SSH, negotiate.SSH, lane, transport.OverStream(stream))
	case <-ctx.Done():
		stream.Close()
	case <-time.After(proofLimit):
		stream.Close()
	}
}

// ServeLanes takes TCP lanes, and no logins, until ctx ends. It owns the listener.
func (r *Registry) ServeLanes(ctx context.Context, listener *net.TCPListener) {
	var proving sync.WaitGroup
	defer proving.Wait()
	context.AfterFunc(ctx, func() { listener.Close() })
	for room := make(chan struct{}, maxUnproved); ctx.Err() == nil; {
		room <- struct{}{}
		socket, err := listener.AcceptTCP()
		proving.Go(func() {
			defer func() { <-room }()
			if err == nil {
				r.admit(ctx, socket)
			}
		})
		if err != nil && ctx.Err() == nil { // descriptors may have run out
			time.Sleep(tendEvery)
		}
	}
}

func (r *Registry) admit(ctx context.Context, socket *net.TCPConn) {
	ctx, cancel := context.WithTimeout(ctx, proofLimit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	tcp.Tune(socket)
	_, _ = fmt.Fprintf(socket, "220 %s\r\n", wire.Greeting) // reading fails too
	line, _ := readLine(socket, wire.LaneCommand)
	text, named := strings.CutPrefix(line, wire.LaneCommand+" ")
	if id, err := hex.DecodeString(text); stop() && named && err == nil && len(id) == len(wire.SessionID{}) {
		r.Join(ctx, wire.SessionID(id), &tcp.Conn{TCPConn: socket})
	} else {
		socket.Close()
	}
}

// Reason is a network error without the addresses, which the user knows.
func Reason(err error) string { return reason(err) }
