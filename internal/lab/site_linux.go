package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Nobody is the user and group id under which CommandAsNobody runs.
const Nobody = 65534

const device = "wan0"

// A Site is one end of a WAN: a host with its own network stack and loopback,
// which shares this machine's files.
type Site struct {
	addr netip.Addr
	ns   *namespace
	tun  int
}

func newSite(prefix netip.Prefix, hosts Hosts) (*Site, error) {
	ns, err := newNamespace()
	if err != nil {
		return nil, err
	}
	s := &Site{addr: prefix.Addr(), ns: ns, tun: -1}
	err = ns.do(func() (err error) {
		s.tun, err = openTUN(device)
		if err != nil {
			return err
		}
		return configure(device, prefix, hosts)
	})
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// configure sets up the calling thread's namespace.
func configure(device string, prefix netip.Prefix, hosts Hosts) error {
	// The route names the congestion control, because a namespace may make only
	// those its default that the host offers to all users.
	rmem, wmem, congestion := "4096 131072 6291456", "4096 16384 4194304", "cubic"
	switch hosts {
	case Tuned:
		rmem, wmem, congestion = "4096 131072 134217728", "4096 65536 134217728", "bbr"
	case StockNoBBR:
		congestion = "lock cubic"
	case Stock:
	}
	// Without saved metrics, no connection profits from an earlier one.
	for name, value := range map[string]string{"tcp_rmem": rmem, "tcp_wmem": wmem, "tcp_no_metrics_save": "1"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0); err != nil {
			return err
		}
	}
	// The device's queue is long so that only the emulated one drops packets.
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(fmt.Sprintf(`link set lo up
link set %[1]s txqueuelen 10000 up
address add %[2]s dev %[1]s noprefixroute
route add %[3]s dev %[1]s congctl %[4]s
`, device, prefix, prefix.Masked(), congestion))
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("setting up a site with %s: ip: %w: %s", congestion, err, out)
	}
	return nil
}

// Addr returns the address at which the other site reaches this one.
func (s *Site) Addr() netip.Addr { return s.addr }

// HostPort returns the site's address and port as "host:port".
func (s *Site) HostPort(port uint16) string { return netip.AddrPortFrom(s.addr, port).String() }

// Command is exec.CommandContext for a program that runs at this site. The
// started process is the program itself, so signals and exit codes are its own.
// It is killed if this process dies.
func (s *Site) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	return s.command(ctx, nil, name, args)
}

// CommandAsNobody is Command without privileges. The program and its files must
// be within that user's reach, which a testing.TB's TempDir is not.
func (s *Site) CommandAsNobody(ctx context.Context, name string, args ...string) *exec.Cmd {
	id := strconv.Itoa(Nobody)
	return s.command(ctx, []string{"--reuid", id, "--regid", id, "--clear-groups"}, name, args)
}

func (s *Site) command(ctx context.Context, identity []string, name string, args []string) *exec.Cmd {
	// A change of user clears the parent-death signal, so setpriv sets it last.
	argv := append([]string{"--net=" + s.ns.path(), "setpriv", "--pdeathsig", "KILL"}, identity...)
	argv = append(argv, "--", name)
	return exec.CommandContext(ctx, "nsenter", append(argv, args...)...)
}

// Do calls f on a thread at this site. Sockets that f itself makes belong to the
// site for good, and may be used anywhere; goroutines that f starts are outside.
func (s *Site) Do(f func() error) error { return s.ns.do(f) }

// Listen listens for TCP at the site's address. Port 0 picks a free one.
func (s *Site) Listen(port uint16) (l net.Listener, err error) {
	err = s.Do(func() (err error) {
		var lc net.ListenConfig
		lc.SetMultipathTCP(false)
		l, err = lc.Listen(context.Background(), "tcp4", s.HostPort(port))
		return err
	})
	return l, err
}

// Dial makes a TCP connection from this site to a numeric "host:port".
func (s *Site) Dial(ctx context.Context, address string) (c net.Conn, err error) {
	// A name would be resolved, and perhaps dialled, on a thread outside the site.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	err = s.Do(func() (err error) {
		c, err = new(net.Dialer).DialContext(ctx, "tcp4", address)
		return err
	})
	return c, err
}

// AwaitListener returns once something listens on a TCP port of this site. It
// does not connect, so the server sees nothing of it.
func (s *Site) AwaitListener(ctx context.Context, port uint16) error {
	for {
		var found bool
		if err := s.Do(func() error { found = listening(port); return nil }); err != nil || found {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("nothing listens on port %d: %w", port, context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func listening(port uint16) bool {
	const stateListen = "0A"
	suffix := fmt.Sprintf(":%04X", port)
	for _, name := range []string{"tcp", "tcp6"} {
		table, _ := os.ReadFile("/proc/thread-self/net/" + name) // a kernel may lack IPv6
		for row := range strings.Lines(string(table)) {
			if f := strings.Fields(row); len(f) > 3 && strings.HasSuffix(f[1], suffix) && f[3] == stateListen {
				return true
			}
		}
	}
	return false
}

func (s *Site) close() error {
	err := s.ns.close()
	if s.tun >= 0 {
		err = errors.Join(err, unix.Close(s.tun))
	}
	return err
}
