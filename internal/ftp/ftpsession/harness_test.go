package ftpsession

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/textproto"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"haul/internal/access"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/pipeline"
)

func TestMain(m *testing.M) {
	check.Seeded(m)
	if err := goleak.Find(); err != nil {
		panic(err)
	}
}

// hangLimit ends a test that hangs. It is no measure of speed.
const hangLimit = time.Minute

// site is a directory that sessions serve.
type site struct {
	t        testing.TB
	dir      string
	template Session
	// moved is that of the last activity to begin.
	mu    sync.Mutex
	moved func() int64
	audit []string
}

func newSite(t testing.TB) *site {
	pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
	check.Must(t, err)
	t.Cleanup(func() { pool.Close() })
	s := &site{t: t, dir: t.TempDir()}
	s.template = Session{Pool: pool, timing: defaultTiming}
	s.template.timing.abortWait, s.template.timing.longAbortWait = 0, 0
	s.template.View = access.View{{Dir: s.dir, Rights: access.AllRights}}
	s.template.Begin = func(_ context.Context, a access.Activity) func(job.Summary, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.moved = a.Moved
		return func(summary job.Summary, err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.audit = append(s.audit, fmt.Sprintf("%s %s %d %t", a.Action, a.Path, summary.BytesSent, err == nil))
		}
	}
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name string, data []byte) {
	s.t.Helper()
	check.Must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	check.Must(s.t, os.WriteFile(s.path(name), data, 0o644))
}

func (s *site) wantFile(name string, want []byte) {
	s.t.Helper()
	got, err := os.ReadFile(s.path(name))
	check.Must(s.t, err)
	wantBytes(s.t, got, want)
}

// wantNames counts staged files too.
func (s *site) wantNames(want ...string) {
	s.t.Helper()
	entries, err := os.ReadDir(s.dir)
	check.Must(s.t, err)
	var got []string
	for _, e := range entries {
		got = append(got, e.Name())
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the directory holds %q, want %q", got, want)
	}
}

// awaitMoved returns once the transfer under way has read so many bytes.
func (s *site) awaitMoved(n int) {
	s.t.Helper()
	for deadline := time.Now().Add(hangLimit); ; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		moved := s.moved()
		s.mu.Unlock()
		if moved == int64(n) {
			return
		} else if time.Now().After(deadline) {
			s.t.Fatalf("%d bytes have moved, want %d", moved, n)
		}
	}
}

func wantBytes(t check.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes %.200q, want %d bytes %.200q", len(got), got, len(want), want)
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// client speaks FTP line by line.
type client struct {
	t       testing.TB
	control *net.TCPConn
	replies *textproto.Conn
	// marked is the union of the range markers so far.
	marked ranges.Set
	ended  chan struct{}
}

func listen(t testing.TB, host string) *net.TCPListener {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(host), 0)))
	check.Must(t, err)
	check.Must(t, l.SetDeadline(time.Now().Add(hangLimit)))
	t.Cleanup(func() { l.Close() })
	return l
}

func hostPortOf(l net.Listener) string {
	return ftpwire.FormatHostPort(l.Addr().(*net.TCPAddr).AddrPort())
}

func managed(t testing.TB, conn net.Conn, err error) *net.TCPConn {
	t.Helper()
	check.Must(t, err)
	check.Must(t, conn.SetDeadline(time.Now().Add(hangLimit)))
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

func dialFrom(t testing.TB, host, address string) *net.TCPConn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}).Dial("tcp", address)
	return managed(t, conn, err)
}

func dial(t testing.TB, address string) *net.TCPConn { return dialFrom(t, "127.0.0.1", address) }

func accept(t testing.TB, l net.Listener) *net.TCPConn {
	t.Helper()
	conn, err := l.Accept()
	return managed(t, conn, err)
}

func (s *site) login() *client {
	l := listen(s.t, "127.0.0.1")
	defer l.Close()
	c := &client{t: s.t, control: dial(s.t, l.Addr().String()), ended: make(chan struct{})}
	c.replies = textproto.NewConn(c.control)
	session := s.template
	session.Control = accept(s.t, l)
	go func() {
		defer close(c.ended)
		if err := session.Serve(context.Background()); err != nil {
			s.t.Errorf("the session ended in %v", err)
		}
	}()
	s.t.Cleanup(c.leave)
	return c
}

