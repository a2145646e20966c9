package integration

import (
	"crypto/tls"
	"io"
	"net"
	"net/textproto"
	"testing"
	"time"

	"haul/internal/ftp/ftpwire"
)

// ftpsLogin is a control connection in TLS. Its configuration resumes that connection's session.
type ftpsLogin struct {
	ftpLines
	config *tls.Config
}

func freshTLS(version uint16) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, ServerName: "haul", MinVersion: version, MaxVersion: version, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
}

func (s *ftpSite) loggedInOverTLS(version uint16) ftpsLogin {
	socket := dialFTPFrom(s.t, ftpClientHost, s.address)
	plain := ftpLines{textproto.NewConn(socket), s.t}
	plain.want(220)
	plain.do("AUTH TLS", 234)
	config := freshTLS(version)
	c := ftpsLogin{ftpLines{textproto.NewConn(tls.Client(socket, config)), s.t}, config}
	c.do("USER haul", 331)
	c.do("PASS "+s.password, 230)
	c.do("PBSZ 0", 200)
	c.do("PROT P", 200)
	return c
}

// swapOverTLS sends a text on a data connection, and returns all that comes back.
func swapOverTLS(socket net.Conn, config *tls.Config, text string) string {
	defer socket.Close()
	data := tls.Client(socket, config)
	// A connection that is turned away may fail at any step, and then has got nothing.
	_, _ = io.WriteString(data, text)
	_ = data.CloseWrite()
	got, _ := io.ReadAll(data)
	return string(got)
}

func eachTLSVersion(t *testing.T, test func(t *testing.T, version uint16)) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

func TestFTPSGivesADataConnectionOnlyToItsOwnClient(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, version uint16) {
		s := serveFTP(t, tempDir(t), true)
		c := s.loggedInOverTLS(version)
		// The stranger comes twice, and so offers whatever ticket the first handshake has given it.
		stranger, otherLogin := freshTLS(version), s.loggedInOverTLS(version).config
		for _, transfer := range []struct{ command, sent, want string }{{"STOR f", "secret", ""}, {"RETR f", "", "secret"}, {"NLST", "", "f\r\n"}} {
			address := c.passive()
			stolen := swapOverTLS(dialFTPFrom(t, ftpClientHost, address), stranger, "forged")
			for range 130 { // These stay silent, and are more than may shake hands at once.
				dialFTPFrom(t, ftpClientHost, address)
			}
			c.do(transfer.command, 150)
			for _, config := range []*tls.Config{stranger, otherLogin} {
				stolen += swapOverTLS(dialFTPFrom(t, ftpClientHost, address), config, "forged")
			}
			if stolen != "" {
				t.Fatalf("at %s a stranger got %q", transfer.command, stolen)
			}
			if got := swapOverTLS(dialFTPFrom(t, ftpClientHost, address), c.config, transfer.sent); got != transfer.want {
				t.Fatalf("at %s the client got %q", transfer.command, got)
			}
			c.want(226)
		}
		s.wantFile(s.there("f"), []byte("secret"))
	})
}

func TestFTPSBindsActiveDataConnectionsToo(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, version uint16) {
		s := serveFTP(t, tempDir(t), true)
		write(t, s.there("f"), []byte("secret"))
		c := s.loggedInOverTLS(version)
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(ftpClientHost)})
		must(t, err)
		defer l.Close()
		must(t, l.SetDeadline(time.Now().Add(processLimit)))
		retrieve := func(config *tls.Config, want string, code int) string {
			c.do("PORT "+ftpwire.FormatHostPort(l.Addr().(*net.TCPAddr).AddrPort()), 200)
			c.do("RETR f", 150)
			socket, err := l.Accept()
			must(t, err)
			if got := swapOverTLS(socket, config, ""); got != want {
				t.Fatalf("the port got %q, want %q", got, want)
			}
			return c.want(code)
		}
		s.wantText(retrieve(freshTLS(version), "", 425), "--allow-unresumed-ftps", "ftp.allow_unresumed")
		retrieve(c.config, "secret", 226)
		// A client that has lost its ticket is made to log in again.
		for _, code := range []int{425, 425, 421} {
			s.wantText(retrieve(s.loggedInOverTLS(version).config, "", code), "--allow-unresumed-ftps")
		}
	})
}

func TestFTPSTellsAPassiveClientThatDoesNotResume(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"S", "E"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := serveFTP(t, tempDir(t), true)
			write(t, s.there("f"), []byte("old"))
			c := s.loggedInOverTLS(tls.VersionTLS13)
			c.do("MODE "+mode, 200)
			address := c.passive()
			c.do("STOR f", 150)
			swapOverTLS(dialFTPFrom(t, ftpClientHost, address), freshTLS(tls.VersionTLS13), "forged")
			code, text := 100, ""
			for code < 200 {
				code, text, _ = c.ReadResponse(0)
				if code == 0 {
					t.Fatal("no reply came")
				}
			}
			s.wantText(text, "--allow-unresumed-ftps")
			s.wantFile(s.there("f"), []byte("old"))
		})
	}
}
