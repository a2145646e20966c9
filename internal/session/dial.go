package session

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/negotiate"
)

// connectLimit bounds connecting, and then the TLS handshake.
const connectLimit = 10 * time.Second

// handshakeRepeat is what a lost packet adds to the round trip that TCP's handshake measures.
const handshakeRepeat = time.Second

const (
	// crowdedDelay in connecting means that many others want the server, or this host's processors.
	crowdedDelay = 200 * time.Millisecond
	// crowdedTries is how often a login in such a crowd may go unanswered.
	crowdedTries = 4
)

// DialOptions says where and how to log in.
type DialOptions struct {
	// Routes has the control connection's first. TCP's lanes take them all.
	Routes []Route
	// Server, if set, is the HOST:PORT that a certificate must name, instead of the first route's.
	Server string
	// Patience, unless 0, shortens how long the server may say nothing.
	Patience time.Duration
	Login    *auth.Login
	Clear    bool
	// Crowded says that the server has turned this client away as busy. Lanes then wait for
	// the answer to the login, and begin few. Dial assumes the same if connecting is slow.
	Crowded bool
	// Lanes fixes their number. Zero tunes it, and NoLanes opens none.
	Lanes int
	// Transport, unless empty, is the only one that may carry data.
	Transport string
	RDMA      RDMA
	// Keeper, unless nil, keeps the login for the next Dial with the same Login and Server.
	Keeper *Keeper
	// Tuned is told of decisions about the link, and Notice of a transport that fails.
	Tuned, Notice func(string)
}

// CheckLink refuses a user's choice of Transport and Lanes that cannot be right.
func CheckLink(transport string, lanes int) error {
	if lanes < 0 || lanes > negotiate.MaxLanes {
		return &job.Error{Code: job.ErrUsage, Cause: fmt.Sprintf("--lanes %d is out of range", lanes),
			Remedy: fmt.Sprintf("give 1 to %d, or leave it out to have it tuned", negotiate.MaxLanes)}
	}
	if names := negotiate.Transports(); transport != "" && !slices.Contains(names, transport) {
		return &job.Error{Code: job.ErrUsage, Cause: fmt.Sprintf("there is no transport %q", transport), Remedy: "use auto, " + strings.Join(names, ", ")}
	}
	return nil
}

// NoLanes is for a session that moves no file data.
const NoLanes = -1

// dialer is what only the client's end of a session has.
type dialer struct {
	DialOptions
	hello    wire.Hello
	laneTLS  *tls.Config
	peer     netip.AddrPort // the address that answered, which a name with several may not give again
	sameHost bool
	// tunnel is nil unless the control connection lies in one.
	tunnel *Tunnel
	// onlyGiven ignores the addresses that the server advertises.
	onlyGiven bool
	// resumed is on a login that an earlier session made.
	resumed bool

	awaitSwitch func() error

	// welcome is set before welcomed is closed.
	welcome  *wire.Welcome
	welcomed chan struct{}
	// trying is the transport that choose has come to.
	trying atomic.Pointer[string]

	// tcp has a tender for each route, or none if no TCP lanes are wanted.
	tcp         []*tender
	lastID      atomic.Uint32
	lastFailure atomic.Pointer[error]
}

// Dial connects and logs in. It returns as soon as the server has proved its
// key: a refused login is reported by Receive. The caller must call Run.
func Dial(ctx context.Context, o DialOptions) (*Session, error) {
	if kept := o.Keeper.take(ctx, &o); kept != nil {
		return o.Keeper.resume(ctx, o, kept)
	}
	toldToWait := o.Crowded
	for try := 1; ; try++ {
		began := time.Now()
		s, err := o.dial(ctx)
		if err == nil {
			return s, nil
		}
		// A server with a full queue holds a connection for a while, and then drops it.
		o.Crowded = o.Crowded || !timedOut(err) && time.Since(began) >= crowdedDelay
		if toldToWait && unanswered(err) {
			err = busy("it has not answered the login")
		}
		if try == crowdedTries || !o.Crowded || !unanswered(err) || ctx.Err() != nil {
			return nil, unreachable(ctx, o.Routes[0].Remote, err)
		}
	}
}

// unanswered is true for a connection that timed out or was dropped, and never for one that was refused.
func unanswered(err error) bool {
	return timedOut(err) || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// dial makes one attempt. It sets Crowded if that finds signs of it.
func (o *DialOptions) dial(ctx context.Context) (*Session, error) {
	route := o.Routes[0]
	socket, rtt, err := o.connectControl(ctx, route)
	if err != nil {
		return nil, err
	}
	handshakeCtx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	host, _, _ := net.SplitHostPort(cmp.Or(o.Server, route.Remote))
	conn := newLoginConn(socket)
	secure := tls.Client(conn, o.Login.TLS(host))
	stream := newControlStream(secure, socket)
	d, s, err := newDialer(*o, stream, rtt)
	if err != nil {
		socket.Close()
		return nil, err
	}
	d.sameHost, d.hello.Keep = tcp.SameHost(socket), o.Keeper != nil
	d.awaitSwitch = sync.OnceValue(func() error { return d.awaitAnswer(s, conn, stream) })
	d.openTCP(ctx, s) // beside the login, so that all are ready together
	if err = d.offer(s, s.LocalAddr()); err == nil {
		err = conn.explain(d.login(handshakeCtx, s, socket, secure))
	}
	if err == nil && o.Keeper != nil {
		disarm := context.AfterFunc(ctx, func() { socket.Close() }) // The login may wait in the server's queue.
		err = o.Keeper.adopt(s)
		disarm()
	}
	if err != nil {
		for _, t := range d.tcp {
			t.close()
		}
		s.rdma.close()
		s.lanes.close()
		socket.Close()
		return nil, err
	}
	d.describePath(s, socket)
	return s, nil
}

// awaitAnswer returns once the server has begun to answer the login. Until then it has done nothing, and may drop the client as busy.
func (d *dialer) awaitAnswer(s *Session, conn *loginConn, stream *controlStream) error {
	err := awaitSwitch(patientReader{s})
	if err == nil {
		_, err = stream.in.Peek(1) // The last read has set the deadline.
	}
	slow := time.Since(s.meter.started) >= crowdedDelay+3*s.rtt
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return silent(s.patience)
	case (d.Crowded || slow) && conn.tail.ended:
		return busy("it has dropped the login")
	}
	return conn.explain(lost(err))
}

