package ftpsession

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/ftp/ftpwire"
	"haul/internal/transport/tcp"
)

const (
	// maxLinks bounds a session's data connections.
	maxLinks = 128
	// firstOpenPort keeps the server from being aimed at a host's services.
	firstOpenPort = 1024
	dialLimit     = 30 * time.Second
)

// link is a data connection, in the clear or not.
type link struct {
	SecureConn
	// stripe is the index of the target that it was dialled to.
	stripe int
}

// channels are where data connections come from: a passive port or targets, or neither.
type channels struct {
	passive *net.TCPListener
	targets []netip.AddrPort

	mu    sync.Mutex
	links []*link // in MODE E they stay for the next transfer
	// broken says that the links were closed under a transfer, which may add no more.
	broken bool
}

// add takes a connection over, and returns nil if it has closed it.
func (d *channels) add(conn SecureConn, stripe int) *link {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.broken || len(d.links) == maxLinks {
		conn.Close()
		return nil
	}
	l := &link{conn, stripe}
	d.links = append(d.links, l)
	return l
}

func (d *channels) open() []*link {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.links)
}

// keepOnly closes the other links.
func (d *channels) keepOnly(keep func(*link) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.links = slices.DeleteFunc(d.links, func(l *link) bool {
		if keep(l) {
			return false
		}
		l.Close()
		return true
	})
}

func (d *channels) closeLinks() { d.keepOnly(func(*link) bool { return false }) }

// breakLinks resets the connections, so that a receiver cannot take their end for the file's.
func (d *channels) breakLinks() {
	d.mu.Lock()
	d.broken = true
	for _, l := range d.links {
		if socket, ok := l.SecureConn.(*net.TCPConn); ok {
			_ = socket.SetLinger(0)
		}
	}
	d.mu.Unlock()
	d.closeLinks()
}

func (d *channels) close() {
	d.closeLinks()
	if d.passive != nil {
		d.passive.Close()
	}
	d.passive, d.targets, d.broken = nil, nil, false
}

// endTransfer keeps MODE E's channels only after a success. Blocks do not name their
// file, so after a failure those of a pipelined transfer would land in the wrong one.
func (c *conversation) endTransfer(answer *reply) {
	c.restart, c.allocated = nil, 0
	if !c.blockMode || answer.code != 226 || c.data.broken {
		c.data.close()
	}
}

var errOnlyEPSV = &reply{503, "After EPSV ALL, only EPSV is allowed"}

