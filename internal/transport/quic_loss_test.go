package transport_test

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"haul/internal/lab/check"
	"haul/internal/transport"
)

// lossyRelay passes one client's datagrams to a server and back, but for every twentieth in each direction.
func lossyRelay(t *testing.T, server netip.AddrPort) netip.AddrPort {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(server.Addr(), 0)))
	check.Must(t, err)
	var relaying sync.WaitGroup
	t.Cleanup(func() { socket.Close(); relaying.Wait() })
	relaying.Go(func() {
		var client netip.AddrPort
		packet, seen := make([]byte, 2048), make(map[netip.AddrPort]int)
		for {
			n, from, err := socket.ReadFromUDPAddrPort(packet)
			if err != nil {
				return
			}
			to := client
			if from != server {
				client, to = from, server
			}
			seen[from]++
			if seen[from]%20 != 0 {
				_, _ = socket.WriteToUDPAddrPort(packet[:n], to)
			}
		}
	})
	return socket.LocalAddr().(*net.UDPAddr).AddrPort()
}

func overLossyQUIC(t *testing.T) (client, server transport.Lane) {
	port, attached := serveQUIC(t, 1)
	return dialQUIC(t, 1, lossyRelay(t, port)), <-attached
}

// Without this a tuner closes lanes whose share of the path the others would take minutes to win.
func TestAQUICLaneTellsOfLoss(t *testing.T) {
	blocks := noise(maxBlock, maxBlock)
	total := int64(len(slices.Concat(blocks...)))
	eachOf(t, bothWays(map[string]kind{"quic": overLossyQUIC}), func(t *testing.T, r *rig) {
		r.receive()
		r.send(blocks)
		r.expect(blocks)
		watched, ok := r.from.(transport.TrafficReporter)
		if !ok {
			t.Fatal("the lane cannot be watched")
		}
		if got := watched.Traffic(); !got.Yields || got.Resent < total/40 || got.Sent < total {
			t.Errorf("%d bytes, of which a twentieth was dropped, count as %+v", total, got)
		}
	})
}
