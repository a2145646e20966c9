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
	"sync/atomic"
	"syscall"

	"haul/internal/ftp/ftpwire"
)

const (
	// maxLinks bounds a session's data connections.
	maxLinks = 128
	// firstOpenPort is the lowest port that the server dials, so that a client cannot aim it at a host's services.
	firstOpenPort = 1024
)

// link is a data connection, in the clear or not.
type link struct {
	SecureConn
	// stripe is the index of the target that it was dialled to.
	stripe int
}

// dataConns makes and keeps a session's data connections. They come from a passive port or from dialling targets.
// The command that runs owns all but the last group of fields. Whatever changes those first ends the goroutines that read them.
type dataConns struct {
	session       *Session
	local, client netip.Addr
	// These are the client's choices: MODE E, PROT P, EPSV ALL, and the connections that it wants for a download.
	blockMode, protect, onlyEPSV bool
	parallelism                  int

	passive *net.TCPListener
	targets []netip.AddrPort
	// These are nil unless connections are being made ahead of their transfer.
	earlyDial   *earlyDial
	earlyAccept *earlyAccept

	// lastRefusal says why the last connection to the passive port was closed.
	lastRefusal atomic.Pointer[string]
	mu          sync.Mutex
	// links stay open for the next transfer in MODE E.
	links []*link
	// broken says that the links were closed under a transfer, which may add no more.
	broken bool
}

func (d *dataConns) noteRefusal(why string) { d.lastRefusal.Store(&why) }

// add takes a connection over. If there are too many, or the transfer has failed, it closes the connection and returns
// nil.
func (d *dataConns) add(conn SecureConn, stripe int) *link {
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

func (d *dataConns) open() []*link {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.links)
}

