package udp

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"haul/internal/lab/check"
	"haul/internal/lab/nat"
	"haul/internal/transport"
	"haul/internal/transport/datagram"
	"haul/internal/wire"
	"haul/pipeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// rig is a server with one session.
type rig struct {
	*admitter
	t        testing.TB
	server   netip.AddrPort
	attached chan *port
}

func testLogin(secret byte) *login {
	return newLogin(&wire.Hello{Session: wire.SessionID{1}, SessionSecret: [32]byte{secret}}, 20*time.Millisecond)
}

func newRig(t testing.TB, address netip.Addr) *rig {
	r := &rig{t: t, attached: make(chan *port, 64)}
	r.admitter = &admitter{
		login: testLogin(1), listener: new(Listener), applicants: make(map[uint32]*applicant),
		reserve: func() (func(), bool) { return func() {}, true },
		attach:  func(_ uint32, p *port) { r.attached <- p },
	}
	number, err := r.listener.join(r.admitter, address, transport.Ports{})
	check.Must(t, err)
	t.Cleanup(r.close)
	r.server = netip.AddrPortFrom(address, number)
	return r
}

// behind puts a NAT between the server and its clients.
func (r *rig) behind(meddle nat.Meddler) *rig {
	relay := nat.Listen(r.t, loopback)
	relay.Forward(r.server, meddle)
	r.server = relay.Address()
	return r
}

func (r *rig) open(id uint32) (client, server *port) {
	client, err := r.dial(r.t.Context(), netip.Addr{}, r.server, id)
	check.Must(r.t, err)
	r.t.Cleanup(client.Close)
	server = <-r.attached
	r.t.Cleanup(server.Close)
	return client, server
}

// copyBlocks checks that blocks cross a lane whole and once, and closes it.
func copyBlocks(t testing.TB, from, to *port, count int) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
	check.Must(t, err)
	defer pool.Close()
	var rings [2]*pipeline.Ring
	for i := range rings {
		rings[i], err = pool.NewRing(ctx, pipeline.Marks{Low: 1, High: 2})
		check.Must(t, err)
		defer rings[i].Close()
	}
	sender, receiver := &lane{port: from, group: datagram.NewGroup(time.Millisecond)}, &lane{port: to, group: datagram.NewGroup(time.Millisecond)}
	var running sync.WaitGroup
	defer func() { cancel(); sender.Close(); receiver.Close(); running.Wait() }()
	noise := make([]byte, pipeline.Payload+count)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	running.Go(func() { _ = receiver.Receive(rings[1]) })
	running.Go(func() {
		for i := range count {
			slot, err := rings[0].Take()
			if err != nil {
				return
			}
			slot.Len = copy(slot.Body(), noise[:pipeline.Payload-i])
			if sender.Send(slot) != nil {
				return
			}
		}
	})
	for seen := make(map[int]bool); len(seen) < count; {
		slot, err := rings[1].Next()
		check.Must(t, err)
		if seen[slot.Len] || !bytes.Equal(slot.Body()[:slot.Len], noise[:slot.Len]) {
			t.Errorf("a block of %d bytes arrived wrong or twice", slot.Len)
		}
		seen[slot.Len] = true
		slot.Release()
	}
}

func send(t testing.TB, p *port, text string) {
	check.Must(t, p.Send(nil, []datagram.Datagram{{Header: []byte(text)}}))
}

// receiveUntil returns the datagrams that arrive, up to the last one.
func receiveUntil(t testing.TB, p *port, last string) (all []string) {
	for !slices.Contains(all, last) {
		check.Must(t, p.Receive(func(d []byte) { all = append(all, string(d)) }))
	}
	return all
}

func TestLanesFindTheMTUOfEitherDirection(t *testing.T) {
	for _, toServer := range []bool{true, false} {
		r := newRig(t, loopback).behind(func(f *nat.Flow, packet []byte) bool {
			return f.ToServer != toServer || len(packet)+ipv4Headers <= 1280
		})
		client, server := r.open(1)
		if client.size != 1280-ipv4Headers || server.size != client.size {
			t.Errorf("the ends send packets of %d and %d bytes", client.size, server.size)
		}
		copyBlocks(t, client, server, 2)
		client, server = r.open(2)
		copyBlocks(t, server, client, 2)
	}
}

