package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestHostProfiles(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		hosts               Hosts
		congestion, sendMax string
		chooseBBR           error
	}{
		{Tuned, "bbr", "134217728", nil},
		{Stock, "cubic", "4194304", nil},
		{StockNoBBR, "cubic", "4194304", unix.EPERM},
	} {
		w := Start(t, Config{Hosts: c.hosts})
		a, b := connect(t, w)
		for site, conn := range map[*Site]net.Conn{w.A: a, w.B: b} {
			err := control(t, conn, func(fd int) error {
				if got, err := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION); got != c.congestion {
					t.Errorf("profile %d starts with %q (%v), want %q", c.hosts, got, err, c.congestion)
				}
				return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr")
			})
			if !errors.Is(err, c.chooseBBR) {
				t.Errorf("profile %d, choosing BBR: %v, want %v", c.hosts, err, c.chooseBBR)
			}
			out, err := site.Command(t.Context(), "cat", "/proc/sys/net/ipv4/tcp_wmem").Output()
			if !strings.HasSuffix(string(out), "\t"+c.sendMax+"\n") {
				t.Errorf("profile %d has send buffers %q (%v), want up to %s", c.hosts, out, err, c.sendMax)
			}
		}
	}
}

func TestCommandAsNobody(t *testing.T) {
	t.Parallel()
	w := Start(t, Config{})
	out, err := w.B.CommandAsNobody(t.Context(), "sh", "-c", "id -u; id -G; readlink /proc/self/ns/net").Output()
	must(t, err)
	ns, err := os.Readlink(w.B.ns.path())
	must(t, err)
	if want := fmt.Sprintf("%d\n%[1]d\n%s\n", Nobody, ns); string(out) != want {
		t.Errorf("got %q, want %q", out, want)
	}
}

func TestAwaitListenerSeesOnlyItsSite(t *testing.T) {
	t.Parallel()
	w := Start(t, Config{})
	l, err := w.B.Listen(4285)
	must(t, err)
	defer l.Close()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, w.B.AwaitListener(ended, 4285))
	if w.A.AwaitListener(ended, 4285) == nil || w.B.AwaitListener(ended, 4286) == nil {
		t.Error("found a listener where there is none")
	}
}

func TestCloseLeavesNothing(t *testing.T) {
	t.Parallel()
	w := Start(t, Config{})
	// The command does not wait for its child, or it would exit by itself if the child were killed first.
	cmd := w.A.Command(t.Context(), "sh", "-c", "sleep 600 & echo started; exec sleep 600")
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	output := bufio.NewReader(stdout)
	_, err = output.ReadString('\n')
	must(t, err)

	must(t, w.Close())
	// The pipe ends only when the grandchild, too, is gone.
	_, err = io.ReadAll(output)
	must(t, err)
	if cmd.Wait() == nil {
		t.Error("the command was not killed")
	}
	if w.A.Do(func() error { return nil }) == nil || w.A.Command(t.Context(), "true").Run() == nil {
		t.Error("a closed site can still be entered")
	}
}
