package ftpsession

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/transport"
)

// writeLarge makes a file that no socket buffer holds.
func (s *site) writeLarge(name string) {
	s.write(name, nil)
	check.Must(s.t, os.Truncate(s.path(name), 1<<30))
}

func TestCommandsDuringATransfer(t *testing.T) {
	s := newSite(t)
	s.writeLarge("f")
	c := s.login()
	for _, abort := range []string{"ABOR", "\xff\xf4\xff\xf2ABOR", "\xff\xf4\xf2abor"} {
		data := c.begin("RETR f")
		_, err := data.Read(make([]byte, 1))
		check.Must(t, err)
		c.do("STAT", 213, "bytes have moved")
		c.say("NOOP", abort, "PWD")
		c.want(426, "aborted")
		c.want(200)
		c.want(226)
		c.want(257)
		if _, err := io.Copy(io.Discard, data); err == nil {
			t.Fatal("an aborted download ended like a whole one")
		}
	}
}

func TestFileThatChangesFailsItsDownload(t *testing.T) {
	s := newSite(t)
	s.writeLarge("f")
	c := s.login()
	data := c.begin("RETR f")
	check.Must(t, os.Truncate(s.path("f"), 2<<30))
	_, _ = io.Copy(io.Discard, data)
	c.want(451, "changed")
}

func TestMoreCommandsThanTheQueueHolds(t *testing.T) {
	s := newSite(t)
	c := s.login()
	data := c.begin("STOR f")
	c.say(append(slices.Repeat([]string{"NOOP"}, 3*maxWaiting), "QUIT")...)
	check.Must(t, c.control.CloseWrite())
	send(t, data, []byte("whole"))
	data.Close()
	c.want(226)
	for range 3 * maxWaiting {
		c.want(200)
	}
	c.want(221)
	s.wantFile("f", []byte("whole"))
}

func TestBadLines(t *testing.T) {
	s := newSite(t)
	s.write("f", nil)
	c := s.login()
	c.do("", 500)
	c.do("USER other", 503)
	c.do("DCAU A", 504, "GSI is not supported")
	c.do("DELE f\x00.tmp", 550, "NUL")
	send(t, c.control, []byte(strings.Repeat("x", maxLine)))
	c.want(500, "long")
	<-c.ended

	c = s.login()
	send(t, c.control, []byte("DELE f")) // of DELE f.tmp
	c.leave()
	s.wantNames("f")
}

func TestIdleSessionEnds(t *testing.T) {
	s := newSite(t)
	s.template.timing.idle = time.Millisecond
	s.login().want(421, "No command")
}

func TestDrainingLetsATransferFinish(t *testing.T) {
	s, draining := newSite(t), make(chan struct{})
	s.template.Draining = draining
	idle, busy := s.login(), s.login()
	data := busy.begin("STOR f")
	close(draining)
	idle.want(421, "stopping")
	send(t, data, []byte("whole"))
	data.Close()
	busy.want(226)
	busy.want(421)
	s.wantFile("f", []byte("whole"))
}

func TestPassivePortsAreReturned(t *testing.T) {
	s, free := newSite(t), listen(t, "127.0.0.1")
	port := free.Addr().(*net.TCPAddr).Port
	s.template.PassivePorts = transport.Ports{First: port, Count: 1}
	s.template.PublicAddress = netip.MustParseAddr("192.0.2.7")
	c := s.login()
	c.do("PASV", 425, "--passive-ports")
	free.Close()
	c.do("PASV", 227, fmt.Sprintf("(192,0,2,7,%d,%d)", port>>8, port&255))
	c.do("EPSV", 229, fmt.Sprintf("(|||%d|)", port))
	c.leave()
	c = s.login()
	c.do("SPAS", 229, "192,0,2,7")
	c.do("EPSV ALL", 200)
	c.do("PASV", 503)
}