func TestAHandshakeOutlastsTheLossOfAnyPacket(t *testing.T) {
	// Loopback has five sizes. The sixth packet from the client is its first keepalive.
	for lost := range 12 {
		var counts [2]atomic.Int64
		r := newRig(t, loopback).behind(func(f *nat.Flow, _ []byte) bool {
			return f.ToServer != (lost%2 == 0) || counts[lost%2].Add(1) != int64(1+lost/2)
		})
		client, server := r.open(1)
		send(t, server, "down")
		receiveUntil(t, client, "down")
	}
}

func TestBlocksCrossLossAndSmallBuffers(t *testing.T) {
	var count atomic.Int64
	client, server := newRig(t, loopback).behind(func(_ *nat.Flow, packet []byte) bool {
		return len(packet)+ipv4Headers <= 1500 && count.Add(1)%30 != 0
	}).open(1)
	check.Must(t, errors.Join(server.socket.SetReadBuffer(32<<10), client.socket.SetWriteBuffer(4<<10)))
	copyBlocks(t, client, server, 8)
}

func TestReplaysAndForgeriesAreDropped(t *testing.T) {
	client, server := newRig(t, loopback).behind(func(f *nat.Flow, packet []byte) bool {
		for _, at := range []int{0, 2, len(packet) - 1} {
			forged := slices.Clone(packet)
			forged[at] ^= controlBit
			f.Send(forged)
		}
		f.Send(packet[:len(packet)-1])
		f.Send(nil)
		f.Send(packet)
		return true
	}).open(1)
	for _, ends := range [][2]*port{{client, server}, {server, client}} {
		want := []string{"one", "two", "three"}
		for _, text := range want {
			send(t, ends[0], text)
		}
		if got := receiveUntil(t, ends[1], "three"); !slices.Equal(got, want) {
			t.Errorf("%q arrived", got)
		}
	}
}

// rawClient returns a socket that sends whatever a test gives it.
func (r *rig) rawClient() *socket {
	s, err := connect(netip.AddrPort{}, r.server)
	check.Must(r.t, err)
	r.t.Cleanup(func() { s.Close() })
	check.Must(r.t, s.SetReadDeadline(time.Now().Add(time.Minute)))
	return s
}

func (r *rig) hello(lane uint32, size int) greeting {
	return greeting{kind: kindHello, value: r.id, lane: lane, size: size}
}

// expectAnswer sends a hello, and checks that the next packet to arrive is its answer.
func (r *rig) expectAnswer(s *socket, hello greeting) greeting {
	s.sendOnce(hello.encode(r.greetingKey))
	buffer := make([]byte, 1<<16)
	n, err := s.Read(buffer)
	check.Must(r.t, err)
	answer, _ := parseGreeting(buffer[:n], kindAnswer)
	if answer.lane != hello.lane || answer.size != hello.size {
		r.t.Fatalf("%d bytes arrived, as %+v, in answer to %+v", n, answer, hello)
	}
	return answer
}

func TestOnlyAnAuthenticAndNewHelloIsAnswered(t *testing.T) {
	r := newRig(t, loopback)
	client, server := r.open(1)
	client.Close()
	server.Close()
	r.expectAnswer(r.rawClient(), r.hello(2, 1000))

	s, stranger, reflected := r.rawClient(), r.hello(4, 1000), r.hello(5, 1000)
	stranger.value[0]++
	reflected.kind = kindAnswer
	s.sendOnce(r.hello(3, 1000).encode(testLogin(2).greetingKey))
	for _, hello := range []greeting{r.hello(1, 1000), r.hello(2, 1000), stranger, reflected, r.hello(6, minPacket-1)} {
		s.sendOnce(hello.encode(r.greetingKey))
	}
	r.expectAnswer(s, r.hello(7, 1001))
}