// keepOnly closes the links for which keep returns false.
func (d *dataConns) keepOnly(keep func(*link) bool) {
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

// closeLinks closes the connections, and keeps the passive port or the targets.
func (d *dataConns) closeLinks() {
	if d.earlyAccept != nil {
		d.earlyAccept.close()
		d.earlyAccept = nil
	}
	d.keepOnly(none)
}

// breakLinks resets the connections, so that a receiver cannot take their end for the file's.
func (d *dataConns) breakLinks() {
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

func (d *dataConns) close() {
	d.closeLinks()
	if d.passive != nil {
		d.passive.Close()
	}
	if d.earlyDial != nil {
		d.earlyDial.close()
	}
	d.passive, d.targets, d.earlyDial, d.broken = nil, nil, nil, false
}

var errOnlyEPSV = &reply{503, "After EPSV ALL, only EPSV is allowed"}

func (d *dataConns) listen(ctx context.Context) (port uint16, refusal *reply) {
	d.close()
	listener, err := d.session.PassivePorts.ListenTCP(d.local)
	if errors.Is(err, syscall.EADDRINUSE) {
		return 0, replyf(425, "No passive port is free (%v); try again, or have --passive-ports widened", err)
	} else if err != nil {
		return 0, replyf(425, "No passive port can be opened (%v); have the server's --passive-ports and limits checked", err)
	}
	d.lastRefusal.Store(nil)
	d.passive = listener
	if d.protect && !d.blockMode {
		d.acceptEarly(ctx)
	}
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

func (d *dataConns) listenOnIPv4(ctx context.Context, answer func(hostPort string) *reply) *reply {
	if d.onlyEPSV {
		return errOnlyEPSV
	} else if !d.local.Is4() {
		return &reply{502, "Over IPv6, use EPSV"}
	}
	port, refusal := d.listen(ctx)
	if refusal != nil {
		return refusal
	}
	host := d.session.PublicAddress.Unmap()
	if !host.Is4() {
		host = d.local
	}
	return answer(ftpwire.FormatHostPort(netip.AddrPortFrom(host, port)))
}

func (d *dataConns) pasv(ctx context.Context, _ string) *reply {
	return d.listenOnIPv4(ctx, func(hostPort string) *reply { return replyf(227, "Entering Passive Mode (%s)", hostPort) })
}

func (d *dataConns) spas(ctx context.Context, _ string) *reply {
	return d.listenOnIPv4(ctx, func(hostPort string) *reply { return multiline(229, "Entering Striped Passive Mode", hostPort, "End") })
}

func (d *dataConns) epsv(ctx context.Context, arg string) *reply {
	family := "2"
	if d.local.Is4() {
		family = "1"
	}
	if word, _ := keyword(arg); word == "ALL" {
		d.onlyEPSV = true
		return &reply{200, "OK"}
	} else if word != "" && word != family {
		return replyf(522, "Use the control connection's network protocol (%s)", family)
	}
	port, refusal := d.listen(ctx)
	return cmp.Or(refusal, replyf(229, "Entering Extended Passive Mode (|||%d|)", port))
}

func (d *dataConns) port(ctx context.Context, arg string) *reply {
	return d.setTargets(ctx, ftpwire.ParseHostPort, arg)
}

func (d *dataConns) eprt(ctx context.Context, arg string) *reply {
	return d.setTargets(ctx, ftpwire.ParseExtended, strings.TrimSpace(arg))
}

func (d *dataConns) spor(ctx context.Context, arg string) *reply {
	if strings.Contains(arg, "|") {
		return d.setTargets(ctx, ftpwire.ParseExtended, strings.Fields(arg)...)
	}
	return d.setTargets(ctx, ftpwire.ParseHostPort, strings.Fields(arg)...)
}

func (d *dataConns) setTargets(ctx context.Context, parse func(string) (netip.AddrPort, error), texts ...string) *reply {
	if d.onlyEPSV {
		return errOnlyEPSV
	}
	d.close()
	if len(texts) == 0 || len(texts) > maxLinks {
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
		case !d.allowed(ctx, target.Addr()):
			return replyf(504, "%v is not your address, %v; use passive mode, or have the server's operator name it with --peer", target.Addr(), d.client)
		}
		targets = append(targets, target)
	}
	d.targets = targets
	if d.blockMode && len(targets) == 1 && !d.protect && !d.mustProtect() {
		d.dialEarly(ctx)
	}
	return &reply{200, "OK"}
}

func (d *dataConns) isClient(host netip.Addr) bool {
	return host.WithZone("") == d.client.WithZone("")
}

func (d *dataConns) allowed(ctx context.Context, host netip.Addr) bool {
	return d.isClient(host) || d.session.AllowPeer(ctx, host)
}

func (d *dataConns) mode(_ context.Context, arg string) *reply {
	word, _ := keyword(arg)
	if word != "S" && word != "E" {
		return &reply{504, "Use MODE S or MODE E"}
	}
	if d.blockMode != (word == "E") {
		if d.earlyDial != nil { // A client in MODE S could accept one of those connections, and get nothing on it.
			d.close()
		}
		d.closeLinks()
		d.blockMode = !d.blockMode
	}
	return &reply{200, "OK"}
}

func (d *dataConns) pbsz(context.Context, string) *reply {
	if d.session.Secure == nil {
		return &reply{503, "Use AUTH TLS before logging in"}
	}
	return &reply{200, "PBSZ=0"}
}

func (d *dataConns) prot(_ context.Context, arg string) *reply {
	level, _ := keyword(arg)
	switch {
	case level != "P" && level != "C":
		return &reply{536, "Use PROT P"}
	case level == "P" && d.session.Secure == nil:
		return &reply{503, "Use AUTH TLS before logging in"}
	case level == "C" && d.mustProtect():
		return &reply{534, clearRefused}
	case d.protect != (level == "P"):
		d.closeLinks()
		d.protect = !d.protect
	}
	return &reply{200, "OK"}
}

const clearRefused = "Data must travel inside TLS; use PROT P, or have the server started with --allow-clear-ftp"

func (d *dataConns) mustProtect() bool { return d.session.Secure != nil && !d.session.AllowClear }
