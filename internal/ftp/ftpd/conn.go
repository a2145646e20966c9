package ftpd

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"haul/internal/ftp/ftpsession"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

const (
	maxLine = 4 << 10
	// lingerLimit is how long a silent client has to read a session's last message. shutdownLinger replaces it when the server
	// stops.
	lingerLimit    = 10 * time.Second
	shutdownLinger = time.Second
	// busyLinger gives the reply to an evicted connection time to leave. Closing a socket with unread bytes discards what is
	// unsent.
	busyLinger = 20 * time.Millisecond
)

var (
	errLineTooLong = errors.New("the command line is too long")
	errEvicted     = errors.New("the connection has made way for another")
)

// conn is a connection as goftp sees it. Only goftp's goroutine for it calls
// its methods.
type conn struct {
	net.Conn // the socket, or TLS over it
	door     *Door
	socket   *net.TCPConn
	in       *bufio.Reader
	line     []byte // what Read has yet to return of the current line
	secure   *tls.Conn
	dataTLS  *tls.Config
	// user and protected are what an FTP client has said ahead of its password.
	user      string
	protected bool
	leftFTP   bool
	isLane    bool
	closed    bool

	serverCtx context.Context
	// loginCtx ends when the time for a login is up, or the connection is evicted. That closes the socket, unless keepOpen has
	// been called.
	loginCtx context.Context
	expire   context.CancelCauseFunc
	timeUp   *time.Timer
	keepOpen func() bool
}

func newConn(ctx context.Context, d *Door, socket *net.TCPConn) *conn {
	c := &conn{Conn: socket, door: d, socket: socket, in: bufio.NewReaderSize(socket, maxLine), serverCtx: ctx}
	c.loginCtx, c.expire = context.WithCancelCause(ctx)
	c.timeUp = time.AfterFunc(LoginLimit, func() { c.expire(nil) })
	c.keepOpen = context.AfterFunc(c.loginCtx, c.drop)
	return c
}

// drop closes the socket, in a goroutine of its own. It first tells an evicted client to come back.
func (c *conn) drop() {
	canTell := errors.Is(context.Cause(c.loginCtx), errEvicted) && c.socket.SetWriteDeadline(time.Now().Add(floodGrace)) == nil
	if canTell {
		_, _ = io.WriteString(c.socket, wire.BusyReply)
		_ = c.socket.CloseWrite()
		time.Sleep(busyLinger)
	}
	c.socket.Close()
}

// Read yields at most one line, so that goftp's own buffer never holds bytes
// that belong to TLS or to haul's protocol.
func (c *conn) Read(p []byte) (int, error) {
	if c.leftFTP {
		return 0, io.EOF
	}
	if len(c.line) == 0 {
		line, err := c.in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return 0, errLineTooLong // goftp would take ErrBufferFull as a sign to read on.
		}
		if err != nil {
			return 0, err
		}
		c.line = line
	}
	n := copy(p, c.line)
	c.line = c.line[n:]
	return n, nil
}

// reply writes a whole reply. If that fails, so does the next Read.
func (c *conn) reply(text string) { _, _ = io.WriteString(c.Conn, text+"\r\n") }

// raw returns the socket with what has been read beyond the current line.
func (c *conn) raw() *tcp.Conn {
	unread, _ := c.in.Peek(c.in.Buffered())
	return &tcp.Conn{TCPConn: c.socket, Unread: bytes.Clone(unread)}
}

func (c *conn) startTLS(mechanism string) {
	mechanism = strings.ToUpper(mechanism)
	if mechanism == "GSSAPI" {
		c.reply("504 GSI login is not supported; use ftp:// or ftps:// with a password")
		return
	} else if c.secure != nil || !slices.Contains([]string{"TLS", "TLS-C", "SSL"}, mechanism) {
		c.reply("504 Only AUTH TLS is supported, and only once")
		return
	}
	c.reply("234 Go ahead with TLS")
	secure, dataTLS, err := c.serverTLS()
	if err != nil {
		if !errors.Is(context.Cause(c.loginCtx), errEvicted) { // Such a client comes back.
			c.door.Logger.Info("TLS handshake failed", "client", c.socket.RemoteAddr(), "cause", err)
		}
		c.leftFTP = true
		return
	}
	c.Conn, c.secure, c.dataTLS, c.user = secure, secure, dataTLS, ""
	c.in.Reset(secure)
}

func (c *conn) features(string) {
	lines := slices.Concat([]string{"211-Features", "AUTH TLS", "PBSZ", "PROT"}, ftpsession.Features(), []string{wire.ControlCommand})
	c.reply(strings.Join(slices.Compact(lines), "\r\n ") + "\r\n211 End")
}

func (c *conn) becomeControl(string) {
	if c.secure == nil || c.secure.ConnectionState().Version < tls.VersionTLS13 {
		c.reply("534 Use AUTH TLS first, with TLS 1.3")
		return
	}
	c.reply("200 Switching to haul's protocol")
	c.leftFTP = true
	c.door.Handler.Control(c.serverCtx, c.client())
	c.linger()
}

func (c *conn) client() *Client {
	client := &Client{Conn: &controlStream{Conn: c.Conn, in: c.in}, Admitted: func() bool {
		c.door.pending.leave(c)
		return c.keepOpen()
	}}
	if c.secure != nil {
		client.TLS, client.DataTLS = new(c.secure.ConnectionState()), c.dataTLS
	}
	return client
}

// linger waits for the client to hang up. Closing over its unread messages
// would reset the connection, and could take the last of ours with it.
func (c *conn) linger() {
	canLinger := c.secure != nil && c.user != "" && c.SetDeadline(time.Now().Add(shutdownLinger)) == nil
	if canLinger {
		_ = c.secure.CloseWrite() // FTP clients complain if TLS does not end properly.
	}
	_ = c.socket.CloseWrite()
	defer context.AfterFunc(c.serverCtx, func() { time.AfterFunc(shutdownLinger, func() { c.socket.Close() }) })()
	// A client whose user reads slowly goes on sending heartbeats.
	for discarded := make([]byte, maxLine); c.socket.SetReadDeadline(time.Now().Add(lingerLimit)) == nil; {
		if _, err := c.socket.Read(discarded); err != nil {
			return
		}
	}
}

func (c *conn) becomeLane(session string) {
	id, err := hex.DecodeString(session)
	if c.secure != nil || err != nil || len(id) != len(wire.SessionID{}) {
		c.reply("501 A lane names its session, outside TLS")
		return
	}
	c.keepOpen()
	c.leftFTP, c.isLane = true, true
	c.door.Handler.Lane(c.loginCtx, wire.SessionID(id), c.raw())
}

// Close is the only sign that goftp has finished with a connection. goftp may call it twice.
func (c *conn) Close() error {
	if c.closed {
		return nil
	}
	c.keepOpen()
	c.expire(nil)
	c.timeUp.Stop()
	c.door.pending.leave(c)
	c.closed, c.leftFTP = true, true
	defer c.door.conns.Done()
	if c.isLane {
		return nil
	}
	return c.socket.Close()
}

// controlStream is a session's view of the connection. Closing it unblocks the
// session and leaves the socket to linger.
type controlStream struct {
	net.Conn
	in *bufio.Reader

	mu     sync.Mutex
	closed bool
}

func (s *controlStream) Read(p []byte) (int, error) { return s.in.Read(p) }

func (s *controlStream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	return s.Conn.SetReadDeadline(t)
}

func (s *controlStream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.SetDeadline(time.Now())
}
