// Package ftpd is the server's front door: an FTP control loop up to the login, from
// which haul's clients switch to their own protocol.
package ftpd

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

const (
	// LoginLimit is how long a connection may stay without a login or a lane's proof.
	LoginLimit = 15 * time.Second
	// typingLimit replaces it once a user is named, since a person may be asked for the password.
	typingLimit = 2 * time.Minute
	// MaxStrangers is how many such connections there may be. A new one
	// displaces the oldest, so that silent ones cannot lock clients out.
	MaxStrangers = 2048

	acceptPause = 50 * time.Millisecond
)

// Client is a control connection. Closing it unblocks its users, and leaves the socket to the door.
type Client struct {
	net.Conn
	// TLS is nil for a connection in the clear.
	TLS *tls.ConnectionState
	// DataTLS is for its data connections. It resumes this connection's TLS session and no other.
	DataTLS *tls.Config
	// Admitted is called once the client has logged in, and lifts LoginLimit.
	Admitted func()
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

	mu        sync.Mutex
	strangers list.List // of *conn, oldest first
}

// Serve returns when ctx has ended and every connection is closed or handed over.
func (d *Door) Serve(ctx context.Context) error {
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

// accept rides out errors such as a lack of descriptors, on which goftp would spin.
func (d *Door) accept(ctx context.Context) (net.Conn, error) {
	for warned := false; ; warned = true {
		socket, err := d.Listener.AcceptTCP()
		if err == nil {
			tcp.Tune(socket)
			d.conns.Add(1)
			c := newConn(ctx, d, socket)
			d.remember(c)
			return c, nil
		}
		if errors.Is(err, net.ErrClosed) {
			return nil, net.ErrClosed
		}
		if !warned {
			d.Logger.Warn("cannot accept connections", "cause", err)
		}
		d.displaceOver(0)
		time.Sleep(acceptPause)
	}
}

func (d *Door) remember(c *conn) {
	d.mu.Lock()
	c.stranger = d.strangers.PushBack(c)
	d.mu.Unlock()
	d.displaceOver(strangerLimit())
}

// strangerLimit leaves most descriptors to the clients that have logged in.
var strangerLimit = sync.OnceValue(func() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only on wrong arguments
	return int(min(limit.Cur/4, MaxStrangers))
})

// displaceOver drops the oldest stranger if there are more than limit.
func (d *Door) displaceOver(limit int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.strangers.Len() > limit {
		d.strangers.Remove(d.strangers.Front()).(*conn).expire()
	}
}

func (d *Door) forget(c *conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.strangers.Remove(c.stranger)
}