func (o *DialOptions) connectControl(ctx context.Context, route Route) (*net.TCPConn, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	socket, timing, err := tcp.DialTimed(ctx, route.Local, route.Remote)
	o.Crowded = o.Crowded || timing.Delay >= crowdedDelay || timing.RoundTrip >= handshakeRepeat
	if err == nil && timing.RoundTrip >= handshakeRepeat { // the round trip sizes the whole session, so it is worth a second look
		socket.Close()
		return tcp.DialFrom(ctx, route.Local, route.Remote)
	}
	return socket, timing.RoundTrip, err
}

// newDialer begins a client's session, with a new id and secret, on a stream that has TCP's addresses.
func newDialer(o DialOptions, stream net.Conn, rtt time.Duration) (_ *dialer, _ *Session, err error) {
	d := &dialer{
		DialOptions: o,
		hello:       wire.Hello{Version: wire.Version, RTT: rtt, Clear: o.Clear, Features: wire.OwnFeatures()},
		peer:        addrPort(stream.RemoteAddr()),
		welcomed:    make(chan struct{}),
		awaitSwitch: func() error { return nil },
	}
	_, _ = rand.Read(d.hello.Session[:])
	_, _ = rand.Read(d.hello.SessionSecret[:])
	d.laneTLS, _, err = auth.LaneTLS(d.hello.SessionSecret)
	s := New(stream, rtt)
	s.client, s.patience = d, min(cmp.Or(o.Patience, silenceLimit)+3*rtt, silenceLimit)
	return d, s, err
}

func (d *dialer) wantsTCP() bool {
	return d.Lanes != NoLanes && cmp.Or(d.Transport, negotiate.TCP) == negotiate.TCP
}

// openTCP begins to open TCP's lanes on each route, if they are wanted.
func (d *dialer) openTCP(ctx context.Context, s *Session) {
	for i := 0; d.wantsTCP() && i < len(d.Routes); i++ {
		d.tcp = append(d.tcp, d.newTCPTender(ctx, s, i))
	}
}

// measureAgain follows TLS's handshake, as TCP's alone may have waited for ARP, or in a queue.
func (d *dialer) measureAgain(s *Session, socket *net.TCPConn) {
	s.rtt = min(s.rtt, cmp.Or(tcp.LeastRoundTrip(socket), s.rtt))
	d.hello.RTT = s.rtt
}

func (d *dialer) describePath(s *Session, socket *net.TCPConn) {
	d.Tuned(fmt.Sprintf("round trip %v, congestion control %s", s.rtt.Round(10*time.Microsecond), tcp.Congestion(socket)))
}

func addrPort(address net.Addr) netip.AddrPort {
	socket, _ := address.(*net.TCPAddr)
	return netip.AddrPortFrom(socket.AddrPort().Addr().Unmap(), socket.AddrPort().Port())
}

// offer puts into the login the transports that this end would use.
func (d *dialer) offer(s *Session, local netip.Addr) error {
	h := &d.hello
	h.Offer.TCPWindow = tcp.Window()
	switch {
	case d.Lanes == NoLanes:
		h.Transports = []string{negotiate.TCP}
	case d.Transport == "" && s.offerRDMA(d.RDMA, local, h, &h.Offer):
		h.Transports = negotiate.Transports()
	case d.Transport == "":
		h.Transports = []string{negotiate.TCP, negotiate.QUIC}
	case negotiate.IsRDMA(d.Transport) && !s.offerRDMA(d.RDMA, local, h, &h.Offer):
		return cannotUse(d.Transport, errors.New("at the client, "+h.Offer.NoRDMA))
	default:
		h.Transports = []string{d.Transport}
	}
	return nil
}

// login sends each flight without waiting for the replies that it can predict.
func (d *dialer) login(ctx context.Context, s *Session, socket *net.TCPConn, secure *tls.Conn) error {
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
	secret, err := d.Login.Secret(secure.ConnectionState())
	if err != nil {
		return err
	}
	d.measureAgain(s, socket)
	hello := d.hello
	hello.TokenSecret, hello.User, hello.Password = secret, d.Login.User, d.Login.Password
	flight := bytes.NewBufferString("FEAT\r\n" + wire.ControlCommand + "\r\n")
	if err := wire.AppendFrame(flight, &wire.Message{Hello: &hello}); err != nil {
		return err
	}
	_, err = secure.Write(flight.Bytes())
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
	if timedOut(err) {
		cause = fmt.Sprintf("cannot connect: no answer within %v", connectLimit)
	}
	return &job.Error{
		Code:   job.ErrConnection,
		Path:   address,
		Cause:  cause,
		Remedy: "check the address, that `haul serve` runs there, and that no firewall blocks its port",
	}
}

func timedOut(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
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
