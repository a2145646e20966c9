package session

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"haul/internal/job"
	"haul/internal/wire"
)

// loginConn is a client's control socket, as TLS reads it. It skips the FTP replies that precede TLS.
// It also notices when a busy server drops the connection, which may happen at any step of the login.
type loginConn struct {
	*net.TCPConn
	secure *tls.Conn
	tail   tailReader
	// greeted says that the replies have been skipped, and keyAccepted that the server has shown an acceptable key.
	greeted, keyAccepted bool
}

// newLoginConn takes over config, which must check the server's key in VerifyConnection.
func newLoginConn(socket *net.TCPConn, config *tls.Config) *loginConn {
	c := &loginConn{TCPConn: socket, tail: tailReader{from: socket}}
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		err := verify(state)
		c.keyAccepted = err == nil
		return err
	}
	c.secure = tls.Client(c, config)
	return c
}

// handshake asks for TLS and starts it, without waiting for the reply in between.
func (c *loginConn) handshake(ctx context.Context) error {
	if _, err := io.WriteString(c.TCPConn, "AUTH TLS\r\n"); err != nil {
		return err
	}
	err := c.secure.HandshakeContext(ctx)
	// After showing its key, the server has only to prove that it holds it. crypto/tls has no error
	// value for a proof that is wrong, so any failure at this step that is not the network's counts as that.
	_, network := errors.AsType[net.Error](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if err == nil || !c.keyAccepted || network || notTLS || c.tail.ended || ctx.Err() != nil {
		return err
	}
	return &job.Error{
		Code:   job.ErrRefused,
		Cause:  "the server showed the right key but does not hold it, so the secret was not sent",
		Remedy: "check the address, and what lies between you and the server",
	}
}

func (c *loginConn) Read(p []byte) (int, error) {
	if !c.greeted {
		c.greeted = true
		if err := awaitTLS(&c.tail); err != nil {
			return 0, err
		}
	}
	return c.tail.Read(p)
}

// explain replaces the error of a failed login if the server has said that it is busy.
// It reads what is left on the socket, so it must not run at the same time as Read.
func (c *loginConn) explain(err error) error {
	const mostLeft, arrived = 64 << 10, 50 * time.Millisecond
	if err == nil {
		return nil
	}
	deadlineErr := c.SetReadDeadline(time.Now().Add(arrived))
	if deadlineErr == nil {
		_, _ = io.CopyN(io.Discard, &c.tail, mostLeft) // A write may have failed before the reply was read.
	}
	if bytes.Contains(c.tail.last, []byte(wire.BusyReply)) {
		return busyError("too many clients are logging in")
	}
	return err
}

// tailReader keeps the last bytes that it has read: enough for wire.BusyReply, and for a TLS alert behind it.
type tailReader struct {
	from io.Reader
	last []byte
	// ended says that the other end has closed or reset the connection.
	ended bool
}

func (r *tailReader) Read(p []byte) (int, error) {
	const keep = 4 * len(wire.BusyReply)
	n, err := r.from.Read(p)
	r.ended = r.ended || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
	r.last = append(r.last, p[max(n-keep, 0):n]...)
	r.last = r.last[:copy(r.last, r.last[max(len(r.last)-keep, 0):])]
	return n, err
}
