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

// checkReady refuses a transfer that could get no connection.
func (d *dataConns) checkReady(sending bool) error {
	switch {
	case d.mustProtect() && !d.protect:
		return &reply{521, clearRefused}
	case d.passive == nil && d.targets == nil:
		return &reply{425, "Use EPSV, PASV or PORT first"}
	case d.blockMode && sending != (d.targets != nil):
		return &reply{425, "In MODE E the sender connects: use PORT to download and PASV to upload, or else MODE S"}
	case !d.blockMode && len(d.targets) > 1:
		return &reply{425, "Stripes need MODE E"}
	}
	return nil
}

// secure takes a socket over, and runs TLS on it if the client has asked for that.
func (d *dataConns) secure(ctx context.Context, socket *net.TCPConn) (SecureConn, error) {
	if !d.protect {
		return socket, nil
	}
	return d.session.Secure(ctx, socket)
}

// connect returns the links for any transfer but an upload in MODE E, whose links come while it runs.
func (d *dataConns) connect(ctx context.Context) ([]*link, error) {
	var err error
	switch {
	case d.earlyAccept != nil:
		err = d.earlyAccept.wait(ctx)
	case len(d.open()) > 0:
	case d.passive != nil:
		err = d.acceptOne(ctx, nil)
	default:
		err = d.dial(ctx)
	}
	links := d.open()
	if err == nil && len(links) == 0 {
		err = cmp.Or(context.Cause(ctx), error(errClientLeft)) // The end of the session may have cancelled the early accept before it cancels ctx.
	}
	return links, err
}

// linksPerStripe is how many connections the client has asked for, up to the limit.
func (d *dataConns) linksPerStripe() int {
	if !d.blockMode {
		return 1
	}
	return min(d.parallelism, maxLinks/len(d.targets))
}

func (d *dataConns) dial(ctx context.Context) error {
	each, early := d.linksPerStripe(), d.earlyDial
	if early != nil {
		defer context.AfterFunc(ctx, early.cancel)()
		if d.blockMode {
			each = max(each, cap(early.sockets)) // The receiver expects an end marker on each connection.
		}
	}
	var dialling errgroup.Group
	for i := range each * len(d.targets) {
		dialling.Go(func() (err error) {
			var socket *net.TCPConn
			if early != nil {
				socket = <-early.sockets
			}
			if socket == nil {
				socket, err = d.dialSocket(ctx, d.targets[i/each])
				if err != nil {
					return replyf(425, "Cannot open a data connection (%v); behind NAT or a firewall, use passive mode and MODE S", err)
				}
			}
			conn, err := d.secure(ctx, socket)
			if errors.Is(err, ErrUnresumed) {
				return errUnresumed
			} else if err != nil {
				return replyf(425, "TLS failed on a data connection: %v", err)
			}
			d.add(conn, i/each)
			return nil
		})
	}
	return dialling.Wait()
}

func (d *dataConns) dialSocket(ctx context.Context, target netip.AddrPort) (*net.TCPConn, error) {
	var from netip.Addr
	if d.isClient(target.Addr()) { // The client expects the connection from the address that it has dialled.
		target, from = netip.AddrPortFrom(d.client, target.Port()), d.local
	}
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	socket, _, err := tcp.DialFrom(ctx, from, target.String())
	return socket, err
}

// earlyDial makes the connections of a download in MODE E before the download is asked for, which saves a round trip. In
// that mode only a download can follow PORT.
type earlyDial struct {
	sockets chan *net.TCPConn // It is closed once all attempts have ended.
	cancel  context.CancelFunc
}

func (d *dataConns) dialEarly(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	target, sockets := d.targets[0], make(chan *net.TCPConn, d.linksPerStripe())
	d.earlyDial = &earlyDial{sockets, cancel}
	go func() {
		defer close(sockets)
		async.Each(cap(sockets), cap(sockets), func(int) {
			if socket, err := d.dialSocket(ctx, target); err == nil { // After a failure the transfer dials again, and reports the error.
				sockets <- socket
			}
		})
	}()
}

func (e *earlyDial) close() {
	e.cancel()
	for unused := range e.sockets {
		_ = unused.SetLinger(0) // A reset keeps a client that accepts it later from seeing an empty file.
		unused.Close()
	}
}