func (c *conversation) listen() (port uint16, refusal *reply) {
	c.data.close()
	l, err := c.PassivePorts.ListenTCP(c.local)
	if err != nil {
		return 0, replyf(425, "No passive port is free (%v); try again, or have --passive-ports widened", err)
	}
	c.data.passive = l
	return l.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

func (c *conversation) listenOnIPv4(answer func(hostPort string) *reply) *reply {
	if c.onlyEPSV {
		return errOnlyEPSV
	} else if !c.local.Is4() {
		return &reply{502, "Over IPv6, use EPSV"}
	}
	port, refusal := c.listen()
	if refusal != nil {
		return refusal
	}
	host := c.PublicAddress.Unmap()
	if !host.Is4() {
		host = c.local
	}
	return answer(ftpwire.FormatHostPort(netip.AddrPortFrom(host, port)))
}

func (c *conversation) pasv(context.Context, string) *reply {
	return c.listenOnIPv4(func(hostPort string) *reply { return replyf(227, "Entering Passive Mode (%s)", hostPort) })
}

func (c *conversation) spas(context.Context, string) *reply {
	return c.listenOnIPv4(func(hostPort string) *reply { return multiline(229, "Entering Striped Passive Mode", hostPort, "End") })
}

func (c *conversation) epsv(_ context.Context, arg string) *reply {
	family := "2"
	if c.local.Is4() {
		family = "1"
	}
	if word, _ := keyword(arg); word == "ALL" {
		c.onlyEPSV = true
		return &reply{200, "OK"}
	} else if word != "" && word != family {
		return replyf(522, "Use the control connection's network protocol (%s)", family)
	}
	port, refusal := c.listen()
	return cmp.Or(refusal, replyf(229, "Entering Extended Passive Mode (|||%d|)", port))
}

func (c *conversation) port(ctx context.Context, arg string) *reply {
	return c.aim(ctx, ftpwire.ParseHostPort, arg)
}

func (c *conversation) eprt(ctx context.Context, arg string) *reply {
	return c.aim(ctx, ftpwire.ParseExtended, strings.TrimSpace(arg))
}

func (c *conversation) spor(ctx context.Context, arg string) *reply {
	if strings.Contains(arg, "|") {
		return c.aim(ctx, ftpwire.ParseExtended, strings.Fields(arg)...)
	}
	return c.aim(ctx, ftpwire.ParseHostPort, strings.Fields(arg)...)
}

// aim connects to nothing before a transfer.
func (c *conversation) aim(ctx context.Context, parse func(string) (netip.AddrPort, error), texts ...string) *reply {
	if c.onlyEPSV {
		return errOnlyEPSV
	}
	if c.data.close(); len(texts) == 0 || len(texts) > maxLinks {
		return replyf(501, "Name from 1 to %d addresses", maxLinks)
	}
	var targets []netip.AddrPort
	for _, text := range texts {
		target, err := parse(text)
		switch {
		case err != nil:
			return replyf(501, "%v", err)
		case target.Port() < firstOpenPort:
			return replyf(504, "The server connects to no port below %d; choose another, or use passive mode", firstOpenPort)
		case !c.allowed(ctx, target.Addr()):
			return replyf(504, "%v is not your address, %v; use passive mode, or have the server's operator name it with --peer", target.Addr(), c.client)
		}
		targets = append(targets, target)
	}
	c.data.targets = targets
	return &reply{200, "OK"}
}

func (c *conversation) isClient(host netip.Addr) bool {
	return host.WithZone("") == c.client.WithZone("")
}

func (c *conversation) allowed(ctx context.Context, host netip.Addr) bool {
	return c.isClient(host) || c.Peers.Allow(ctx, host)
}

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
	switch {
	case len(c.data.open()) > 0:
	case c.data.passive != nil:
		accepting, stop := context.WithCancel(ctx)
		var first sync.Once
		err = c.accept(accepting, func(conn SecureConn) {
			taken := false
			if first.Do(func() { c.data.add(conn, 0); taken = true }); !taken {
				conn.Close()
			}
			stop()
		})
		stop()
	default:
		err = c.dial(ctx)
	}
	links := c.data.open()
	if err == nil && len(links) == 0 {
		err = context.Cause(ctx)
	}
	return links, err
}

func (c *conversation) dial(ctx context.Context) error {
	each := 1
	if c.blockMode {
		each = min(c.parallelism, maxLinks/len(c.data.targets))
	}
	var dialling errgroup.Group
	for i := range each * len(c.data.targets) {
		dialling.Go(func() error { return c.dialStripe(ctx, i/each) })
	}
	return dialling.Wait()
}

func (c *conversation) dialStripe(ctx context.Context, stripe int) error {
	target, from := c.data.targets[stripe], netip.Addr{}
	if c.isClient(target.Addr()) { // which expects the address that it has reached
		target, from = netip.AddrPortFrom(c.client, target.Port()), c.local
	}
	dialling, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	socket, _, err := tcp.DialFrom(dialling, from, target.String())
	if err != nil {
		return replyf(425, "Cannot open a data connection (%v); behind NAT or a firewall, use passive mode and MODE S", err)
	}
	conn, err := c.secure(ctx, socket)
	if err != nil {
		return replyf(425, "TLS failed on a data connection: %v", err)
	}
	c.data.add(conn, stripe)
	return nil
}

// accept hands over the connections to the passive port, each in a goroutine of its own, until ctx
// ends and they have returned. One from a stranger, or one that fails at TLS, is closed and harms nothing.
func (c *conversation) accept(ctx context.Context, use func(SecureConn)) error {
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
	for handshakes := make(chan struct{}, maxLinks); ; {
		socket, err := listener.AcceptTCP()
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return replyf(425, "Cannot accept a data connection: %v", err)
		}
		if host := hostOf(socket.RemoteAddr()); !c.allowed(ctx, host) || len(handshakes) == maxLinks {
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
			} else {
				use(conn)
			}
		})
	}
}
