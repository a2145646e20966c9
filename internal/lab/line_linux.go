package lab

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// readBatch keeps a flood in one direction from starving the other.
	readBatch = 256
	// unlimitedRing bounds what a link without a rate can have in flight.
	unlimitedRing = 256 << 20
)

// A line is one direction of the link. Frames wait their turn for the wire,
// travel for the delay, and suffer loss on arrival. Only the counters may be
// used outside the relay's goroutine.
type line struct {
	from, to  int // TUN descriptors, owned by the sites
	delay     time.Duration
	backlog   time.Duration // the longest wait for the wire
	nsPerByte float64
	loss      float64
	noUDP     bool
	rng       *rand.Rand

	flight   *queue
	wireFree time.Duration // when the last accepted frame will have left
	headers  [maxHeaders]byte
	discard  [maxFrame]byte

	bytes, packets, lost, dropped atomic.Int64
}

func newLine(cfg Config, direction uint64, from, to int) (*line, error) {
	l := &line{
		from: from, to: to, delay: cfg.RTT / 2, backlog: cfg.Queue, loss: cfg.Loss, noUDP: cfg.NoUDP,
		rng: rand.New(rand.NewPCG(cfg.Seed, direction)),
	}
	size := int64(unlimitedRing)
	if cfg.Mbit > 0 {
		l.nsPerByte = 8000 / cfg.Mbit
		// Twice what the link holds, since small packets take more room here than there.
		size = 2*int64(float64(l.delay+l.backlog)/l.nsPerByte) + 4<<20
	}
	var err error
	l.flight, err = newQueue(size)
	return l, err
}

func (l *line) traffic() Traffic {
	return Traffic{Bytes: l.bytes.Load(), Packets: l.packets.Load(), Lost: l.lost.Load(), Dropped: l.dropped.Load()}
}

// accept takes in what the sending site has written.
func (l *line) accept(clock func() time.Duration, cut *atomic.Bool) error {
	for range readBatch {
		buf, noRoom := l.discard[:], l.flight.full()
		if !noRoom {
			buf = l.flight.next()
		}
		n, err := unix.Read(l.from, buf)
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading from a site: %w", err)
		}
		f := frame(buf[:n])
		if !f.isIPv4() {
			continue // the kernel's IPv6 chatter would disturb the counters
		}
		packets, bytes := f.onWire()
		now := clock()
		if noRoom || cut.Load() || (l.noUDP && f.protocol() == unix.IPPROTO_UDP) || l.wireFree-now > l.backlog {
			l.dropped.Add(int64(packets))
			continue
		}
		l.wireFree = max(l.wireFree, now) + time.Duration(float64(bytes)*l.nsPerByte)
		l.flight.push(n, l.wireFree+l.delay)
	}
	return nil
}

// deliver hands the receiving site what has arrived by now.
func (l *line) deliver(now time.Duration, cut *atomic.Bool) {
	for f := l.flight.pop(now); f != nil; f = l.flight.pop(now) {
		packets, _ := f.onWire()
		if cut.Load() {
			l.dropped.Add(int64(packets))
		} else {
			l.writeWithLoss(f, packets)
		}
	}
}

// writeWithLoss decides at random which wire packets of f are lost, and writes each unbroken run of the others as one
// frame.
func (l *line) writeWithLoss(f frame, packets int) {
	var headers frame
	if packets > 1 {
		headers = l.headers[:copy(l.headers[:], f[:f.headerLen()])]
	}
	first := 0
	for i := range packets {
		if l.loss == 0 || l.rng.Float64() >= l.loss {
			continue
		}
		l.lost.Add(1)
		if first < i {
			l.write(f.slice(headers, first, i))
		}
		first = i + 1
	}
	if first == 0 {
		l.write(f)
	} else if first < packets {
		l.write(f.slice(headers, first, packets))
	}
}

func (l *line) write(f frame) {
	// Count first, so that whoever has received data also finds it counted.
	packets, bytes := f.onWire()
	l.packets.Add(int64(packets))
	l.bytes.Add(int64(bytes))
	if _, err := unix.Write(l.to, f); err != nil { // the device is down, or memory is short
		l.packets.Add(-int64(packets))
		l.bytes.Add(-int64(bytes))
		l.dropped.Add(int64(packets))
	}
}
