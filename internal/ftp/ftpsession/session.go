// Package ftpsession serves an FTP, FTPS or GridFTP client that has logged in.
package ftpsession

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"haul/internal/access"
	"haul/internal/transport"
	"haul/pipeline"
)

// Settings are a server's choices for data connections.
type Settings struct {
	PassivePorts transport.Ports
	// PublicAddress, if valid, is what PASV names instead of the address that the client reached.
	PublicAddress netip.Addr
	// AllowClear lets a client that has logged in over TLS move data outside it.
	AllowClear bool
}

// SecureConn is a data connection inside TLS. Read returns io.EOF only after the peer's close_notify. CloseWrite returns
// once all that was written has left, followed by our close_notify.
type SecureConn interface {
	net.Conn
	CloseWrite() error
}

// ErrUnresumed refuses a data connection that has not resumed its control connection's TLS session.
var ErrUnresumed = errors.New("it did not resume the control connection's TLS session")

// Session is one client that has logged in. It begins after the reply to the password.
type Session struct {
	Settings
	access.Login
	// Control carries plain text, since the front door has taken off any TLS. Its addresses are those of the client's TCP
	// connection.
	Control net.Conn
	// Secure takes a data connection over and runs the server's half of TLS on it. It may return ErrUnresumed.
	// It is nil if the client logged in without TLS.
	Secure func(context.Context, *net.TCPConn) (SecureConn, error)
	// Protected says that the client sent PROT P before it logged in.
	Protected bool
	Pool      *pipeline.Pool
	// Draining is closed when the server wants to stop: the session ends as soon as no transfer runs.
	Draining <-chan struct{}

	timing timing // It is zero for the defaults.
}
