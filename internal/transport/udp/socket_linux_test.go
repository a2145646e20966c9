package udp

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/transport/datagram"
)

func TestALaneAnswersFromTheAddressThatWasReached(t *testing.T) {
	r := newRig(t, netip.Addr{})
	r.server = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 2}), r.server.Port())
	client, server := r.open(1)
	copyBlocks(t, server, client, 2)
}

func TestALaneGoesOnWhereTrainsAreRefused(t *testing.T) {
	client, server := newRig(t, loopback).open(1)
	// Linux refuses to segment for a socket that sends no checksums.
	check.Must(t, setOption(client.socket.raw, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
	copyBlocks(t, client, server, 4)
	if client.socket.segmenting {
		t.Error("the socket still sends trains")
	}
}

func TestALaneEndsWhenItsRouteShrinks(t *testing.T) {
	probe, err := listen(netip.AddrPortFrom(netip.IPv6Loopback(), 0))
	if err != nil {
		t.Skip("there is no IPv6: ", err)
	}
	probe.Close()
	client, _ := newRig(t, netip.IPv6Loopback()).open(1)
	full := slices.Repeat([]datagram.Datagram{{Payload: make([]byte, client.size-sealSize)}}, 2)
	check.Must(t, client.Send(nil, full))
	check.Must(t, setOption(client.socket.raw, unix.IPPROTO_IPV6, unix.IPV6_MTU, 1280))
	if err := client.Send(nil, full); !errors.Is(err, errPathShrank) {
		t.Errorf("a packet that is too large gives %v", err)
	}
}

func TestMixedSizesArriveAsSentWithoutAnAllocation(t *testing.T) {
	client, server := newRig(t, loopback).open(1)
	resize(1200, client, server)
	const full = 1200 - sealSize
	want := slices.Concat([]int{full, 5, full, full, 1, 1}, slices.Repeat([]int{full}, 60))
	var batch []datagram.Datagram
	for _, size := range want {
		batch = append(batch, datagram.Datagram{Header: []byte{1}, Payload: make([]byte, size-1)})
	}
	got := make([]int, 0, len(want))
	handle := func(d []byte) { got = append(got, len(d)) }
	allocations := testing.AllocsPerRun(50, func() {
		got = got[:0]
		check.Must(t, client.Send(nil, batch))
		for len(got) < len(want) {
			check.Must(t, server.Receive(handle))
		}
	})
	// The race detector makes a pool lose a quarter of its buffers.
	if !slices.Equal(got, want) || allocations > 2 {
		t.Errorf("with %v allocations, these sizes arrived: %v", allocations, got)
	}
}
