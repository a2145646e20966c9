package session

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

// connectLimit bounds connecting and the TLS handshake, together.
const connectLimit = 10 * time.Second

// DialOptions says where and how to log in.
type DialOptions struct {
	Address string
	Tokens  []auth.Token
	Clear   bool
	// Lanes fixes their number. Zero tunes it, and NoLanes opens none.
	Lanes int
	// Tuned is told of decisions about the link.
	Tuned func(string)
}

// NoLanes is for a session that moves no file data.
const NoLanes = -1

// dialer is what only the client's end of a session has.
type dialer struct {
	DialOptions
	hello    wire.Hello
	laneTLS  *tls.Config
	peer     string // the address that answered, which a name with several may not give again
	sameHost bool

	awaitSwitch func() error

	// Lanes outlive the Dial that starts them. tendLanes stops them.
	stopOpening context.CancelFunc
	openingCtx  context.Context
	openers     sync.WaitGroup
	opening     atomic.Int32
	lastID      atomic.Uint32
	lastFailure atomic.Pointer[error]
}

// Dial connects and logs in. It returns as soon as the server has proved its
// key: a refused login is reported by Receive. The caller must call Run.
func Dial(ctx context.Context, o DialOptions) (*Session, error) {
	handshakeCtx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	socket, rtt, err := tcp.Dial(handshakeCtx, o.Address)
	if err != nil {
		return nil, unreachable(ctx, o.Address, err)
	}
	d := &dialer{
		DialOptions: o,
		hello:       wire.Hello{Version: wire.Version, Transports: []string{tcp.Name}, RTT: rtt, Clear: o.Clear},
		peer:        socket.RemoteAddr().String(),
		sameHost:    tcp.SameHost(socket),
	}
	_, _ = rand.Read(d.hello.Session[:])
	_, _ = rand.Read(d.hello.SessionSecret[:])
	if d.laneTLS, _, err = auth.LaneTLS(d.hello.SessionSecret); err != nil {
		socket.Close()
		return nil, err
	}

	secure := tls.Client(&tcp.Conn{TCPConn: socket, BeforeRead: func() error { return awaitTLS(socket) }}, auth.PinnedTLS(o.Tokens))
	stream := &controlStream{Conn: secure, in: bufio.NewReader(secure), socket: socket}
	s := New(stream, rtt)
	s.client = d
	d.awaitSwitch = sync.OnceValue(func() error { return awaitSwitch(patientReader{stream}) })
	d.openFirstLanes(ctx, s)
	if err := d.login(handshakeCtx, socket, secure); err != nil {
		d.closeLanes()
		s.lanes.close()
		socket.Close()
		return nil, unreachable(ctx, o.Address, err)
	}
	o.Tuned(fmt.Sprintf("round trip %v, congestion control %s", rtt.Round(10*time.Microsecond), tcp.Congestion(socket)))
	return s, nil
}

// login sends each flight without waiting for the replies that it can predict.
func (d *dialer) login(ctx context.Context, socket net.Conn, secure *tls.Conn) error {
	if _, err := io.WriteString(socket, "AUTH TLS\r\n"); err != nil {
		return err
	}
	// crypto/tls has no error value for a signature that does not fit the certificate.
	if err := secure.HandshakeContext(ctx); err != nil && strings.Contains(err.Error(), "invalid signature") {
		return &job.Error{
			Code:   job.ErrRefused,
			Cause:  "the server showed the right key but does not hold it, so the secret was not sent",
			Remedy: "check the address, and what lies between you and the server",
		}
	} else if err != nil {
		return err
	}
	token, ok := auth.TokenFor(d.Tokens, secure.ConnectionState())
	if !ok {
		return errors.New("the server's key matches no token")
	}
	hello := d.hello
	hello.TokenSecret = token.Secret[:]
	flight := bytes.NewBufferString("FEAT\r\n" + wire.ControlCommand + "\r\n")
	if err := wire.AppendFrame(flight, &wire.Message{Hello: &hello}); err != nil {
		return err
	}
	_, err := secure.Write(flight.Bytes())
	return err
}

func unreachable(ctx context.Context, address string, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if known, ok := errors.AsType[*job.Error](err); ok {
		named := *known
		named.Path = address
		return &named
	}
	cause := "cannot connect: " + reason(err)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		cause = fmt.Sprintf("cannot connect: no answer within %v", connectLimit)
	}
	return &job.Error{
		Code:   job.ErrConnection,
		Path:   address,
		Cause:  cause,
		Remedy: "check the address, that `haul serve` runs there, and that no firewall blocks its port",
	}
}

func notHaul(reply string) error {
	return &job.Error{
		Code:   job.ErrConnection,
		Cause:  fmt.Sprintf("what listens there is not a haul server: it said %.60q", reply),
		Remedy: "check the host and the port",
	}
}

func awaitGreeting(r io.Reader) error { return expectReply(r, "220 "+wire.Greeting) }

func awaitTLS(r io.Reader) error {
	if err := awaitGreeting(r); err != nil {
		return err
	}
	return expectReply(r, "234 ")
}

// awaitSwitch reads the replies to FEAT and to the command that leaves FTP.
func awaitSwitch(r io.Reader) error {
	const maxFeatures = 100
	for range maxFeatures {
		line, err := readLine(r, "")
		if err != nil {
			return lost(err)
		}
		if strings.HasPrefix(line, "211 ") {
			if err := expectReply(r, "200 "); err != nil {
				return lost(err)
			}
			return nil
		}
	}
	return job.Violation("its reply to FEAT does not end")
}

func expectReply(r io.Reader, prefix string) error {
	line, err := readLine(r, prefix)
	if !strings.HasPrefix(line, prefix) && (err == nil || line != "") {
		return notHaul(line)
	}
	return err
}

// readLine reads a byte at a time, since TLS follows the line. It gives up
// early on a line that cannot have the prefix, which may never end.
func readLine(r io.Reader, prefix string) (string, error) {
	const maxLine, enoughToShow = 512, 40
	var line []byte
	for b := make([]byte, 1); len(line) < maxLine; line = append(line, b[0]) {
		if len(line) >= enoughToShow && !bytes.HasPrefix(line, []byte(prefix)) {
			break
		}
		if _, err := io.ReadFull(r, b); err != nil {
			return string(line), err
		}
		if b[0] == '\n' {
			break
		}
	}
	return strings.TrimSuffix(string(line), "\r"), nil
}

// controlStream reads through a buffer, and closes without a TLS alert, which could block.
type controlStream struct {
	net.Conn
	in     *bufio.Reader
	socket io.Closer
}

func (c *controlStream) Read(p []byte) (int, error) { return c.in.Read(p) }
func (c *controlStream) Close() error               { return c.socket.Close() }
