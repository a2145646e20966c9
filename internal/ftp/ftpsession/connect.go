package ftpsession

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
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

var errNoSecondTry = &reply{425, "TLS failed on the data connection, and no other came"}

// acceptOne takes a stream's connection. It gives up if one of the client's fails at TLS, and no other follows within secondTry.
func (c *conversation) acceptOne(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var patience *time.Timer
	patience = time.AfterFunc(math.MaxInt64, func() {
		if c.handshakes.Load() > 0 {
			patience.Reset(secondTry)
		} else {
			stop(errNoSecondTry)
		}
	})
	defer patience.Stop()
	var taken atomic.Bool
	err := c.accept(ctx, func(conn SecureConn) {
		if taken.Swap(true) {
			conn.Close()
		} else {
			c.data.add(conn, 0)
		}
		stop(nil)
	}, func(from netip.Addr) {
		if c.isClient(from) {
			patience.Reset(secondTry)
		}
	})
	if errors.Is(context.Cause(ctx), errNoSecondTry) {
		return errNoSecondTry
	}
	return err
}

// accept hands over the connections to the passive port, each in a goroutine of its own, until ctx
// ends and they have returned. One from a stranger is closed, and so is one that has failed at TLS.
func (c *conversation) accept(ctx context.Context, use func(SecureConn), failed func(from netip.Addr)) error {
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
	for {
		socket, err := listener.AcceptTCP()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		} else if err != nil {
			return replyf(425, "Cannot accept a data connection: %v", err)
		}
		host := hostOf(socket.RemoteAddr())
		if !c.allowed(ctx, host) || c.handshakes.Load() == maxLinks {
			c.meter.turnAway(host.String() + " was turned away, as it is neither the client nor a --peer")
			socket.Close()
			continue
		}
		tcp.Tune(socket)
		c.handshakes.Add(1)
		group.Go(func() {
			conn, err := c.secure(ctx, socket)
			if c.handshakes.Add(-1); err != nil {
				c.meter.turnAway("TLS failed on a data connection: " + err.Error())
				failed(host)
			} else {
				use(conn)
			}
		})
	}
}
