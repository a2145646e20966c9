package integration

import (
	"fmt"
	"io"
	"net"
	"net/textproto"
	"os"
	"os/exec"
	"testing"
	"time"

	"haul/internal/ftp/ftpwire"
	"haul/internal/lab"
)

// ftpLines is a control connection in the clear, for what no real client would say.
type ftpLines struct {
	*textproto.Conn
	t *testing.T
}

func dialFTPFrom(t *testing.T, host, address string) net.Conn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}).Dial("tcp", address)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(processLimit)))
	return conn
}

// ftpClientHost is not the server's address, so that the two cannot be mistaken.
const ftpClientHost = "127.0.0.2"

func (s *ftpSite) greeted() ftpLines {
	c := ftpLines{textproto.NewConn(dialFTPFrom(s.t, ftpClientHost, s.address)), s.t}
	c.want(220)
	return c
}

func (s *ftpSite) loggedIn() ftpLines {
	c := s.greeted()
	c.do("USER haul", 331)
	c.do("PASS "+s.password, 230)
	return c
}

func (c ftpLines) want(code int) string {
	c.t.Helper()
	_, text, err := c.ReadResponse(code)
	must(c.t, err)
	return text
}

func (c ftpLines) do(line string, code int) string {
	c.t.Helper()
	must(c.t, c.PrintfLine("%s", line))
	return c.want(code)
}

func (c ftpLines) passive() string {
	c.t.Helper()
	address, err := ftpwire.FindHostPort(c.do("PASV", 227))
	must(c.t, err)
	return address.String()
}

// exchange runs a transfer on a passive port, and returns what the server has sent.
func (c ftpLines) exchange(address, line, upload string) string {
	c.t.Helper()
	data := dialFTPFrom(c.t, ftpClientHost, address)
	c.do(line, 150)
	_, err := io.WriteString(data, upload)
	must(c.t, err)
	must(c.t, data.(*net.TCPConn).CloseWrite())
	got, err := io.ReadAll(data)
	must(c.t, err)
	c.want(226)
	return string(got)
}

func TestFTPServerConnectsToNoThirdHost(t *testing.T) {
	t.Parallel()
	s := serveFTP(t, tempDir(t), false, "--peer", "127.0.0.3")
	write(t, s.there("f"), []byte("secret"))
	c := s.loggedIn()
	for host, allowed := range map[string]bool{"127.0.0.1": false, ftpClientHost: true, "127.0.0.3": true, "127.0.0.4": false} {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(host)})
		must(t, err)
		t.Cleanup(func() { l.Close() })
		must(t, l.SetDeadline(time.Now().Add(processLimit)))
		target := l.Addr().(*net.TCPAddr).AddrPort()
		for _, line := range []string{"PORT " + ftpwire.FormatHostPort(target), fmt.Sprintf("EPRT |1|%s|%d|", host, target.Port()), "SPOR " + ftpwire.FormatHostPort(target)} {
			want := "secret"
			if allowed {
				c.do(line, 200)
				c.do("RETR f", 150)
				c.want(226)
			} else {
				s.wantText(c.do(line, 504), "--peer")
				c.do("RETR f", 425)
				want = "the first to connect"
				own := dialFTPFrom(t, host, target.String())
				_, err := io.WriteString(own, want)
				must(t, err)
				own.Close()
			}
			conn, err := l.Accept()
			must(t, err)
			got, err := io.ReadAll(conn)
			conn.Close()
			if string(got) != want {
				t.Fatalf("after %s the port got %q, %v", line, got, err)
			}
		}
	}
}

func TestFTPServerLetsNobodyStealAPassivePort(t *testing.T) {
	t.Parallel()
	s := serveFTP(t, tempDir(t), false, "--peer", "127.0.0.3")
	c := s.loggedIn()
	for _, host := range []string{"127.0.0.1", "127.0.0.4"} {
		address := c.passive()
		thief := dialFTPFrom(t, host, address)
		_, err := io.WriteString(thief, "forged")
		must(t, err)
		thief.Close()
		c.exchange(address, "STOR f", "secret")
		s.wantFile(s.there("f"), []byte("secret"))

		address = c.passive()
		thief = dialFTPFrom(t, host, address)
		s.wantText(c.exchange(address, "RETR f", ""), "secret")
		if stolen, _ := io.ReadAll(thief); len(stolen) > 0 {
			t.Fatalf("%s got %q", host, stolen)
		}
	}
}

