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
	// lanelessLimit, plus some round trips, is how long a job goes without a lane before its data takes the tunnel.
	lanelessLimit = 3 * time.Second
	// proofLimit is how long a lane has to prove its session's secret, and maxUnproved is how many lanes may try at once.
	proofLimit  = 15 * time.Second
	maxUnproved = 4 * negotiate.MaxLanes

	openPorts = "open a range of TCP ports in the firewalls on the way, and give it with --ports"
)

// Tunnel is a private channel to a peer that the user has already logged in to, such as an ssh connection.
type Tunnel struct {
	// Control is the control connection. It reports the addresses of the first route as its own.
	Control net.Conn
	RTT     time.Duration
	// Blocked, unless nil, is why TCP does not connect on the first route.
	Blocked error
	// Socket returns a connection on that route that was made in advance, or nil.
	Socket func(context.Context) *net.TCPConn
	// Lane opens a stream that the peer gives to JoinThrough.
	Lane func(session wire.SessionID, lane uint32) io.ReadWriteCloser

	// only says that the user wants no other lanes.
	only bool
}

// tunnelName is what users call the tunnel, as a transport and as a path.
const tunnelName = negotiate.SSH

var tunnelGroup = groupKey{tunnelName, tunnelName}

// DialThrough is Dial with the control connection in a tunnel, which it takes over. The tunnel also
// carries the data while no other lane does, unless the user has named another transport.
func DialThrough(ctx context.Context, o DialOptions, t Tunnel) (*Client, error) {
	c, err := newClient(o, t.Control, t.RTT)
	direct := c.wantsTCP()
	if direct && t.Blocked != nil && len(o.Routes) == 1 {
		direct = false
		if o.Transport != "" {
			err = &TransportError{Transport: negotiate.TCP, Reason: fmt.Sprintf("%v; %s", t.Blocked, openPorts)}
		}
	}
	if err != nil {
		t.Control.Close()
		return nil, err
	}
	t.only = o.Transport == tunnelName
	if t.only {
		c.options.Transport = negotiate.TCP // The login must name a transport, and every server has this one.
	}
	c.tunnel, c.sameHost = &t, c.peer.Addr().IsLoopback() || c.peer.Addr() == c.LocalAddr()
	if err := c.sendHello(); err != nil {
		return nil, err
	}
	if direct {
		c.openTCP(ctx)
	}
	o.Tuned(fmt.Sprintf("round trip %v, logged in through ssh", c.rtt.Round(10*time.Microsecond)))
	return c, nil
}

// maintainTunnel opens a lane in the tunnel whenever the session has had no lane for a while, until ctx ends.
func (c *Client) maintainTunnel(ctx context.Context) {
	t := c.tunnel
	if c.options.Transport != "" && !t.only {
		return
	}
	patience := lanelessLimit + 10*c.rtt
	if len(c.tcp) == 0 {
		patience = 0
	}
	ticker := c.NewTicker(maintainEvery)
	for lastHadLane, userKnows := time.Now(), t.only; ; {
		if c.Lanes() > 0 {
			lastHadLane = time.Now()
		} else if time.Since(lastHadLane) >= patience {
			id := c.newLaneID()
			c.Attach(tunnelName, tunnelName, id, transport.OverStream(t.Lane(c.hello.Session, id)))
			if !userKnows {
				why := cmp.Or(t.Blocked, *cmp.Or(c.lastLaneFailure.Load(), new(errors.New("none came through"))))
				c.options.Notice(fmt.Sprintf("no direct lane can be made (%s), so the data goes through ssh, which is slower; %s", Reason(why), openPorts))
				userKnows = true
			}
		}
		if !ticker.Wait(ctx) {
			return
		}
	}
}

// JoinThrough is Join for a stream of the tunnel, which needs no proof.
func (r *Registry) JoinThrough(ctx context.Context, id wire.SessionID, lane uint32, stream io.ReadWriteCloser) {
	meeting, leave := r.enter(id)
	defer leave()
	select {
	case <-meeting.ready:
		meeting.session.Attach(tunnelName, tunnelName, lane, transport.OverStream(stream))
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
		if err != nil && ctx.Err() == nil { // The process may have run out of descriptors.
			time.Sleep(maintainEvery)
		}
	}
}

func (r *Registry) admit(ctx context.Context, socket *net.TCPConn) {
	ctx, cancel := context.WithTimeout(ctx, proofLimit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	tcp.Tune(socket)
	_, _ = fmt.Fprintf(socket, "220 %s\r\n", wire.Greeting) // If this fails, so does the next read.
	line, _ := readLine(socket, wire.LaneCommand)
	text, named := strings.CutPrefix(line, wire.LaneCommand+" ")
	id, err := hex.DecodeString(text)
	inTime := stop()
	if inTime && named && err == nil && len(id) == len(wire.SessionID{}) {
		r.Join(ctx, wire.SessionID(id), &tcp.Conn{TCPConn: socket})
	} else {
		socket.Close()
	}
}
