package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

const (
	// connectLimit is how long connecting may take. The TLS handshake then gets as long again.
	connectLimit = 10 * time.Second
	// synRetransmit is what a lost packet adds to the round trip that TCP's handshake measures.
	synRetransmit = time.Second
	// A connection that takes crowdedDelay longer than its round trip shows that many clients want the server, or this host's processors.
	crowdedDelay = 200 * time.Millisecond
	// crowdedTries is how many times Dial tries to log in to such a server.
	crowdedTries = 4
)

// Dial connects and logs in. It returns as soon as the server has proved its
// key, so it is Receive that reports a refused login. The caller must call Run.
func Dial(ctx context.Context, o DialOptions) (*Client, error) {
	if cached := o.Cache.take(ctx, &o); cached != nil {
		return o.Cache.resume(ctx, o, cached)
	}
	toldToWait := o.Crowded
	for try := 1; ; try++ {
		began := time.Now()
		c, err := o.dial(ctx)
		if err == nil {
			return c, nil
		}
		// A server with a full queue holds a connection for a while, and then drops it.
		o.Crowded = o.Crowded || !timedOut(err) && time.Since(began) >= crowdedDelay
		if toldToWait && unanswered(err) {
			err = busyError("it has not answered the login")
		}
		if try == crowdedTries || !o.Crowded || !unanswered(err) || ctx.Err() != nil {
			return nil, dialError(ctx, o.Routes[0].Remote, err)
		}
	}
}

// unanswered is true for a connection that timed out or was dropped, and never for one that was refused.
func unanswered(err error) bool {
	return timedOut(err) || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// dial makes one attempt to log in. It sets o.Crowded if connecting is slow.
func (o *DialOptions) dial(ctx context.Context) (*Client, error) {
	route := o.Routes[0]
	socket, rtt, err := o.connectControl(ctx, route)
	if err != nil {
		return nil, err
	}
	handshakeCtx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	host, _, _ := net.SplitHostPort(cmp.Or(o.Server, route.Remote))
	conn := newLoginConn(socket, o.Login.TLS(host))
	stream := newControlStream(conn.secure, socket)
	c, err := newClient(*o, stream, rtt)
	if err != nil {
		socket.Close()
		return nil, err
	}
	c.sameHost, c.hello.Keep = tcp.SameHost(socket), o.Cache != nil
	c.skipReplies = sync.OnceValue(func() error { return c.awaitAnswer(conn, stream) })
	c.openTCP(ctx) // The lanes connect during the login, so that all are ready together.
	err = c.makeOffer()
	if err == nil {
		err = conn.explain(c.login(handshakeCtx, conn))
	}
	if err == nil && o.Cache != nil {
		disarm := context.AfterFunc(ctx, func() { socket.Close() }) // The login may wait in the server's queue.
		err = o.Cache.adopt(c)
		disarm()
	}
	if err != nil {
		for _, d := range c.tcp {
			d.close()
		}
		closeEndpoints(c.endpoints)
		c.lanes.close()
		socket.Close()
		return nil, err
	}
	c.describePath(socket)
	return c, nil
}

func (o *DialOptions) connectControl(ctx context.Context, route Route) (*net.TCPConn, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	socket, timing, err := tcp.DialTimed(ctx, route.Local, route.Remote)
	o.Crowded = o.Crowded || timing.Delay >= crowdedDelay || timing.RoundTrip >= synRetransmit
	if err == nil && timing.RoundTrip >= synRetransmit {
		// The round trip sizes the whole session, so a doubtful one is worth measuring again.
		socket.Close()
		return tcp.DialFrom(ctx, route.Local, route.Remote)
	}
	return socket, timing.RoundTrip, err
}

// login sends each flight of commands without waiting for the replies, since it can predict them.
func (c *Client) login(ctx context.Context, conn *loginConn) error {
	if err := conn.handshake(ctx); err != nil {
		return err
	}
	login := c.options.Login
	secret, err := login.Secret(conn.secure.ConnectionState())
	if err != nil {
		return err
	}
	c.remeasureRTT(conn.TCPConn)
	hello := c.hello
	hello.TokenSecret, hello.User, hello.Password = secret, login.User, login.Password
	flight := bytes.NewBufferString("FEAT\r\n" + wire.ControlCommand + "\r\n")
	if err := wire.AppendFrame(flight, &wire.Message{Hello: &hello}); err != nil {
		return err
	}
	_, err = conn.secure.Write(flight.Bytes())
	return err
}

// awaitAnswer returns once the server has begun to answer the login.
// Until then the server has done nothing, and may still drop the client because it is busy.
func (c *Client) awaitAnswer(conn *loginConn, stream *controlStream) error {
	err := awaitSwitch(patientReader{c.Session})
	if err == nil {
		_, err = stream.in.Peek(1) // The last read has set the deadline.
	}
	slow := time.Since(c.meter.started) >= crowdedDelay+3*c.rtt
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return silenceError(c.patience)
	case (c.crowded || slow) && conn.tail.ended:
		return busyError("it has dropped the login")
	}
	return conn.explain(connectionLost(err))
}

// remeasureRTT is called after the TLS handshake, because the TCP handshake may have waited for ARP or in a queue.
func (c *Client) remeasureRTT(socket *net.TCPConn) {
	c.rtt = min(c.rtt, cmp.Or(tcp.LeastRoundTrip(socket), c.rtt))
	c.hello.RTT = c.rtt
}

func (c *Client) describePath(socket *net.TCPConn) {
	c.options.Tuned(fmt.Sprintf("round trip %v, congestion control %s", c.rtt.Round(10*time.Microsecond), tcp.Congestion(socket)))
}
