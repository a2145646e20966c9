package session

import (
	"bytes"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"haul/internal/job"
	"haul/internal/wire"
)

// loginConn is a client's control socket, under TLS. It skips the replies that precede TLS,
// and notices a server that drops it for being busy, at whatever step of the login that is.
type loginConn struct {
	*net.TCPConn
	tail    tailReader
	greeted bool
}

func newLoginConn(socket *net.TCPConn) *loginConn {
	return &loginConn{TCPConn: socket, tail: tailReader{from: socket}}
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

// explain returns the error that a login has failed with, or that the server is busy if it has said so.
// It reads what is left, so it must not run beside Read.
func (c *loginConn) explain(err error) error {
	const mostLeft, arrived = 64 << 10, 50 * time.Millisecond
	if err == nil {
		return nil
	}
	if c.SetReadDeadline(time.Now().Add(arrived)) == nil {
		_, _ = io.CopyN(io.Discard, &c.tail, mostLeft) // A write may have failed before the reply was read.
	}
	if bytes.Contains(c.tail.last, []byte(wire.BusyReply)) {
		return busy("too many clients are logging in")
	}
	return err
}

func busy(cause string) *job.Error {
	return &job.Error{Code: job.ErrConnection, Cause: "the server is busy: " + cause, Remedy: "retry later", RetryAfter: 4 * time.Second}
}

// tailReader keeps the last bytes that it has read: enough for the reply, and for a TLS alert behind it.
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
