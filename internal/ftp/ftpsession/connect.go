package ftpsession

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/async"
	"haul/internal/transport/tcp"
)

const dialLimit = 30 * time.Second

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
		err = d.greeter.wait(ctx)
	case len(d.open()) > 0:
	case d.passive != nil:
		err = c.acceptOne(ctx, nil)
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
			if errors.Is(err, ErrUnresumed) {
				return errUnresumed
			} else if err != nil {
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
		async.Each(cap(sockets), cap(sockets), func(int) {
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
