package guest

import (
	"bufio"
	"encoding/binary"
	"io"
	"sync/atomic"
	"testing"
	"time"
)

// cable carries Ethernet frames between the guests, where a test can watch or drop them.
type cable struct {
	filter atomic.Pointer[func(Frame) bool]
}

// Frame is an Ethernet frame.
type Frame []byte

// RoCE reports whether the frame is RoCE v2 over IPv4.
func (f Frame) RoCE() bool {
	const ipv4, udp, port = 0x0800, 17, 4791
	return len(f) >= 38 && binary.BigEndian.Uint16(f[12:]) == ipv4 && f[23] == udp && binary.BigEndian.Uint16(f[36:]) == port
}

// Filter calls passes for each frame, until the next Filter or Reset, and drops the frames that it refuses. Each
// direction calls it from a goroutine of its own.
func (c *cable) Filter(passes func(Frame) bool) { c.filter.Store(&passes) }

// forward copies frames one way until a guest ends. The emulator puts each frame's length before it.
func (c *cable) forward(from io.Reader, to io.Writer) {
	const prefix, room = 4, 256 << 10
	in, out := bufio.NewReaderSize(from, room), bufio.NewWriterSize(to, room)
	for {
		length, err := in.Peek(prefix)
		if err != nil {
			return
		}
		record, err := in.Peek(prefix + int(binary.BigEndian.Uint32(length)))
		if err != nil {
			return
		}
		if passes := c.filter.Load(); passes == nil || (*passes)(record[prefix:]) {
			_, _ = out.Write(record) // Flush reports it
		}
		_, _ = in.Discard(len(record))
		if in.Buffered() > 0 {
			continue
		}
		if err := out.Flush(); err != nil {
			return
		}
	}
}

// Link is what joins the guests.
type Link struct {
	// MTU is the interfaces'. Zero is 9000, which gives RDMA packets of 4096 bytes.
	MTU int
	RTT time.Duration
	// Loss is the share of packets that is lost, in each direction.
	Loss float64
}

// Reset empties each guest's /tmp, and gives it a new RDMA device on such a link.
func (p *Pair) Reset(tb testing.TB, link Link) {
	tb.Helper()
	p.filter.Store(nil)
	if link.MTU == 0 {
		link.MTU = 9000
	}
	const script = `rm -rf /tmp/*
		[ ! -e /sys/class/infiniband/%[1]s ] || rdma link delete %[1]s
		ip link set eth0 mtu %[2]d up
		rdma link add %[1]s type rxe netdev eth0
		chmod 666 /dev/infiniband/uverbs*
		/sbin/tc qdisc replace dev eth0 root netem limit 100000 delay %[3]dus loss %[4]f%%
		until grep -qs ^0000:.*:ffff: /sys/class/infiniband/%[1]s/ports/1/gids/1; do sleep 0.1; done`
	for _, g := range []*Guest{p.A, p.B} {
		g.Run(tb, script, Device, link.MTU, link.RTT.Microseconds()/2, 100*link.Loss)
	}
	// Otherwise the first connection's round trip would include ARP's.
	p.A.Run(tb, "until ping -c 1 -W 1 %s; do :; done", p.B.Address)
}
