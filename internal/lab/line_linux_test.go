package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

const (
	testHeaders = vnetLen + 20 + 20
	testSegment = 1460
	testSeq     = 1<<32 - 2000 // wraps within a frame
)

// tcpFrame returns an offloaded frame with FIN set.
func tcpFrame(payload []byte) frame {
	f := make(frame, testHeaders)
	f[vnetGSOType] = unix.VIRTIO_NET_HDR_GSO_TCPV4
	binary.NativeEndian.PutUint16(f[vnetGSOSize:], testSegment)
	binary.NativeEndian.PutUint16(f[vnetCsumStart:], 20)
	binary.NativeEndian.PutUint16(f[vnetCsumOffset:], 16)
	ip, tcp := f[vnetLen:], f[vnetLen+20:]
	ip[0], ip[9] = 0x45, unix.IPPROTO_TCP
	binary.BigEndian.PutUint32(tcp[4:], testSeq)
	tcp[12], tcp[13] = 5<<4, tcpFIN
	return append(f, payload...)
}

func TestCarvedPartsStandAlone(t *testing.T) {
	payload := make([]byte, 5*testSegment+100)
	for i := range payload {
		payload[i] = byte(i % 251)
	}
	f := tcpFrame(payload)
	headers := bytes.Clone(f[:testHeaders])
	for _, c := range []struct {
		first, end int
		last       bool
	}{{0, 2, false}, {3, 4, false}, {5, 6, true}} {
		part := f.slice(headers, c.first, c.end)
		ip, tcp, offset := part[vnetLen:][:20], part[vnetLen+20:], c.first*testSegment
		if !bytes.Equal(tcp[20:], payload[offset:min(c.end*testSegment, len(payload))]) {
			t.Errorf("%+v: wrong payload", c)
		}
		if int(binary.BigEndian.Uint16(ip[2:])) != len(part)-vnetLen || onesSum(ip, 0) != 0xffff {
			t.Errorf("%+v: wrong length or checksum in % x", c, ip)
		}
		if binary.BigEndian.Uint32(tcp[4:]) != testSeq+uint32(offset) || (tcp[13]&tcpFIN != 0) != c.last {
			t.Errorf("%+v: wrong sequence number or flags in % x", c, tcp[:20])
		}
		if packets, _ := part.onWire(); packets != c.end-c.first {
			t.Errorf("%+v: stands for %d packets", c, packets)
		}
	}
}

func TestQueueKeepsOrderAndContents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 3 * maxRecord
		q := &queue{mem: make([]byte, size+maxRecord), size: size}
		var model [][]byte
		for i := range 100 {
			if !q.full() && (q.empty() || rapid.IntRange(0, 3).Draw(t, "push") > 0) {
				data := bytes.Repeat([]byte{byte(i)}, maxFrame-rapid.IntRange(0, maxFrame-1).Draw(t, "short by"))
				q.push(copy(q.next(), data), time.Second)
				model = append(model, data)
				continue
			}
			if q.pop(time.Second-1) != nil || !bytes.Equal(q.pop(time.Second), model[0]) {
				t.Fatal("a frame came early, out of order or damaged")
			}
			model = model[1:]
		}
	})
}

func TestLineAllocatesNothing(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	sink, err := unix.Open("/dev/null", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	must(t, err)
	l, err := newLine(Config{Loss: 0.1}, 0, pair[1], sink)
	must(t, err)
	defer func() {
		must(t, errors.Join(l.flight.free(), unix.Close(sink), unix.Close(pair[0]), unix.Close(pair[1])))
	}()
	f := tcpFrame(make([]byte, 40*testSegment))
	var cut atomic.Bool
	allocs := testing.AllocsPerRun(100, func() {
		_, err := unix.Write(pair[0], f)
		must(t, err)
		must(t, l.accept(func() time.Duration { return 0 }, &cut))
		l.deliver(0, &cut)
	})
	if c := l.traffic(); allocs != 0 || c.Packets == 0 || c.Lost == 0 {
		t.Errorf("%v allocations a frame, for %+v", allocs, c)
	}
}