// The stock commands of goftp, which runs the control loop, fail each of these.
func TestFTPServerHasNoneOfGoftpsDefects(t *testing.T) {
	t.Parallel()
	const old = "0123456789"
	s, outside := serveFTP(t, tempDir(t), false), tempDir(t)
	for name, test := range map[string]func(c ftpLines) (want string){
		"REST and STOR append": func(c ftpLines) string {
			address := c.passive()
			c.do("REST 4", 350)
			c.exchange(address, "STOR dir/f", "ab")
			return "0123ab6789"
		},
		"REST is dropped for a missing file": func(c ftpLines) string {
			c.passive()
			c.do("REST 4", 350)
			c.do("STOR missing", 554)
			c.do("SIZE missing", 550)
			return old
		},
		"APPE replaces": func(c ftpLines) string {
			c.exchange(c.passive(), "APPE dir/f", "ab")
			return old + "ab"
		},
		"STOR without data empties": func(c ftpLines) string {
			c.do("STOR dir/f", 425)
			c.passive()
			c.do("STOR dir/f", 150)
			c.do("ABOR", 426)
			c.want(226)
			return old
		},
		"RMD is recursive": func(c ftpLines) string {
			for _, dir := range []string{"dir", ".", "/", "dir/..", "dir/f"} {
				c.do("RMD "+dir, 550)
			}
			return old
		},
		"symlinks lead out": func(c ftpLines) string {
			write(c.t, outside+"/f", []byte(old))
			must(c.t, os.Symlink(outside, s.there("out")))
			for _, verb := range []string{"RETR", "STOR", "APPE", "DELE"} {
				c.passive()
				c.do(verb+" out/f", 550)
			}
			s.wantFile(outside+"/f", []byte(old))
			return old
		},
		"LIST cuts sizes": func(c ftpLines) string {
			write(c.t, s.there("sparse"), nil)
			must(c.t, os.Truncate(s.there("sparse"), 1_234_567_890_123))
			s.wantText(c.exchange(c.passive(), "LIST sparse", ""), " 1234567890123 ")
			return old
		},
	} {
		t.Log(name)
		must(t, os.RemoveAll(s.there("dir")))
		write(t, s.there("dir/f"), []byte(old))
		s.wantFile(s.there("dir/f"), []byte(test(s.loggedIn())))
	}
}

func TestFTPServerTakesNothingInTheClearUnasked(t *testing.T) {
	t.Parallel()
	s := serveFTP(t, tempDir(t), true)
	c := s.greeted()
	s.wantText(c.do("USER haul", 530), "--allow-clear-ftp")
	c.do("PASS "+s.password, 503)
	c.do("PASV", 530)

	c.do("AUTH TLS", 234)
	must(t, c.PrintfLine("NOOP"))
	if code, text, err := c.ReadResponse(0); err == nil {
		t.Fatalf("the session went on after a failed handshake: %d %s", code, text)
	}
}

// SIZE is refused then, which must keep no client from the old version.
func TestFTPServerServesAFileWhoseReplacementWasCut(t *testing.T) {
	lab.NeedProgram(t, "wget")
	lab.NeedProgram(t, "lftp")
	s := serveGridFTP(t)
	write(t, s.there("f"), ftpSample)
	c := s.loggedIn()
	c.passive()
	c.do("STOR f", 150)
	c.do("ABOR", 426)
	c.want(226)
	c.do("SIZE f", 551)

	s.must(exec.Command("wget", "--tries=1", "-O", "wget", s.ftpURL("f")))
	s.lftp("get f -o lftp")
	s.urlCopy("-p 2", s.ftpURL("f"), s.fileURL("globus"))
	s.urlCopy("-p 2", s.ftpURL("f"), s.ftpURL("copy"))
	for _, path := range []string{s.here("wget"), s.here("lftp"), s.here("globus"), s.there("copy")} {
		s.wantFile(path, ftpSample)
	}
}

func TestAJobLeavesTheGuardOfACutReplacement(t *testing.T) {
	t.Parallel()
	s, source := serveFTP(t, tempDir(t), false), tempDir(t)
	write(t, s.there("f"), []byte("old"))
	c := s.loggedIn()
	c.passive()
	c.do("STOR f", 150)
	c.do("ABOR", 426)
	c.want(226)
	write(t, source+"/other", nil)
	run(t, direct, "sync", source, s.dir).want(0)
	c.do("SIZE f", 551)

	write(t, source+"/f", []byte("from the job"))
	run(t, direct, "sync", source, s.dir).want(0)
	wantContents(t, source, s.dir)
}
