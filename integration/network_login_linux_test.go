package integration

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"haul/internal/auth"
	"haul/internal/wire"
)

func tokenIn(t testing.TB, file string) auth.Token {
	t.Helper()
	tokens, err := auth.LoadTokens([]string{file}, nil)
	must(t, err)
	return tokens[0]
}

func newServerIdentity(t testing.TB) (id *auth.Identity, tokenFile string) {
	t.Helper()
	tokenFile = filepath.Join(tempDir(t), "token")
	id, _, err := auth.LoadIdentity(tokenFile)
	must(t, err)
	return id, tokenFile
}

func TestWrongSecretIsRefused(t *testing.T) {
	t.Parallel()
	served, own := tempDir(t), tempDir(t)
	write(t, filepath.Join(served, "theirs"), []byte("theirs"))
	write(t, filepath.Join(own, "ours"), []byte("ours"))
	servedBefore, ownBefore := snapshot(t, served, true), snapshot(t, own, true)
	s := serve(t, direct, served)
	token := tokenIn(t, s.tokenFile)
	token.Secret[len(token.Secret)-1] ^= 1
	wrong := filepath.Join(tempDir(t), "token")
	must(t, os.WriteFile(wrong, []byte(token.Encode()+"\n"), 0o600))

	for _, args := range [][]string{
		{"sync", "--delete", own, s.url("")},
		{"sync", "--delete", s.url(""), own},
		{"verify", own, s.url("")},
		{"ls", s.url("")},
	} {
		r := run(t, direct, append(args, "--token-file", wrong)...).want(5, s.address, "token is wrong", "--token-file")
		if entries := r.ofType("entry"); len(entries) > 0 {
			t.Errorf("%v listed %+v", args, entries)
		}
	}
	wantSnapshot(t, snapshot(t, served, true), servedBefore)
	wantSnapshot(t, snapshot(t, own, true), ownBefore)

	eventually(t, "the server logs each refusal", func() bool { return strings.Count(s.stderr.String(), `msg="login refused"`) == 4 })
	// All but its end is the right secret too.
	if secret := strings.Split(token.Encode(), ".")[1]; strings.Contains(s.stderr.String(), secret[:20]) {
		t.Errorf("the log holds the secret:\n%s", s.stderr.String())
	}
	run(t, s.client(direct), "ls", s.url("")).want(0)
}

// loginHeardBy logs in to a TLS server that answers nothing, and returns all
// that the server got, before and after decryption.
func loginHeardBy(t *testing.T, config *tls.Config, tokenFile string) (r *result, heard string) {
	t.Helper()
	logins := make(chan string, 1)
	address := listenLoopback(t, func(conn net.Conn) {
		const command = "AUTH TLS\r\n"
		tapped := &tappedConn{Conn: conn}
		if _, err := io.CopyN(io.Discard, tapped, int64(len(command))); err != nil || tapped.read.String() != command {
			return // a lane
		}
		fmt.Fprintf(conn, "220 %s\r\n234 Go ahead\r\n", wire.Greeting)
		flight := make([]byte, wire.MaxHello)
		n, err := tls.Server(tapped, config).Read(flight)
		if err != nil {
			_, _ = io.Copy(io.Discard, tapped)
		}
		logins <- tapped.read.String() + string(flight[:n])
	})
	r = run(t, direct, "ls", "haul://"+address+"/", "--token-file", tokenFile)
	eventually(t, "the mock server has seen the login end", func() bool { return len(logins) > 0 })
	return r, <-logins
}

type tappedConn struct {
	net.Conn
	read strings.Builder
}

func (c *tappedConn) Read(p []byte) (int, error) { return io.TeeReader(c.Conn, &c.read).Read(p) }

func TestSecretGoesOnlyToTheServerThatProvesItsKey(t *testing.T) {
	t.Parallel()
	genuine, tokenFile := newServerIdentity(t)
	other, _ := newServerIdentity(t)
	secret := tokenIn(t, tokenFile).Secret
	copied := genuine.TLS().Certificates[0]
	copied.PrivateKey = other.TLS().Certificates[0].PrivateKey

	for name, c := range map[string]struct {
		config *tls.Config
		sent   bool
		code   int
		says   []string
	}{
		"the right key":        {genuine.TLS(), true, 4, nil},
		"another key":          {other.TLS(), false, 5, []string{"127.0.0.1:", "matches no token", "secret was not sent", "check the address"}},
		"a copied certificate": {&tls.Config{Certificates: []tls.Certificate{copied}}, false, 5, []string{"secret was not sent"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, heard := loginHeardBy(t, c.config, tokenFile)
			if sent := strings.Contains(heard, string(secret[:])); sent != c.sent {
				t.Errorf("the secret was sent: %t, want %t", sent, c.sent)
			}
			r.want(c.code, c.says...)
		})
	}
}

// closedPort is an address that refuses connections, and that no other test can take.
func closedPort(t *testing.T) string {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(fd)
	must(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

func TestAddressWithoutAServerIsExplained(t *testing.T) {
	t.Parallel()
	_, tokenFile := newServerIdentity(t)
	saying := func(text string) string {
		return listenLoopback(t, func(conn net.Conn) {
			fmt.Fprint(conn, text)
			_, _ = io.Copy(io.Discard, conn)
		})
	}
	const notHaul, checkPort, checkServer = "not a haul server", "check the host and the port", "that `haul serve` runs there"
	cases := map[string]struct {
		address string
		says    []string
	}{
		"nothing":         {closedPort(t), []string{"connection refused", checkServer}},
		"hanging up":      {listenLoopback(t, func(net.Conn) {}), []string{"cannot connect", checkServer}},
		"silence":         {saying(""), []string{"no answer within 10s", checkServer}},
		"half a login":    {saying("220 " + wire.Greeting + "\r\n234 Go ahead\r\n"), []string{"no answer within 10s", checkServer}},
		"ssh":             {saying("SSH-2.0-OpenSSH_9.6\r\n"), []string{notHaul, "SSH-2.0", checkPort}},
		"http":            {saying("HTTP/1.1 400 Bad Request\r\n\r\n"), []string{notHaul, "HTTP/1.1", checkPort}},
		"ftp":             {saying("220 (vsFTPd 3.0.5)\r\n"), []string{notHaul, "vsFTPd", checkPort}},
		"an endless line": {saying(strings.Repeat("\x1b[2J", 1000)), []string{notHaul, `\x1b[2J`, checkPort}},
	}
	// The clients all start first, so that their waits overlap.
	dest := tempDir(t)
	clients := make(map[string]*process)
	for name, c := range cases {
		clients[name] = start(t, direct("sync", "haul://"+c.address+"/", filepath.Join(dest, name), "--token-file", tokenFile, "--json"))
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			clients[name].t = t
			if r := clients[name].wait().want(4, append(c.says, c.address)...); strings.Contains(r.stderr, "\x1b") {
				t.Errorf("an escape reached the terminal: %q", r.stderr)
			}
		})
	}
	wantContents(t, tempDir(t), dest)
}
