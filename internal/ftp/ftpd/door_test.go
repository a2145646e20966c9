package ftpd

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/textproto"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"haul/internal/auth"
	"haul/internal/lab/check"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo sends back the first five bytes that follow a command.
type echo struct{}

func (echo) Control(_ context.Context, c *Client) { _, _ = io.CopyN(c, c, 5) }

func (echo) FTP(context.Context, *Client, Login, func()) error { return errors.ErrUnsupported }

func (echo) Lane(_ context.Context, _ wire.SessionID, conn *tcp.Conn) {
	defer conn.Close()
	_, _ = io.CopyN(conn.TCPConn, conn, 5)
}

func openDoor(t *testing.T) (dial func() *net.TCPConn, tokenFile string) {
	tokenFile = filepath.Join(t.TempDir(), "token")
	identity, _, err := auth.LoadIdentity(tokenFile)
	check.Must(t, err)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	door := &Door{Listener: listener, TLS: identity.TLS(), Handler: echo{}, AllowClear: func() bool { return false }, Logger: slog.New(slog.DiscardHandler)}
	served := make(chan error)
	go func() { served <- door.Serve(t.Context()) }()
	t.Cleanup(func() { check.Must(t, <-served) })
	return func() *net.TCPConn {
		conn, _, err := tcp.Dial(t.Context(), listener.Addr().String())
		check.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		check.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		return conn
	}, tokenFile
}

// haul leans on two things in goftp: that a command can reach the connection
// through RemoteAddr, and that it reads no further than the line it is given.
func TestBytesBehindACommandReachTheHandler(t *testing.T) {
	const binary = "\x00\n\xff\r\n"
	dial, tokenFile := openDoor(t)

	lane := dial()
	_, err := io.WriteString(lane, wire.LaneCommand+" "+strings.Repeat("ab", 16)+"\r\n"+binary)
	check.Must(t, err)
	if got, err := io.ReadAll(lane); string(got) != "220 haul ready\r\n"+binary {
		t.Errorf("a lane read %q, %v", got, err)
	}

	tokens, err := auth.LoadTokens([]string{tokenFile}, nil)
	check.Must(t, err)
	socket := dial()
	_, err = io.WriteString(socket, "auth tls\r\n")
	check.Must(t, err)
	control := tls.Client(&tcp.Conn{TCPConn: socket, BeforeRead: func() error {
		_, err := io.CopyN(io.Discard, socket, int64(len("220 haul ready\r\n234 Go ahead with TLS\r\n")))
		return err
	}}, auth.PinnedTLS(tokens))
	_, err = io.WriteString(control, "FEAT\r\n"+wire.ControlCommand+"\r\n"+binary)
	check.Must(t, err)
	if got, _ := io.ReadAll(control); !strings.Contains(string(got), "\r\n XHAUL\r\n211 End\r\n200 ") || !strings.HasSuffix(string(got), "\r\n"+binary) {
		t.Errorf("control read %q", got)
	}
}

func TestTheProtocolIsNotOfferedOutsideTLS(t *testing.T) {
	dial, _ := openDoor(t)
	ftp := textproto.NewConn(dial())
	_, _, err := ftp.ReadResponse(220)
	check.Must(t, err)
	for command, code := range map[string]int{wire.ControlCommand: 534, "USER haul": 530, "RETR x": 530, "PROT P": 503, "WHAT": 500, "XLANE zz": 501, "AUTH GSSAPI": 504} {
		check.Must(t, ftp.PrintfLine("%s", command))
		if _, _, err := ftp.ReadResponse(code); err != nil {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestOnlyAStrangerThatHasHadItsTimeMakesWay(t *testing.T) {
	dial, _ := openDoor(t)
	greeted := func() *net.TCPConn {
		conn := dial()
		_, _, err := textproto.NewConn(conn).ReadResponse(220)
		check.Must(t, err)
		return conn
	}
	began := time.Now()
	oldest, next := greeted(), greeted()
	for range PendingLimit() - 1 {
		greeted()
	}
	if waited := time.Since(began); waited < grace {
		t.Errorf("the newest was let in after %v", waited)
	}
	if said, err := io.ReadAll(oldest); string(said) != wire.BusyReply {
		t.Errorf("the oldest was told %q, %v", said, err)
	}
	ftp := textproto.NewConn(next)
	check.Must(t, ftp.PrintfLine("NOOP"))
	if _, _, err := ftp.ReadResponse(200); err != nil {
		t.Errorf("the next was not kept: %v", err)
	}
}
