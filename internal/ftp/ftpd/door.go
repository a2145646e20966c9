// Package ftpd accepts a server's connections, and speaks FTP on them up to the login. haul's own clients switch to their
// protocol from there.
package ftpd

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/prefork"
)

const (
	// LoginLimit is how long a connection may stay without a login or a lane's proof.
	LoginLimit = 15 * time.Second
	// typingLimit replaces it once a user is named, since a person may be asked for the password.
	typingLimit = 2 * time.Minute
	// MaxPending is how many connections may be without a login at once, given enough descriptors.
	MaxPending = 2048

	acceptPause = 50 * time.Millisecond
	// longestQueued is how long a connection may wait in the kernel's queue. Together with grace, it stays below the 10 s that
	// a client waits for a first answer.
	longestQueued = 4 * time.Second
)

// Client is a control connection. Closing it unblocks its users, and leaves the socket to the door.
type Client struct {
	net.Conn
	// TLS is nil for a connection in the clear.
	TLS *tls.ConnectionState
	// DataTLS is for its data connections. It resumes this connection's TLS session and no other.
	DataTLS *tls.Config
	// Admitted is called once the client has logged in, and lifts LoginLimit.
	// It reports false if the connection has been dropped meanwhile.
	Admitted func() bool
}

// Login is what an FTP client has said up to its password.
type Login struct {
	User, Password string
	// Protected says that it wants TLS on data connections.
	Protected bool
}

// Handler takes over the connections that name a session or log in.
type Handler interface {
	// Control runs a session of haul's protocol.
	Control(ctx context.Context, c *Client)
	// FTP checks a login. Unless it refuses that, it calls accept and runs the session.
	FTP(ctx context.Context, c *Client, login Login, accept func()) error
	// Lane attaches a connection to a session before ctx ends. It owns conn.
	Lane(ctx context.Context, session wire.SessionID, conn *tcp.Conn)
}

// Door serves one listening socket.
type Door struct {
	Listener *net.TCPListener
	TLS      *tls.Config
	Handler  Handler
	Logger   *slog.Logger
	// AllowClear reports whether a client may log in outside TLS.
	AllowClear func() bool

	// conns counts connections, whose goroutines goftp starts.
	conns sync.WaitGroup

	pending *pendingConns
}

// Serve returns when ctx has ended and every connection is closed or handed over.
func (d *Door) Serve(ctx context.Context) error {
	d.pending = newPendingConns(PendingLimit())
	defer context.AfterFunc(ctx, func() { d.Listener.Close() })()
	err := serveFTP(listener{Listener: d.Listener, accept: func() (net.Conn, error) { return d.accept(ctx) }})
	d.conns.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

type listener struct {
	net.Listener
	accept func() (net.Conn, error)
}

func (l listener) Accept() (net.Conn, error) { return l.accept() }

// accept waits and tries again after an error such as a lack of descriptors, on which goftp would spin.
func (d *Door) accept(ctx context.Context) (net.Conn, error) {
	for warned := false; ; warned = true {
		socket, err := d.acceptFresh()
		if err == nil {
			d.pending.makeRoom(ctx)
			tcp.Tune(socket)
			d.conns.Add(1)
			c := newConn(ctx, d, socket)
			d.pending.add(c)
			return c, nil
		}
		if errors.Is(err, net.ErrClosed) {
			return nil, net.ErrClosed
		}
		if !warned {
			d.Logger.Warn("cannot accept connections", "cause", err)
		}
		d.pending.evictOldest(0)
		time.Sleep(acceptPause)
	}
}

// acceptFresh accepts the next connection. While the pending ones are at their limit, it tells those that have waited long
// in the kernel's queue to come back. The clients behind them would otherwise take the silence for a dead server.
func (d *Door) acceptFresh() (*net.TCPConn, error) {
	for {
		socket, err := d.Listener.AcceptTCP()
		if err != nil || !d.pending.isFull() || tcp.QueuedFor(socket) < longestQueued {
			return socket, err
		}
		_, _ = io.WriteString(socket, wire.BusyReply) // A new socket has room for it, so this does not block.
		socket.Close()
	}
}

// PendingLimit is how many connections may be without a login. It leaves most descriptors to the clients that have one.
func PendingLimit() int { return max(min(prefork.DescriptorLimit()/4, MaxPending), 2) }
