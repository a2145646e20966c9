package integration

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"haul/client"
	"haul/internal/auth"
	"haul/internal/wire"
)

// withFewDescriptors launches a server that has room for 32 connections without a login, and as many sessions.
func withFewDescriptors(args ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", `ulimit -n 128 && exec "$0" "$@"`, binary}, args...)...)
}

func TestABurstBeyondTheServersDescriptorsWaitsItsTurn(t *testing.T) {
	t.Parallel()
	const clients = 60
	served, own := memoryDir(t), memoryDir(t)
	write(t, filepath.Join(served, "data/theirs/file"), randomBytes(1, 100_000))
	write(t, filepath.Join(own, "ours/file"), randomBytes(2, 100_000))
	s := serve(t, withFewDescriptors, served)
	burst(t, s, clients, func(i int, far client.Location, o client.Options) (err error) {
		theirs := client.Location{Host: far.Host, Path: "data/theirs"}
		o.Lanes = 16
		switch i % 3 {
		case 0:
			_, err = client.Sync(t.Context(), client.Location{Path: filepath.Join(own, "ours")}, far, o)
		case 1:
			_, err = client.Sync(t.Context(), theirs, client.Location{Path: filepath.Join(own, fmt.Sprint(i))}, o)
		default:
			err = client.List(t.Context(), theirs, o, func(client.Entry) error { return nil })
		}
		return err
	})
	for i := 0; i < clients; i += 3 {
		wantContents(t, filepath.Join(own, "ours"), filepath.Join(served, "data", fmt.Sprint(i)))
		wantContents(t, filepath.Join(served, "data/theirs"), filepath.Join(own, fmt.Sprint(i+1)))
	}
	wantNoFailureLogged(t, s, clients)
}

func TestConnectionsThatNeverLogInLockNobodyOut(t *testing.T) {
	t.Parallel()
	for name, says := range map[string]string{
		"silent":            "",
		"stalled in TLS":    "AUTH TLS\r\n",
		"lanes of no login": wire.LaneCommand + " " + strings.Repeat("ab", 16) + "\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serve(t, withFewDescriptors, tempDir(t))
			for range 200 {
				conn, err := net.Dial("tcp", s.address)
				must(t, err)
				t.Cleanup(func() { conn.Close() })
				_, err = io.WriteString(conn, says)
				must(t, err)
			}
			s.run("ls", s.url("")).want(0)
		})
	}
}

func TestAClientThatIsDroppedAsBusyComesBack(t *testing.T) {
	t.Parallel()
	s := serve(t, direct, tempDir(t))
	identity, _, err := auth.LoadIdentity(s.tokenFile)
	must(t, err)
	const greeting = "220 " + wire.Greeting + "\r\n234 Go ahead\r\n"
	shake := func(conn net.Conn) *tls.Conn {
		_, _ = io.CopyN(io.Discard, conn, int64(len("AUTH TLS\r\n")))
		fmt.Fprint(conn, greeting)
		secure := tls.Server(conn, identity.TLS())
		_ = secure.Handshake() // The client's outcome is what counts.
		return secure
	}
	for name, before := range map[string]func(net.Conn){
		"at once":             func(net.Conn) {},
		"after the greeting":  func(conn net.Conn) { fmt.Fprint(conn, greeting) },
		"after the handshake": func(conn net.Conn) { shake(conn) },
		"after the switch":    func(conn net.Conn) { fmt.Fprint(shake(conn), "211 End\r\n200 Switching\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			var dropped atomic.Bool
			address := listenLoopback(t, func(near net.Conn) {
				if !dropped.Swap(true) {
					before(near)
					fmt.Fprint(near, wire.BusyReply)
					_ = near.(*net.TCPConn).CloseWrite()
					_, _ = io.Copy(io.Discard, near)
					return
				}
				far, err := net.Dial("tcp", s.address)
				if err != nil {
					return
				}
				defer far.Close()
				go func() { _, _ = io.Copy(near, far) }()
				_, _ = io.Copy(far, near)
			})
			p := start(t, s.client(direct)("ls", "--json", "haul://"+address+"/"))
			p.wait().want(0)
			if !strings.Contains(p.stdout.String()+p.stderr.String(), "the server is busy") {
				t.Errorf("it does not say that it waited: %s", p.stdout.String())
			}
		})
	}
}