func TestProtectionHoldsInBothModes(t *testing.T) {
	s := newSite(t)
	s.write("f", []byte("data"))
	s.login().do("PROT P", 503, "AUTH TLS")
	// This stand-in takes a connection that begins with "!".
	s.template.Secure = func(_ context.Context, socket *net.TCPConn) (SecureConn, error) {
		var hello [1]byte
		_, _ = socket.Read(hello[:])
		if hello[0] != '!' {
			socket.Close()
			return nil, errors.New("no handshake")
		}
		return socket, nil
	}
	c := s.login()
	c.refused("RETR f", 521, "PROT P")
	c.refused("MLSD", 521, "PROT P")
	c.do("PROT C", 534, "--allow-clear-ftp")
	c.do("PROT P", 200)

	greet := func(conn net.Conn, hello, want string) {
		t.Helper()
		send(t, conn, []byte(hello))
		got, _ := io.ReadAll(conn)
		wantBytes(t, got, []byte(want))
	}
	l := listen(t, "127.0.0.1")
	c.do("PORT "+hostPortOf(l), 200)
	c.do("RETR f", 150)
	greet(accept(t, l), "?", "")
	c.want(425, "TLS failed")

	address := c.passive()
	greet(dial(t, address), "?", "") // which is answered before any command
	c.do("RETR f", 150)
	greet(dial(t, address), "!", "data")
	c.want(226)

	dial(t, c.passive()).Close() // as lftp does with a part that it no longer needs
	c.do("RETR f", 150)
	c.want(425, "no other came")
}

func TestGreeterThatEndsFirstFailsTheTransfer(t *testing.T) {
	c := &dataConns{earlyAccept: &earlyAccept{cancel: func() {}, asked: make(chan struct{})}}
	if links, err := c.connect(t.Context()); err == nil {
		t.Fatalf("connected with %d links", len(links))
	}
}

func TestAuditAndThrottle(t *testing.T) {
	s := newSite(t)
	var throttled atomic.Int64
	s.template.Throttle = func(_ context.Context, bytes int) error { throttled.Add(int64(bytes)); return nil }
	c := s.login()
	c.do("MKD d", 257)
	c.put([]byte("12345"), "STOR d/f")
	c.get("RETR d/f")
	c.get("LIST")
	c.refused("RETR d/g", 550)
	c.do("CKSM md5 1 3 d/f", 213, fmt.Sprintf("%x", md5.Sum([]byte("234"))))
	c.do("RNFR d/f", 350)
	c.do("RNTO f", 250)
	c.do("DELE f", 250)
	c.leave()
	want := []string{
		"mkdir /d 0 true", "upload /d/f 5 true", "download /d/f 5 true", "download /d/g 0 false",
		"sum /d/f 0 true", "rename /d/f -> /f 0 true", "delete /f 0 true",
	}
	if !slices.Equal(s.audit, want) || throttled.Load() != 10 {
		t.Fatalf("%d bytes were throttled, and the records are %q", throttled.Load(), s.audit)
	}
}

// FuzzCommands sends a command between two others. None may hang, or reach beyond the mount.
func FuzzCommands(f *testing.F) {
	for verb := range new(conversation).commandTable() {
		for _, arg := range []string{"", "../outside", "link/outside", "P 0 -1 d/f", "0-5,9"} {
			f.Add(verb + " " + arg)
		}
	}
	f.Fuzz(func(t *testing.T, line string) {
		if r := parseRequest(line); strings.Contains(line, "\n") || len(line) > maxLine/2 || r.verb == "QUIT" {
			t.Skip()
		}
		s := newSite(t)
		s.write("outside", []byte("outside"))
		s.write("top/d/f", nil)
		check.Must(t, os.Symlink("..", s.path("top/link")))
		s.template.View[0].Within = "top"
		c := s.login()
		c.do("RNFR d/f", 350)
		c.say(line, "SYST")
		c.next()
		c.want(215)
		s.wantNames("outside", "top")
		s.wantFile("outside", []byte("outside"))
	})
}