func TestAnAddressThatHasNotShownTheSaltGetsOnlyAnswers(t *testing.T) {
	r := newRig(t, loopback)
	s := r.rawClient()
	answer := r.expectAnswer(s, r.hello(1, 1000))
	keepalive := []byte{1000 >> 8, 1000 & 0xff}
	guess := sealer{keys: laneKeys(r.secret, "client", 1, [16]byte{})}
	s.sendOnce(guess.seal(nil, controlBit, keepalive, nil))
	r.expectAnswer(s, r.hello(1, 600))
	if len(r.attached) > 0 {
		t.Fatal("the lane was attached")
	}
	proof := sealer{keys: laneKeys(r.secret, "client", 1, answer.value)}
	s.sendOnce(proof.seal(nil, controlBit, keepalive, nil))
	(<-r.attached).Close()
}

func TestAServerWithoutDescriptorsOpensNoLane(t *testing.T) {
	r := newRig(t, loopback)
	var asked atomic.Int64
	r.mu.Lock()
	r.reserve = func() (func(), bool) { return func() {}, asked.Add(1) > 1 }
	r.mu.Unlock()
	s := r.rawClient()
	s.sendOnce(r.hello(1, 1000).encode(r.greetingKey))
	r.expectAnswer(s, r.hello(1, 600))
}

func TestAClosedOrSilentPeerEndsALane(t *testing.T) {
	var cut atomic.Bool
	r := newRig(t, loopback).behind(func(f *nat.Flow, _ []byte) bool {
		if cut.Load() {
			f.Send(make([]byte, 100)) // Noise is no sign of life.
		}
		return !cut.Load()
	})
	end := func(p *port) (err error) {
		for err == nil {
			err = p.Receive(func([]byte) {})
		}
		return err
	}
	client, server := r.open(1)
	client.Close()
	if err := end(server); !errors.Is(err, errPeerClosed) {
		t.Errorf("after a goodbye the lane ended with %v", err)
	}
	client, _ = r.open(2)
	cut.Store(true)
	client.patience = 50 * time.Millisecond
	if err := end(client); errors.Is(err, errPeerClosed) || errors.Is(err, net.ErrClosed) {
		t.Errorf("after silence the lane ended with %v", err)
	}
}

func TestAnUnusedLaneKeepsItsMappingAlive(t *testing.T) {
	keepalives := map[bool]chan struct{}{true: make(chan struct{}, 100), false: make(chan struct{}, 100)}
	newRig(t, loopback).behind(func(f *nat.Flow, packet []byte) bool {
		if len(packet) == sealSize+keepaliveSize {
			keepalives[f.ToServer] <- struct{}{}
		}
		return true
	}).open(1)
	for range 3 {
		<-keepalives[true]
		<-keepalives[false]
	}
}

func TestICMPDoesNotEndALane(t *testing.T) {
	client, server := newRig(t, loopback).open(1)
	client.socket.Close()
	for range 3 {
		send(t, server, "to a closed port")
	}
	check.Must(t, server.Receive(func([]byte) {}))
}

func TestAPortHasOneListenerWhileItHasSessions(t *testing.T) {
	r := newRig(t, loopback)
	client, server := r.open(1)
	ports, other := transport.Ports{First: int(r.server.Port()), Count: 1}, &admitter{login: testLogin(2), listener: new(Listener)}
	if _, err := other.listener.join(other, loopback, ports); !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatalf("a second listener got %v", err)
	}
	client.Close()
	server.Close()
	r.close()
	_, err := other.listener.join(other, loopback, ports)
	check.Must(t, err)
	other.close()
}

// BenchmarkLane has both ends of a lane in one process, with Ethernet's MTU.
func BenchmarkLane(b *testing.B) {
	const blocks = 4096
	r := newRig(b, loopback)
	b.SetBytes(blocks * pipeline.Payload)
	b.ReportAllocs()
	for id := uint32(1); b.Loop(); id++ {
		client, server := r.open(id)
		resize(1500-ipv4Headers, client, server)
		copyBlocks(b, client, server, blocks)
	}
}

func resize(size int, ports ...*port) {
	for _, p := range ports {
		p.size = size
		p.socket.offload(size)
	}
}
