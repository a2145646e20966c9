package ftp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/transport/tcp"
)

// dataConn is a data connection. Its failures are transientErrors.
type dataConn struct {
	conn   net.Conn
	socket *net.TCPConn
}

func (c *dataConn) Read(p []byte) (int, error) {
	_ = c.conn.SetDeadline(time.Now().Add(idleTimeout)) // The read reports a closed socket.
	n, err := c.conn.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = connectionLost(err)
	}
	return n, err
}

func (c *dataConn) Write(p []byte) (int, error) {
	if err := c.write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// write takes one system call for all the parts, unless the connection has TLS.
func (c *dataConn) write(parts ...[]byte) error {
	_ = c.conn.SetDeadline(time.Now().Add(idleTimeout)) // The write reports a closed socket.
	if _, err := (*net.Buffers)(&parts).WriteTo(c.conn); err != nil {
		return connectionLost(err)
	}
	return nil
}

// tuneForSending sets the options that only an upload needs. They would be a third of the system calls for a small download.
func (c *dataConn) tuneForSending() {
	tcp.Tune(c.socket)
	_ = c.socket.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true}) // It only keeps a firewall from forgetting an upload that pauses.
}

// handshake completes TLS, if the connection has that. Servers expect it even if no byte follows.
func (c *dataConn) handshake(ctx context.Context) error {
	if secured, ok := c.conn.(*tls.Conn); ok {
		_ = secured.SetDeadline(time.Now().Add(idleTimeout))
		if err := secured.HandshakeContext(ctx); err != nil {
			return connectionLost(err)
		}
	}
	return nil
}

// closeWrite ends an upload, and vsftpd waits for it after a download too. Closing
// the socket with unread bytes in it would reset it, and lose what is unsent.
func (c *dataConn) closeWrite() {
	// The server's reply tells whether all has arrived.
	if secured, ok := c.conn.(*tls.Conn); ok {
		_ = secured.CloseWrite()
	}
	_ = c.socket.CloseWrite()
}

// passivePort reads only the port of a reply. Its address may be a private one, or a third host's.
func (s *session) passivePort(r reply) (uint16, error) {
	if !r.ok() {
		return 0, &transientError{cause: "no data connection is to be had: " + r.Error()}
	} else if s.server.passive == "EPSV" {
		return ftpwire.FindExtendedPort(r.value())
	}
	address, err := ftpwire.FindHostPort(r.value())
	return address.Port(), err
}

// connect opens a data connection to the host at which the control connection ends.
func (s *session) connect(ctx context.Context, port uint16) (*dataConn, error) {
	dialer := net.Dialer{Timeout: connectTimeout, KeepAlive: -1} // See tuneForSending.
	host := s.socket.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	socket, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(host, port))
	if err != nil {
		cause := fmt.Sprintf("cannot connect to the server's data port %d: %s", port, networkCause(err))
		return nil, &transientError{cause: cause, unreachable: ctx.Err() == nil} // A request that was given up says nothing about the server.
	}
	s.hadData.Store(true)
	s.closing.Lock()
	defer s.closing.Unlock()
	s.sockets = append(s.sockets, socket)
	if s.closed {
		socket.Close()
	}
	if s.dataTLS != nil {
		return &dataConn{tls.Client(socket, s.dataTLS), socket}, nil
	}
	return &dataConn{socket, socket}, nil
}

// preludeError is the refusal of a command that was to prepare a transfer.
type preludeError struct{ reply }

func (e preludeError) Unwrap() error { return e.reply }

// request sends a transfer's command in one batch with those that prepare it, and reads their replies.
// With listen it has the server open a new port, which it returns.
func (s *session) request(listen bool, prelude []string, command string) (port uint16, err error) {
	if listen {
		s.closeData()
		s.blockConns, prelude = nil, slices.Concat([]string{s.server.passive}, prelude)
	}
	if err := s.send(append(prelude, command)...); err != nil {
		return 0, err
	}
	replies, err := s.finalReplies(len(prelude), idleTimeout)
	if err == nil && listen {
		port, err = s.passivePort(replies[0])
	}
	if i := slices.IndexFunc(replies, func(r reply) bool { return !r.ok() }); err == nil && i >= 0 {
		err = preludeError{replies[i]}
	}
	return port, err
}

// errStopTransfer ends a transfer before the server does.
var errStopTransfer = errors.New("the rest is not needed")

// stream runs one transfer in stream mode, and lends its connection to use.
func (s *session) stream(ctx context.Context, prelude []string, command string, use func(*dataConn) error) error {
	if s.inModeE {
		if _, err := s.command("MODE S"); err != nil {
			s.unusable = true
			return err
		}
		s.inModeE = false
	}
	port, err := s.request(true, prelude, command)
	if err != nil {
		return err
	}
	defer s.closeData()
	data, err := s.connect(ctx, port)
	if err != nil {
		return s.finishTransfer(err)
	}
	// Some servers answer before the handshake, and some only after it.
	shaken := make(chan error, 1)
	if s.dataTLS == nil {
		shaken <- nil
	} else {
		go func() { shaken <- data.handshake(ctx) }()
	}
	s.setReplyTimeout(idleTimeout)
	first, err := s.nextReply()
	if err != nil || first.code >= 300 {
		s.closeData()
		return cmp.Or(err, s.outcome(first, nil), <-shaken)
	}
	if err = <-shaken; err == nil {
		err = use(data)
	}
	if err == nil {
		data.closeWrite()
	}
	if !first.preliminary() {
		return err
	}
	return s.finishTransfer(err)
}

// finishTransfer reads a transfer's last reply, after its data has moved or failed to.
func (s *session) finishTransfer(dataErr error) error {
	s.setReplyTimeout(idleTimeout)
	if dataErr != nil {
		s.closeData()
		s.setReplyTimeout(errorReplyTimeout)
	}
	r, err := s.finalReply()
	if err != nil {
		return s.checkReach(cmp.Or(dataErr, err))
	}
	return s.outcome(r, dataErr)
}

// outcome returns the error of a transfer, given its last reply and the error of its data connection.
// It tells a refusal by the server from a failure of the network, which is worth retrying.
func (s *session) outcome(r reply, dataErr error) error {
	_, isTransient := errors.AsType[*transientError](dataErr)
	switch {
	case dataErr != nil && (!isTransient || r.ok() || r.dataLost()):
		return s.checkReach(dataErr)
	case r.dataLost():
		return &transientError{cause: "the transfer was cut: " + r.Error()}
	case r.code/100 == 2 && !r.endsWith("(but failed to open directory)"): // That is how vsftpd ends a listing that has failed.
		return nil
	}
	return r
}

// checkReach ends the job if a data port cannot be reached and none ever has been, since waiting does not open a firewall.
func (s *session) checkReach(err error) error {
	if lost, ok := errors.AsType[*transientError](err); ok && lost.unreachable && !s.hadData.Load() {
		return s.giveUp(&job.Error{Code: job.ErrConnection, Path: s.URL + "/", Cause: lost.cause,
			Remedy: "have the server's passive ports opened in the firewalls on the way"})
	}
	return err
}
