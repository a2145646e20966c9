package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"os/exec"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
)

// AddSite makes a third site until the test ends. It has a link of its own to each of the WAN's two, and reaches them at their usual addresses.
// The links are the WANs that it returns, in which the third site is A.
func (w *WAN) AddSite(tb testing.TB, cfg Config) (third *Site, links [2]*WAN) {
	tb.Helper()
	cfg.Queue = cmp.Or(cfg.Queue, defaultQueue)
	ns, err := newNamespace()
	check.Must(tb, err)
	tb.Cleanup(func() { check.Must(tb, ns.close()) })
	for i, other := range []*Site{w.A, w.B} {
		name, link := fmt.Sprint("third", i), &WAN{A: &Site{ns: ns}, B: &Site{ns: other.ns}}
		for k, s := range []*Site{link.A, link.B} {
			s.addr = netip.AddrFrom4([4]byte{203, 0, 113, byte(4*i + k + 1)})
			check.Must(tb, s.ns.do(func() (err error) {
				s.tun, err = openTUN(name)
				if err != nil {
					return err
				}
				tb.Cleanup(func() { _ = unix.Close(s.tun) })
				return configure(name, netip.PrefixFrom(s.addr, 30), cfg.Hosts)
			}))
		}
		check.Must(tb, ns.do(exec.Command("ip", "route", "add", other.addr.String(), "dev", name).Run))
		link.relay, err = startRelay(cfg, link.A.tun, link.B.tun)
		check.Must(tb, err)
		link.close = sync.OnceValue(link.relay.stop)
		tb.Cleanup(func() { check.Must(tb, link.Close()) })
		links[i] = link
	}
	return links[0].A, links
}
