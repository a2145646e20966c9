package lab

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// patience only ends a test that hangs; no test depends on being quick.
const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// connect returns the two ends of a TCP connection from A to B.
func connect(t *testing.T, w *WAN) (a, b net.Conn) {
	t.Helper()
	l, err := w.B.Listen(0)
	must(t, err)
	defer l.Close()
	a, err = w.A.Dial(t.Context(), l.Addr().String())
	must(t, err)
	b, err = l.Accept()
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(a.Close(), b.Close())) })
	must(t, errors.Join(a.SetDeadline(time.Now().Add(patience)), b.SetDeadline(time.Now().Add(patience))))
	return a, b
}

// send moves size random bytes, checks them, and returns how long that took.
func send(t *testing.T, from, to net.Conn, size int) time.Duration {
	t.Helper()
	want, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	start := time.Now()
	var g errgroup.Group
	g.Go(func() error { _, err := from.Write(want); return err })
	g.Go(func() error { _, err := io.ReadFull(to, got); return err })
	must(t, g.Wait())
	if !bytes.Equal(want, got) {
		t.Fatal("the data changed on the way")
	}
	return time.Since(start)
}

// udpPair returns a socket at A that is connected to one at B.
func udpPair(t *testing.T, w *WAN) (a, b *net.UDPConn) {
	t.Helper()
	addr := net.UDPAddrFromAddrPort(netip.AddrPortFrom(w.B.Addr(), 9000))
	must(t, w.B.Do(func() (err error) { b, err = net.ListenUDP("udp4", addr); return err }))
	must(t, w.A.Do(func() (err error) { a, err = net.DialUDP("udp4", nil, addr); return err }))
	t.Cleanup(func() { must(t, errors.Join(a.Close(), b.Close())) })
	must(t, b.SetDeadline(time.Now().Add(patience)))
	return a, b
}

func control(t *testing.T, c net.Conn, f func(fd int) error) (err error) {
	t.Helper()
	raw, rawErr := c.(syscall.Conn).SyscallConn()
	must(t, rawErr)
	must(t, raw.Control(func(fd uintptr) { err = f(int(fd)) }))
	return err
}

func (c Traffic) seen() int64 { return c.Packets + c.Lost + c.Dropped }

func TestDelayAppliesEachWay(t *testing.T) {
	t.Parallel()
	const rtt = 80 * time.Millisecond
	a, b := connect(t, Start(t, Config{RTT: rtt}))
	if out, back := send(t, a, b, 1), send(t, b, a, 1); min(out, back) < rtt/2 {
		t.Errorf("a byte took %v out and %v back, want at least %v", out, back, rtt/2)
	}
}

func TestRateAndCounters(t *testing.T) {
	t.Parallel()
	const size, mbit = 16 * mib, 400 // several times round the ring
	w := Start(t, Config{RTT: 10 * time.Millisecond, Mbit: mbit})
	a, b := connect(t, w)
	if rate := size * 8 / 1e6 / send(t, a, b, size).Seconds(); rate > mbit {
		t.Errorf("moved %.0f Mb/s over a link of %d", rate, mbit)
	}
	out, back := w.AToB(), w.BToA()
	if out.Bytes < size+40*out.Packets || out.Bytes > 1500*out.Packets || out.Lost != 0 {
		t.Errorf("sent %d bytes, but counted %+v", size, out)
	}
	if back.Bytes == 0 || back.Bytes > out.Bytes/10 {
		t.Errorf("counted %+v for the acknowledgements", back)
	}
}

func TestTCPSurvivesLoss(t *testing.T) {
	t.Parallel()
	w := Start(t, Config{RTT: 2 * time.Millisecond, Loss: 0.02, Seed: 1})
	a, b := connect(t, w)
	send(t, a, b, 8*mib)
	c := w.AToB()
	if share := float64(c.Lost) / float64(c.seen()); share < 0.01 || share > 0.03 {
		t.Errorf("lost %.3f of the packets, want about 0.02: %+v", share, c)
	}
}

// Datagrams show exactly which packets were lost. That must follow from the seed
// alone, whether they travel singly or many to a frame.
func TestLossIsSeededAndPerPacket(t *testing.T) {
	t.Parallel()
	const count, size = 48, 1000
	survivors := func(seed uint64, perWrite int) (ids []byte) {
		w := Start(t, Config{Loss: 0.3, Seed: seed})
		a, b := udpPair(t, w)
		must(t, control(t, a, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, size) }))
		var data []byte
		for id := range byte(count) {
			data = append(data, bytes.Repeat([]byte{id}, size)...)
		}
		for chunk := range slices.Chunk(data, perWrite*size) {
			_, err := a.Write(chunk)
			must(t, err)
		}
		eventually(t, "all have crossed", func() bool { return w.AToB().seen() == count })
		buf := make([]byte, 2*size)
		for range w.AToB().Packets {
			n, err := b.Read(buf)
			must(t, err)
			if !bytes.Equal(buf[:n], bytes.Repeat(buf[:1], size)) {
				t.Fatalf("datagram %d arrived damaged, with %d bytes", buf[0], n)
			}
			ids = append(ids, buf[0])
		}
		return ids
	}
	single, batched, reseeded := survivors(1, 1), survivors(1, count/2), survivors(2, 1)
	if !bytes.Equal(single, batched) || bytes.Equal(single, reseeded) {
		t.Errorf("survivors: singly %v, batched %v, with another seed %v", single, batched, reseeded)
	}
}

func TestFullQueueDropsTheTail(t *testing.T) {
	t.Parallel()
	// A packet occupies this link for over two hours, so the queue holds two.
	w := Start(t, Config{Mbit: 1e-6, Queue: 3 * time.Hour})
	a, _ := udpPair(t, w)
	for range 10 {
		_, err := a.Write(make([]byte, 1000))
		must(t, err)
	}
	eventually(t, "eight are dropped", func() bool { return w.AToB().Dropped >= 8 })
	must(t, w.Close())
	if got := w.AToB(); got != (Traffic{Dropped: 8}) {
		t.Errorf("got %+v", got)
	}
}

func TestCutIsSilentAndRestoreHeals(t *testing.T) {
	t.Parallel()
	w := Start(t, Config{})
	a, b := connect(t, w)
	w.Cut()
	_, err := a.Write([]byte{42})
	must(t, err)
	eventually(t, "it is dropped", func() bool { return w.AToB().Dropped > 0 })
	buf := make([]byte, 1)
	must(t, b.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := b.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("reading across a cut link: %v", err)
	}
	w.Restore()
	must(t, b.SetReadDeadline(time.Now().Add(patience)))
	if _, err := b.Read(buf); err != nil || buf[0] != 42 {
		t.Fatalf("after Restore: read %v, %v", buf, err)
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	for _, cfg := range []Config{{RTT: -1}, {Queue: -1}, {Mbit: -1}, {Loss: 1}, {Loss: -0.1}, {Hosts: 9}} {
		if cfg.Validate() == nil {
			t.Errorf("%+v is accepted", cfg)
		}
	}
}
