package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"haul/internal/auth"
	"haul/internal/ftp/ftpd"
	"haul/internal/job"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

func framed(t testing.TB, messages ...*wire.Message) []byte {
	t.Helper()
	var frames bytes.Buffer
	for _, m := range messages {
		must(t, wire.AppendFrame(&frames, m))
	}
	return frames.Bytes()
}

// senderFrames is all that a sender of one directory says if no file has data.
func senderFrames(t testing.TB, entries ...job.Entry) []byte {
	t.Helper()
	list := &wire.List{Entries: []wire.Listed{{Entry: peerDir(".")}}, Final: true}
	for _, e := range entries {
		list.Entries = append(list.Entries, wire.Listed{Entry: e})
	}
	return framed(t, &wire.Message{Begin: &wire.Begin{Origins: []job.Origin{{Dir: true}}}}, &wire.Message{List: list})
}

func peerFile(path string) job.Entry { return job.Entry{Path: path, Mode: 0o666} }
func peerDir(path string) job.Entry  { return job.Entry{Path: path, Kind: job.Dir, Mode: 0o777} }

func peerSymlink(path, target string) job.Entry {
	return job.Entry{Path: path, Kind: job.Symlink, Mode: 0o777, Target: target}
}

// mockClient is a control connection on which a test says what it likes.
type mockClient struct {
	t    testing.TB
	conn *tls.Conn
	in   *bufio.Reader
}

func dialServer(t testing.TB, s *server) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", s.address)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(processLimit/2)))
	return conn
}

func skipToReply(t testing.TB, in *bufio.Reader, prefix string) {
	t.Helper()
	for {
		reply, err := in.ReadString('\n')
		must(t, err)
		if strings.HasPrefix(reply, prefix) {
			return
		}
	}
}

// newMockClient stops where the server expects Hello.
func newMockClient(t testing.TB, s *server) *mockClient {
	t.Helper()
	socket := dialServer(t, s)
	_, err := io.WriteString(socket, "AUTH TLS\r\n")
	must(t, err)
	skipToReply(t, bufio.NewReader(socket), "234 ")
	conn := tls.Client(socket, auth.PinnedTLS([]auth.Token{tokenIn(t, s.tokenFile)}))
	c := &mockClient{t: t, conn: conn, in: bufio.NewReader(conn)}
	c.say([]byte(wire.ControlCommand + "\r\n"))
	skipToReply(t, c.in, "200 ")
	return c
}

func helloFor(t testing.TB, s *server) *wire.Hello {
	t.Helper()
	token := tokenIn(t, s.tokenFile)
	hello := &wire.Hello{Version: wire.Version, TokenSecret: token.Secret[:], Transports: []string{"tcp"}}
	_, _ = rand.Read(hello.Session[:])
	return hello
}

func mockLogin(t testing.TB, s *server) *mockClient {
	t.Helper()
	return newMockClient(t, s).say(framed(t, &wire.Message{Hello: helloFor(t, s)}))
}

func (c *mockClient) say(data []byte) *mockClient {
	c.t.Helper()
	_, err := c.conn.Write(data)
	must(c.t, err)
	return c
}

func (c *mockClient) request(r wire.Request) *mockClient {
	c.t.Helper()
	return c.say(framed(c.t, &wire.Message{Request: &r}))
}

// syncRequest pushes a directory to dest.
func syncRequest(dest string) wire.Request {
	return wire.Request{Push: true, Spec: job.Spec{
		ID: 1, Mode: job.Sync, Operands: []job.Operand{{Path: "source", Name: "source"}}, Dest: dest, Recursive: true,
	}}
}

// peerOutcome is what a server said up to an Abort, a final Report or a final List.
type peerOutcome struct {
	// code is empty unless the request as a whole failed.
	code    job.Code
	cause   string
	summary job.Summary
	entries []job.Entry
}

func (c *mockClient) outcome() (o peerOutcome) {
	c.t.Helper()
	defer c.conn.Close()
	for reader := wire.NewReader(c.in); ; {
		m, err := reader.Read(wire.MaxFrame)
		must(c.t, err)
		switch {
		case m.Abort != nil:
			o.code, o.cause = m.Abort.Code, m.Abort.Error()
			return o
		case m.Report != nil && m.Report.Final:
			o.summary = m.Report.Summary
			return o
		case m.List != nil:
			for _, e := range m.List.Entries {
				o.entries = append(o.entries, e.Entry)
			}
			if m.List.Final {
				return o
			}
		}
	}
}

func (o peerOutcome) want(t testing.TB, code job.Code, cause string) {
	t.Helper()
	if o.code != code || !strings.Contains(o.cause, cause) {
		t.Fatalf("the server answered %+v, want code %q and %q", o, code, cause)
	}
}

// mockServer answers any login and request with the same bytes, and has no lanes.
type mockServer struct {
	reply []byte
	// hangUp ends the stream behind the reply.
	hangUp   bool
	features wire.Features
}

// start returns the server's URL, and a launcher of clients that hold its token.
func (m mockServer) start(t *testing.T) (url string, launch launcher) {
	t.Helper()
	id, tokenFile := newServerIdentity(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	m.reply = append(framed(t, &wire.Message{Welcome: &wire.Welcome{Version: wire.Version, Transports: []string{"tcp"}, Features: m.features}}), m.reply...)
	door := &ftpd.Door{Listener: listener, TLS: id.TLS(), Handler: m, Logger: slog.New(slog.DiscardHandler)}
	served := make(chan error)
	go func() { served <- door.Serve(t.Context()) }()
	t.Cleanup(func() { must(t, <-served) })
	return "haul://" + listener.Addr().String() + "/", func(args ...string) *exec.Cmd {
		return direct(append(args, "--token-file", tokenFile)...)
	}
}

func (m mockServer) Control(ctx context.Context, stream *ftpd.Client) {
	stream.Admitted()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	_, _ = stream.Write(m.reply)
	if !m.hangUp {
		_, _ = io.Copy(io.Discard, stream)
	}
}

func (mockServer) FTP(context.Context, *ftpd.Client, ftpd.Login, func()) error { return io.EOF }

func (mockServer) Lane(_ context.Context, _ wire.SessionID, conn *tcp.Conn) { conn.Close() }
