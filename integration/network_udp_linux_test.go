package integration

import (
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/lab/nat"
)

func TestUDPCrossesALossyWAN(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		config := lab.Config{RTT: 40 * time.Millisecond, Mbit: 100, Loss: 0.03, Seed: 1, Hosts: lab.Stock}
		if got := syncOverWAN(t, r, config, 3<<20, "--transport=udp"); got.Transport != "udp" || got.Lanes < 2 {
			t.Errorf("the job took %d lanes of %s", got.Lanes, got.Transport)
		}
	})
}

func TestUDPThatCannotWorkSaysWhy(t *testing.T) {
	t.Parallel()
	wan, source := lab.Start(t, lab.Config{NoUDP: true}), tempDir(t)
	write(t, filepath.Join(source, "file"), []byte("text"))
	var taken *net.UDPConn
	must(t, wan.B.Do(func() (err error) {
		taken, err = net.ListenUDP("udp", &net.UDPAddr{Port: 1024})
		return err
	}))
	defer taken.Close()
	for ports, words := range map[string][]string{
		"1022-1023": {"cannot open its UDP ports, 1022-1023", "permission denied", "--quic-ports"},
		"1023-1024": {"1023-1024, are all in use", "--quic-ports"},
		"1024-1026": {"cannot use udp", "nothing answered on UDP port 1025", "open ports 1024 to 1026"},
	} {
		push.across(t, wan, source, tempDir(t), "--quic-ports", ports).sync("--transport=udp", "--retry-for=0").want(4, words...)
	}
}

// natFor puts a NAT in front of the UDP port of a server that is to listen at that
// address, and returns the port that the server must take. Clients must reach the server through link.relayed.
func natFor(t *testing.T, listen string, meddle nat.Meddler) string {
	relay := nat.Listen(t, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	port := relay.Address().Port()
	relay.Forward(netip.AddrPortFrom(netip.MustParseAddrPort(listen).Addr(), port), meddle)
	return strconv.Itoa(int(port))
}

func TestUDPOutlastsAPathWhoseMTUShrinksWithoutAWord(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		write(t, filepath.Join(source, "file"), randomBytes(0, 4<<20))
		var carried, tooLarge atomic.Int64
		const listen = "127.0.0.2:0"
		port := natFor(t, listen, func(_ *nat.Flow, packet []byte) bool {
			if carried.Add(int64(len(packet))) > 1<<20 && len(packet) > 1280-28 {
				tooLarge.Add(1)
				return false
			}
			return true
		})
		l := r.connect(t, direct, source, dest, "--listen", listen, "--quic-ports", port).relayed(t, func(*flow, []byte) bool { return true })
		if got := l.sync("--transport=udp", "--retry-for=0").want(0); got.Transport != "udp" || tooLarge.Load() == 0 {
			t.Errorf("the job took %s, and the path dropped %d packets", got.Transport, tooLarge.Load())
		}
		wantMirror(t, source, dest)
	})
}

func TestTheReleaseRefusesUDP(t *testing.T) {
	t.Parallel()
	l := push.connectMixed(t, direct, released(t), tempDir(t), tempDir(t))
	l.sync("--transport=udp").want(4, "cannot use udp: at the server, haul is too old", "upgrade haul there, or leave out --transport")
}
