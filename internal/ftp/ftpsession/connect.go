package ftpsession

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/store"
	"haul/internal/transport/tcp"
)

const (
	dialLimit = 30 * time.Second
	// secondTry is how long a stream awaits another connection, once one from its client has failed at TLS.
	// lftp drops a connection that it no longer needs, and then waits for its transfer's reply.
	secondTry = 3 * time.Second
)

// checkChannels refuses a transfer that could get no connection.
func (c *conversation) checkChannels(sending bool) error {
	switch d := &c.data; {
	case c.mustProtect() && !c.protect:
		return &reply{521, clearRefused}
	case d.passive == nil && d.targets == nil:
		return &reply{425, "Use EPSV, PASV or PORT first"}
	case c.blockMode && sending != (d.targets != nil):
		return &reply{425, "In MODE E the sender connects: use PORT to download and PASV to upload, or else MODE S"}
	case !c.blockMode && len(d.targets) > 1:
		return &reply{425, "Stripes need MODE E"}
	}
	return nil
}

// secure takes a socket over.
func (c *conversation) secure(ctx context.Context, socket *net.TCPConn) (SecureConn, error) {
	if !c.protect {
		return socket, nil
	}
	return c.Secure(ctx, socket)
}

// connect returns the links that a sender, or a stream, is to use.
func (c *conversation) connect(ctx context.Context) ([]*link, error) {
	var err error
	switch d := &c.data; {
	case d.greeter != nil:
		defer context.AfterFunc(ctx, d.greeter.cancel)()
		err = d.greeter.Wait()
	case len(d.open()) > 0:
	case d.passive != nil:
		err = c.acceptOne(ctx)
	default:
		err = c.dial(ctx)
	}
	links := c.data.open()
	if err == nil && len(links) == 0 {
		err = cmp.Or(context.Cause(ctx), error(errDeparted)) // the session's end may reach the greeter first
	}
	return links, err
}

// linksPerStripe is fewer than the client has asked for, if that is too many.
func (c *conversation) linksPerStripe() int {
	if !c.blockMode {
		return 1
	}
	return min(c.parallelism, maxLinks/len(c.data.targets))
}

func (c *conversation) dial(ctx context.Context) error {
	each, early := c.linksPerStripe(), c.data.early
	if early != nil {
		defer context.AfterFunc(ctx, early.cancel)()
		if c.blockMode {
			each = max(each, cap(early.sockets)) // the receiver expects an end on each
		}
	}
	var dialling errgroup.Group
	for i := range each * len(c.data.targets) {
		dialling.Go(func() (err error) {
			var socket *net.TCPConn
			if early != nil {
				socket = <-early.sockets
			}
			if socket == nil {
				if socket, err = c.dialSocket(ctx, c.data.targets[i/each]); err != nil {
					return replyf(425, "Cannot open a data connection (%v); behind NAT or a firewall, use passive mode and MODE S", err)
				}
			}
			conn, err := c.secure(ctx, socket)
			if err != nil {
				return replyf(425, "TLS failed on a data connection: %v", err)
			}
			c.data.add(conn, i/each)
			return nil
		})
	}
	return dialling.Wait()
}

func (c *conversation) dialSocket(ctx context.Context, target netip.AddrPort) (*net.TCPConn, error) {
	var from netip.Addr
	if c.isClient(target.Addr()) { // which expects the address that it has reached
		target, from = netip.AddrPortFrom(c.client, target.Port()), c.local
	}
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	socket, _, err := tcp.DialFrom(ctx, from, target.String())
	return socket, err
}

// earlyDial saves a round trip. In MODE E a download must follow PORT, and its connections are made while it is asked for.
type earlyDial struct {
	sockets chan *net.TCPConn // closed once all attempts have ended
	cancel  context.CancelFunc
}

func (c *conversation) dialEarly(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	target, sockets := c.data.targets[0], make(chan *net.TCPConn, c.linksPerStripe())
	c.data.early = &earlyDial{sockets, cancel}
	go func() {
		defer close(sockets)
		store.Each(cap(sockets), cap(sockets), func(int) {
			if socket, err := c.dialSocket(ctx, target); err == nil { // or else the transfer tries, and reports
				sockets <- socket
			}
		})
	}()
}

func (e *earlyDial) close() {
	e.cancel()
	for unused := range e.sockets {
		_ = unused.SetLinger(0) // if it is accepted later, its end must not pass for an empty file
		unused.Close()
	}
}

// greeter takes a protected stream's connection while its transfer is still being asked for.
// That saves a round trip, and curl reads no reply until its handshake is answered or a timer ends.
type greeter struct {
	errgroup.Group
	cancel context.CancelFunc
}

func (c *conversation) greetEarly(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	c.data.greeter = &greeter{cancel: cancel}
	c.data.greeter.Go(func() error { return c.acceptOne(ctx) })
}

func (c *conversation) acceptOne(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var taken atomic.Bool
	return c.accept(ctx, true, func(conn SecureConn) {
		if taken.Swap(true) {
			conn.Close()
		} else {
			c.data.add(conn, 0)
		}
		stop()
	})
}

// accept hands over the connections to the passive port, each in a goroutine of its own, until ctx
// ends and they have returned. One from a stranger, or one that fails at TLS, is closed.
// Only a stream ends for that, if it was the client's and no other follows within secondTry.
func (c *conversation) accept(ctx context.Context, stream bool, use func(SecureConn)) error {
	listener := c.data.passive
	_ = listener.SetDeadline(time.Time{}) // if it is closed, Accept says so
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	group.Go(func() {
		<-ctx.Done()
		_ = listener.SetDeadline(time.Now())
	})
	awaitSecondTry := func() {
		if _ = listener.SetDeadline(time.Now().Add(secondTry)); ctx.Err() != nil {
			_ = listener.SetDeadline(time.Now())
		}
	}
	for handshakes := make(chan struct{}, maxLinks); ; {
		socket, err := listener.AcceptTCP()
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && ctx.Err() != nil {
			return nil
		} else if ok && timeout.Timeout() && len(handshakes) > 0 {
			awaitSecondTry()
			continue
		} else if ok && timeout.Timeout() {
			return &reply{425, "TLS failed on the data connection, and no other came"}
		} else if err != nil {
			return replyf(425, "Cannot accept a data connection: %v", err)
		}
		host := hostOf(socket.RemoteAddr())
		if !c.allowed(ctx, host) || len(handshakes) == maxLinks {
			c.meter.turnAway(host.String() + " was turned away, as it is neither the client nor a --peer")
			socket.Close()
			continue
		}
		tcp.Tune(socket)
		handshakes <- struct{}{}
		group.Go(func() {
			conn, err := c.secure(ctx, socket)
			if <-handshakes; err != nil {
				c.meter.turnAway("TLS failed on a data connection: " + err.Error())
				if stream && c.isClient(host) {
					awaitSecondTry()
				}
			} else {
				use(conn)
			}
		})
	}
}