// leave hangs up, and waits for the session to end.
func (c *client) leave() {
	c.control.Close()
	<-c.ended
}

func (c *client) say(lines ...string) {
	c.t.Helper()
	_, err := io.WriteString(c.control, strings.Join(lines, "\r\n")+"\r\n")
	check.Must(c.t, err)
}

func (c *client) next() (int, string) {
	c.t.Helper()
	code, text, err := c.replies.ReadResponse(0)
	check.Must(c.t, err)
	if code == ftpwire.RangeMarkerCode {
		marked, err := ftpwire.ParseRanges(strings.TrimPrefix(text, "Range Marker "))
		check.Must(c.t, err)
		for _, r := range marked {
			c.marked.Add(r)
		}
	}
	return code, text
}

// want skips markers, and returns the reply's text.
func (c *client) want(code int, words ...string) string {
	c.t.Helper()
	got, text := c.next()
	for got == ftpwire.RangeMarkerCode || got == ftpwire.PerfMarkerCode {
		got, text = c.next()
	}
	if got != code || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(text, w) }) {
		c.t.Fatalf("got %d %s, want %d %q", got, text, code, words)
	}
	return text
}

func (c *client) do(line string, code int, words ...string) string {
	c.t.Helper()
	c.say(line)
	return c.want(code, words...)
}

func (c *client) passive() string {
	c.t.Helper()
	address, err := ftpwire.FindHostPort(c.do("PASV", 227))
	check.Must(c.t, err)
	return address.String()
}

// begin opens a transfer, whose command is the last of the lines.
func (c *client) begin(lines ...string) *net.TCPConn {
	c.t.Helper()
	data := dial(c.t, c.passive())
	c.say(lines...)
	for range lines[1:] {
		if code, text := c.next(); code != 200 && code != 350 {
			c.t.Fatalf("%q: got %d %s", lines, code, text)
		}
	}
	c.want(150)
	return data
}

func (c *client) get(lines ...string) []byte {
	c.t.Helper()
	data, err := io.ReadAll(c.begin(lines...))
	check.Must(c.t, err)
	c.want(226)
	return data
}

func (c *client) put(data []byte, lines ...string) {
	c.t.Helper()
	conn := c.begin(lines...)
	send(c.t, conn, data)
	conn.Close()
	c.want(226)
}

// refused checks a transfer that must not begin.
func (c *client) refused(line string, code int, words ...string) {
	c.t.Helper()
	c.passive()
	c.do(line, code, words...)
}

func send(t check.T, conn net.Conn, data []byte) {
	t.Helper()
	_, err := conn.Write(data)
	check.Must(t, err)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	conn.Close()
}

// cut sends the first part of an upload, and breaks its connection.
func (s *site) cut(c *client, part []byte, lines ...string) {
	s.t.Helper()
	conn := c.begin(lines...)
	send(s.t, conn, part)
	s.awaitMoved(len(part))
	reset(conn)
	c.want(426)
}

func sendBlock(t check.T, conn net.Conn, file []byte, start, end int) {
	t.Helper()
	head := make([]byte, ftpwire.HeaderLen)
	ftpwire.Header{Count: int64(end - start), Offset: int64(start)}.Put(head)
	send(t, conn, append(head, file[start:end]...))
}

func sendEnd(t check.T, conns ...*net.TCPConn) {
	t.Helper()
	for i, conn := range conns {
		check.Must(t, ftpwire.WriteEnd(conn, i, len(conns)))
	}
}

// receiveBlocks reads one file into place, and returns the ranges that came.
func receiveBlocks(t check.T, file []byte, conns ...*net.TCPConn) (got ranges.Set) {
	t.Helper()
	var tally ftpwire.Tally
	part := make([]byte, pipeline.Payload)
	for i, conn := range conns {
		blocks := &ftpwire.BlockReader{From: conn}
		for {
			n, offset, err := blocks.Read(part)
			if errors.Is(err, io.EOF) {
				break
			}
			check.Must(t, err)
			copy(file[offset:], part[:n])
			got.Add(ranges.Range{Start: offset, End: offset + int64(n)})
		}
		if complete, err := tally.Add(blocks); err != nil || complete != (i == len(conns)-1) {
			t.Fatalf("after connection %d of %d: complete %t, %v", i+1, len(conns), complete, err)
		}
	}
	return got
}
