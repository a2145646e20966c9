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
	"syscall"

	"haul/internal/ftp/ftpwire"
)

const (
	// maxLinks bounds a session's data connections.
	maxLinks = 128
	// firstOpenPort keeps the server from being aimed at a host's services.
	firstOpenPort = 1024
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
	// These may be nil.
	early   *earlyDial
	greeter *greeter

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

func none(*link) bool { return false }

// closeLinks leaves the passive port or the targets.
func (d *channels) closeLinks() {
	if d.greeter != nil {
		d.greeter.close()
		d.greeter = nil
	}
	d.keepOnly(none)
}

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
	d.keepOnly(none)
}

func (d *channels) close() {
	d.closeLinks()
	if d.passive != nil {
		d.passive.Close()
	}
	if d.early != nil {
		d.early.close()
	}
	d.passive, d.targets, d.early, d.broken = nil, nil, nil, false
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

func (c *conversation) listen(ctx context.Context) (port uint16, refusal *reply) {
	c.data.close()
	l, err := c.PassivePorts.ListenTCP(c.local)
	if errors.Is(err, syscall.EADDRINUSE) {
		return 0, replyf(425, "No passive port is free (%v); try again, or have --passive-ports widened", err)
	} else if err != nil {
		return 0, replyf(425, "No passive port can be opened (%v); have the server's --passive-ports and limits checked", err)
	}
	c.meter.turnedAway.Store(nil)
	if c.data.passive = l; c.protect && !c.blockMode {
		c.greetEarly(ctx)
	}
	return l.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

func (c *conversation) listenOnIPv4(ctx context.Context, answer func(hostPort string) *reply) *reply {
	if c.onlyEPSV {
		return errOnlyEPSV
	} else if !c.local.Is4() {
		return &reply{502, "Over IPv6, use EPSV"}
	}
	port, refusal := c.listen(ctx)
	if refusal != nil {
		return refusal
	}
	host := c.PublicAddress.Unmap()
	if !host.Is4() {
		host = c.local
	}
	return answer(ftpwire.FormatHostPort(netip.AddrPortFrom(host, port)))
}

func (c *conversation) pasv(ctx context.Context, _ string) *reply {
	return c.listenOnIPv4(ctx, func(hostPort string) *reply { return replyf(227, "Entering Passive Mode (%s)", hostPort) })
}

func (c *conversation) spas(ctx context.Context, _ string) *reply {
	return c.listenOnIPv4(ctx, func(hostPort string) *reply { return multiline(229, "Entering Striped Passive Mode", hostPort, "End") })
}

func (c *conversation) epsv(ctx context.Context, arg string) *reply {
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
	port, refusal := c.listen(ctx)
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
	if c.data.targets = targets; c.blockMode && len(targets) == 1 && !c.protect && !c.mustProtect() {
		c.dialEarly(ctx)
	}
	return &reply{200, "OK"}
}

func (c *conversation) isClient(host netip.Addr) bool {
	return host.WithZone("") == c.client.WithZone("")
}

func (c *conversation) allowed(ctx context.Context, host netip.Addr) bool {
	return c.isClient(host) || c.AllowPeer(ctx, host)
}
