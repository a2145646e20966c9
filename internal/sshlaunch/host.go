package sshlaunch

import (
	"context"
	"encoding/binary"
	"io"
	"net/netip"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
	"haul/zerocopy"
)

// Target says where and how the far end is started.
type Target struct {
	Options
	User, Host string
	Far        Far
	// Lanes makes the far end listen, for sessions that move file data. Via and Bind are as in session.Routes.
	Lanes     bool
	Via, Bind []string
	// Privileged lets it set owners, setuid and setgid bits and privileged attributes.
	Privileged bool
	// RDMAMarking is for the packets that it sends.
	RDMAMarking zerocopy.Marking
	// Unattended keeps the login from using anything that ends with the user's session: the terminal, the agent, and a connection to share.
	Unattended bool
	// Dir, unless empty, is where the program that logs in is started.
	Dir string
	// AgainLimit, unless 0, bounds each login after the first, for which no user may be waiting.
	AgainLimit time.Duration
}

// Far starts the far end as rsync starts its own.
type Far struct {
	// Command, unless empty, is what the far host's shell runs to start haul, such as "sudo haul". It replaces RemoteHaul.
	Command string
	// Stays has relative paths begin in the directory in which haul is started, and not in the home directory.
	Stays bool
}

// Host makes sessions with one target, all on one login for as long as that lasts.
// The zero value is ready. It is safe for concurrent use, and must be closed.
type Host struct {
	mu    sync.Mutex
	login *login
	again bool
}

// Dial is session.Dial through ssh. It takes no routes and no credentials.
func (h *Host) Dial(ctx context.Context, t Target, o session.DialOptions) (*session.Client, error) {
	l, err := h.current(ctx, &t, o.Lanes)
	if err != nil {
		return nil, err
	}
	control := l.open(nil)
	o.Routes, control.local = l.dataPath.routes, netip.AddrPortFrom(l.dataPath.local, 0)
	control.remote, _ = netip.ParseAddrPort(o.Routes[0].Remote)
	rtt := l.dataPath.rtt
	if viaSSH := l.roundTrip(); rtt == 0 || viaSSH > 0 && viaSSH < rtt { // TCP's handshake may have waited for ARP, or been repeated.
		rtt = viaSSH
	}
	return session.DialThrough(ctx, o, session.Tunnel{
		Control: control, RTT: rtt, Blocked: l.dataPath.blocked, Socket: l.dataPath.spares.take,
		Lane: func(session wire.SessionID, lane uint32) io.ReadWriteCloser {
			return l.open(binary.BigEndian.AppendUint32(session[:], lane))
		},
	})
}

func (h *Host) current(ctx context.Context, t *Target, lanes int) (_ *login, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.login != nil && h.login.isAlive(staleAfter) {
		return h.login, nil
	} else if h.login != nil {
		h.login.close()
	}
	if h.again && t.AgainLimit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.AgainLimit,
			&job.Error{Code: job.ErrConnection, Path: t.Host, Cause: "cannot connect: ssh did not log in again", Remedy: "run the same command again to carry on"})
		defer cancel()
	}
	h.again = true
	h.login, err = logIn(ctx, t, lanes)
	return h.login, err
}

// Close ends the far end. The host's sessions must have ended.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.login != nil {
		h.login.close()
		h.login = nil
	}
}
