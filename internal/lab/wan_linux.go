package lab

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
)

// Hosts is how TCP is set up at both sites.
type Hosts int

const (
	// Tuned hosts are data transfer nodes: BBR and 128 MiB socket buffers.
	Tuned Hosts = iota
	// Stock hosts have a distribution's buffers and start each connection with
	// cubic. A program may choose BBR once it is connected.
	Stock
	// StockNoBBR hosts are Stock, but refuse any other congestion control, as
	// most distributions do for an ordinary user.
	StockNoBBR
)

// defaultQueue is a shallow router buffer, a quarter of a continental round trip.
const defaultQueue = 25 * time.Millisecond

// Config describes a WAN, the same in both directions. The zero value is a
// perfect link between tuned hosts.
type Config struct {
	RTT   time.Duration // round trip of an idle link
	Mbit  float64       // megabits a second, headers included; zero is unlimited
	Loss  float64       // chance of losing each packet of up to 1500 bytes: 0.001 is 0.1%
	Queue time.Duration // backlog beyond which arrivals are dropped; zero is 25 ms
	Seed  uint64        // decides which packets are lost
	Hosts Hosts
	NoUDP bool // a firewall drops UDP without a word
}

// Validate reports a Config that describes no link.
func (c Config) Validate() error {
	switch {
	case c.RTT < 0 || c.Queue < 0:
		return errors.New("the round trip and the queue cannot be negative")
	case !(c.Mbit >= 0 && c.Mbit <= 1e6):
		return fmt.Errorf("a rate of %g Mb/s is not between 0 and a million", c.Mbit)
	case !(c.Loss >= 0 && c.Loss < 1):
		return fmt.Errorf("a loss of %g%% is not from 0 to below 100%%", c.Loss*100)
	case c.Hosts < Tuned || c.Hosts > StockNoBBR:
		return fmt.Errorf("unknown host profile %d", c.Hosts)
	}
	return nil
}

// Traffic counts one direction, as a wire with an MTU of 1500 would see it.
type Traffic struct {
	Bytes   int64 // delivered, IP and TCP or UDP headers included
	Packets int64 // delivered
	Lost    int64 // packets taken by random loss
	Dropped int64 // packets that met a full queue or a cut link
}

// A WAN is two sites joined by an emulated IPv4 link. It needs root, and the
// programs ip, nsenter and setpriv.
//
// Its namespaces and devices have no names on the host and exist only through
// this process's descriptors. So WANs cannot collide, and the kernel removes
// them however the process ends, unless a command's own children live on.
type WAN struct {
	A, B *Site

	relay *relay
	close func() error
}

// New makes a WAN. The caller must Close it.
func New(cfg Config) (*WAN, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if cfg.Queue == 0 {
		cfg.Queue = defaultQueue
	}
	// The addresses are from the block reserved for documentation (RFC 5737).
	a, err := newSite(netip.MustParsePrefix("192.0.2.1/24"), cfg.Hosts)
	if err != nil {
		return nil, err
	}
	b, err := newSite(netip.MustParsePrefix("192.0.2.2/24"), cfg.Hosts)
	if err != nil {
		return nil, errors.Join(err, a.close())
	}
	r, err := startRelay(cfg, a.tun, b.tun)
	if err != nil {
		return nil, errors.Join(err, b.close(), a.close())
	}
	return &WAN{A: a, B: b, relay: r, close: sync.OnceValue(func() error {
		return errors.Join(r.stop(), b.close(), a.close())
	})}, nil
}

// Start makes a WAN that is closed when the test ends. If the machine cannot
// have one, it skips or fails the test as NeedRoot does.
func Start(tb testing.TB, cfg Config) *WAN {
	tb.Helper()
	NeedRoot(tb)
	for _, name := range []string{"ip", "nsenter", "setpriv"} {
		NeedProgram(tb, name)
	}
	w, err := New(cfg)
	if err != nil {
		tb.Fatalf("making a WAN: %v", err)
	}
	tb.Cleanup(func() {
		if err := w.Close(); err != nil {
			tb.Errorf("closing the WAN: %v", err)
		}
	})
	return w
}

// AddLink joins the sites of a WAN by a second link until the test ends. The sites of the result are the same hosts,
// with their addresses on the new link.
func (w *WAN) AddLink(tb testing.TB, cfg Config) *WAN {
	tb.Helper()
	const name = "second"
	cfg.Queue = cmp.Or(cfg.Queue, defaultQueue)
	second := &WAN{A: &Site{ns: w.A.ns}, B: &Site{ns: w.B.ns}}
	for i, s := range []*Site{second.A, second.B} {
		s.addr = netip.AddrFrom4([4]byte{198, 51, 100, byte(i + 1)})
		check.Must(tb, s.ns.do(func() (err error) {
			s.tun, err = openTUN(name)
			if err != nil {
				return err
			}
			tb.Cleanup(func() { _ = unix.Close(s.tun) })
			return configure(name, netip.PrefixFrom(s.addr, 24), cfg.Hosts)
		}))
	}
	var err error
	second.relay, err = startRelay(cfg, second.A.tun, second.B.tun)
	check.Must(tb, err)
	second.close = sync.OnceValue(second.relay.stop)
	tb.Cleanup(func() { check.Must(tb, second.Close()) })
	return second
}

// Cut drops every packet, those in flight too, and tells neither site.
func (w *WAN) Cut() { w.relay.cut.Store(true) }

// Restore undoes Cut.
func (w *WAN) Restore() { w.relay.cut.Store(false) }

// AToB returns the traffic from A to B so far.
func (w *WAN) AToB() Traffic { return w.relay.lines[0].traffic() }

// BToA returns the traffic from B to A so far.
func (w *WAN) BToA() Traffic { return w.relay.lines[1].traffic() }

// Close kills whatever still runs at either site and removes the WAN. Whoever
// started a command still has to wait for it. Close may be called again.
func (w *WAN) Close() error { return w.close() }
