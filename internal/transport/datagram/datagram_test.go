package datagram

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/async"
	"haul/internal/lab/check"
	"haul/internal/lab/slots"
	"haul/pipeline"
)

// path is one direction of a simulated link.
type path struct {
	rtt                          time.Duration
	bytesPerSecond               float64
	loss, repeat, damage, jitter float64 // chances; jitter is a share of the round trip
	// pause is how long the sender is off the processor after each block's worth.
	pause time.Duration
}

const queueLimit = 25 * time.Millisecond

type arrival struct {
	at     time.Time
	packet []byte
}

type fakePort struct {
	path
	peer   *fakePort
	closed chan struct{}
	close  func()
	news   async.Signal

	mu      sync.Mutex
	random  *rand.Rand
	free    time.Time // when the link has sent its queue
	sent    int
	cut     bool
	pending []arrival // on their way to this port, soonest first
}

func newLink(p path, seed uint64) (a, b *fakePort) {
	end := func(side uint64) *fakePort {
		port := &fakePort{path: p, closed: make(chan struct{}), news: async.NewSignal(), random: rand.New(rand.NewPCG(seed, side))}
		port.close = sync.OnceFunc(func() { close(port.closed) })
		return port
	}
	a, b = end(0), end(1)
	a.peer, b.peer = b, a
	return a, b
}

func (p *fakePort) Send(_ *pipeline.Slot, datagrams []Datagram) error {
	var leaving []arrival
	p.mu.Lock()
	defer func(before int) {
		p.mu.Lock()
		blocks := p.sent/pipeline.Payload - before/pipeline.Payload
		p.mu.Unlock()
		time.Sleep(time.Duration(blocks) * p.pause)
	}(p.sent)
	for _, d := range datagrams {
		packet, now := slices.Concat(d.Header, d.Payload), time.Now()
		p.sent += len(packet)
		if p.free.Before(now) {
			p.free = now
		}
		if p.cut || p.free.Sub(now) > queueLimit {
			continue
		}
		p.free = p.free.Add(time.Duration(float64(len(packet)) / p.bytesPerSecond * 1e9))
		if p.random.Float64() < p.damage {
			packet[p.random.IntN(len(packet))] ^= 1 << p.random.IntN(8)
		}
		for again := p.random.Float64() >= p.loss; again; again = p.random.Float64() < p.repeat {
			leaving = append(leaving, arrival{p.free.Add(p.rtt/2 + time.Duration(p.random.Float64()*p.jitter*float64(p.rtt))), packet})
		}
	}
	p.mu.Unlock()
	p.peer.mu.Lock()
	defer p.peer.mu.Unlock()
	for _, a := range leaving {
		i, _ := slices.BinarySearchFunc(p.peer.pending, a.at.Add(1), func(a arrival, t time.Time) int { return a.at.Compare(t) })
		p.peer.pending = slices.Insert(p.peer.pending, i, a)
	}
	p.peer.news.Raise()
	return nil
}

func (p *fakePort) Receive(handle func([]byte)) error {
	for wait := time.Hour; ; {
		p.mu.Lock()
		if len(p.pending) > 0 {
			next := p.pending[0]
			wait = time.Until(next.at)
			if wait <= 0 {
				p.pending = p.pending[1:]
				p.mu.Unlock()
				handle(next.packet)
				return nil
			}
		}
		p.mu.Unlock()
		select {
		case <-time.After(wait):
		case <-p.news:
		case <-p.closed:
			return net.ErrClosed
		}
	}
}

func (p *fakePort) Close() { p.close() }

// rig is a lane between two rings, in virtual time.
type rig struct {
	t       *testing.T
	port    *fakePort
	sender  *Sender
	out, in *pipeline.Ring
}

func withRig(t *testing.T, p path, mtu int, seed uint64, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		pool, err := pipeline.NewPool(256 << 20)
		check.Must(t, err)
		defer pool.Close()
		ctx, stop := context.WithCancel(t.Context())
		near, far := newLink(p, seed)
		config := Config{MTU: mtu, RTT: p.rtt, Depth: 100, Seed: seed}
		r := &rig{t: t, port: near, sender: NewSender(near, config)}
		for _, ring := range []**pipeline.Ring{&r.out, &r.in} {
			*ring, err = pool.NewRing(ctx, pipeline.Marks{Low: 2, High: 4})
			check.Must(t, err)
			defer (*ring).Close()
		}
		receiver := NewReceiver(far, config)
		var receiving sync.WaitGroup
		receiving.Go(func() { _ = receiver.Receive(r.in) })
		defer func() {
			stop()
			r.sender.Close()
			receiver.Close()
			receiving.Wait()
		}()
		test(r)
	})
}

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 2*pipeline.BodySize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

// carry sends blocks of the given sizes, and checks that each arrives once and whole.
func (r *rig) carry(sizes []int, afterEach func(arrived int)) {
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for i, size := range sizes {
			slot, _ := r.out.Take()
			slot.Len = copy(slot.Body(), noise()[i:i+size])
			if err := r.sender.Send(slot); err != nil {
				panic(err) // the test would hang otherwise
			}
		}
	})
	arrived := make([]bool, len(sizes))
	for n := range sizes {
		slot, err := r.in.Next()
		check.Must(r.t, err)
		i := 0
		for i < len(sizes) && (arrived[i] || !bytes.Equal(slot.Body()[:slot.Len], noise()[i:i+sizes[i]])) {
			i++
		}
		if i == len(sizes) {
			r.t.Fatalf("a block of %d bytes arrived wrong or twice", slot.Len)
		}
		arrived[i] = true
		slot.Release()
		afterEach(n + 1)
	}
}

func TestBlocksSurviveAnyPath(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 0))
		sometimes := func(most float64) float64 { return max(random.Float64()*2-1, 0) * most }
		p := path{
			rtt: time.Duration(random.Int64N(3e8)), bytesPerSecond: 1e6 + random.Float64()*1e8,
			loss: sometimes(0.3), repeat: sometimes(0.3), damage: sometimes(0.1), jitter: sometimes(1),
		}
		sizes := []int{1, MinMTU - headerSize, pipeline.BodySize}
		for range 8 {
			sizes = append(sizes, 1+random.IntN(pipeline.BodySize>>random.IntN(10)))
		}
		withRig(t, p, MinMTU<<random.IntN(5), seed, func(r *rig) { r.carry(sizes, func(int) {}) })
	}
}

func TestRateControlFillsThePathAndNoMore(t *testing.T) {
	const blocks, measured = 360, 200
	for name, p := range map[string]path{
		"far":       {rtt: 100 * time.Millisecond, bytesPerSecond: 25e6},
		"lossy":     {rtt: 50 * time.Millisecond, bytesPerSecond: 25e6, loss: 0.01},
		"reordered": {rtt: 50 * time.Millisecond, bytesPerSecond: 25e6, jitter: 0.05, repeat: 0.01},
		"near":      {rtt: 100 * time.Microsecond, bytesPerSecond: 1e9},
		"slow":      {rtt: 20 * time.Millisecond, bytesPerSecond: 5e6},
	} {
		withRig(t, p, 4096, 1, func(r *rig) {
			var since time.Time
			r.carry(slices.Repeat([]int{pipeline.Payload}, blocks), func(arrived int) {
				if arrived == blocks-measured {
					since = time.Now()
				}
			})
			use := measured * pipeline.Payload / time.Since(since).Seconds() / p.bytesPerSecond
			r.port.mu.Lock()
			defer r.port.mu.Unlock()
			if sent := float64(r.port.sent) / blocks / pipeline.Payload; use < 0.85 || sent > 1.25 {
				t.Errorf("%s: it used %.2f of the path, and sent %.2f times the data", name, use, sent)
			}
		})
	}
}

func TestABusyProcessorDoesNotLowerThePace(t *testing.T) {
	const blocks = 300
	for _, pause := range []time.Duration{15 * time.Millisecond, 60 * time.Millisecond} {
		withRig(t, path{rtt: 100 * time.Millisecond, bytesPerSecond: 1e9, pause: pause}, 4096, 1, func(r *rig) {
			began := time.Now()
			r.carry(slices.Repeat([]int{pipeline.Payload}, blocks), func(int) {})
			if took, busy := time.Since(began), blocks*pause; took > busy*5/4 {
				t.Errorf("it took %v, with the processor busy for %v", took, busy)
			}
		})
	}
}

func TestAStalledReceiverHoldsTheSenderWithoutLoss(t *testing.T) {
	withRig(t, path{rtt: time.Millisecond, bytesPerSecond: 1e9}, 4096, 1, func(r *rig) {
		const blocks, size = 300, 4000
		r.carry(slices.Repeat([]int{size}, blocks), func(arrived int) {
			if arrived == 1 {
				time.Sleep(3 * silenceLimit)
			}
		})
		r.port.mu.Lock()
		defer r.port.mu.Unlock()
		if r.port.sent > blocks*size*105/100 {
			t.Errorf("%d bytes were sent for %d", r.port.sent, blocks*size)
		}
	})
}

func TestIdleLanesLeaveSlotsToOneThatHasBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lanes = 32
		pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
		check.Must(t, err)
		defer pool.Close()
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		r := &rig{t: t}
		for _, ring := range []**pipeline.Ring{&r.out, &r.in} {
			*ring, err = pool.NewRing(ctx, pipeline.Marks{Low: 2, High: 4})
			check.Must(t, err)
			defer (*ring).Close()
		}
		var receiving sync.WaitGroup
		defer receiving.Wait()
		defer stop()
		for lane := range uint64(lanes) {
			near, far := newLink(path{rtt: time.Millisecond, bytesPerSecond: 1e9}, lane)
			config := Config{MTU: 4096, RTT: time.Millisecond, Depth: 2, Others: lanes - 1}
			receiver := NewReceiver(far, config)
			defer receiver.Close()
			receiving.Go(func() { _ = receiver.Receive(r.in) })
			r.sender = NewSender(near, config)
			defer r.sender.Close()
			synctest.Wait() // the last lane comes last to the inbox
		}
		r.carry([]int{100, 10_000}, func(int) {})
	})
}

func TestALaneThatWaitsForASlotCanEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, err := pipeline.NewPool(4 * pipeline.MinPoolBytes)
		check.Must(t, err)
		defer pool.Close()
		ctx, stop := context.WithCancel(t.Context())
		marks := pipeline.Marks{Low: 100, High: 200}
		greedy, err := pool.NewRing(ctx, marks)
		check.Must(t, err)
		defer greedy.Close()
		for range greedy.Share() {
			slot, _ := greedy.Take()
			greedy.Put(slot)
		}
		inbox, err := pool.NewRing(ctx, marks)
		check.Must(t, err)
		defer inbox.Close()

		_, far := newLink(path{rtt: time.Millisecond, bytesPerSecond: 1e9}, 1)
		receiver, ended := NewReceiver(far, Config{MTU: 4096, RTT: time.Millisecond, Depth: 16}), make(chan error, 1)
		go func() { ended <- receiver.Receive(inbox) }()
		synctest.Wait()
		waited := inbox.Level().Blocked
		receiver.Close()
		synctest.Wait()
		if !waited || len(ended) == 0 {
			t.Errorf("waited %v, ended %v", waited, len(ended) > 0)
		}
		stop()
		<-ended
	})
}

func TestACutPathEndsTheLane(t *testing.T) {
	withRig(t, path{rtt: time.Millisecond, bytesPerSecond: 1e9}, 4096, 1, func(r *rig) {
		r.carry([]int{100}, func(int) {})
		time.Sleep(time.Minute) // an idle lane lives on
		r.port.mu.Lock()
		r.port.cut = true
		r.port.mu.Unlock()
		var err error
		cut := time.Now()
		for err == nil {
			slot, _ := r.out.Take()
			slot.Len = pipeline.Payload
			err = r.sender.Send(slot)
		}
		if took := time.Since(cut); !strings.Contains(err.Error(), "no datagram got through") || took < silenceLimit || took > silenceLimit+time.Second {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

// A peer knows the seed, so its packets are signed here before they are heard.
func FuzzPackets(f *testing.F) {
	var sample [headerSize]byte
	(&header{number: 1, size: 3}).encode(&sample, nil, 0)
	f.Add(append(sample[:], "abc"...))
	var answer [ackSize]byte
	(&ack{highest: 1, limit: 1}).encode(&answer, 0)
	f.Add(answer[:])
	slot := slots.Take(f, 1)[0]
	f.Fuzz(func(t *testing.T, packet []byte) {
		if len(packet) < headerSize {
			return
		}
		config := Config{MTU: MinMTU}
		slot.Len = 0
		r := NewReceiver(nil, config)
		r.open[0], r.state.limit = &inBlock{slot: slot}, 1
		order.PutUint64(packet, checksum(0, packet[sumSize:headerSize], packet[headerSize:]))
		r.handlePacket(packet)
		if len(r.complete) > 0 && !bytes.Equal(slot.Body()[:slot.Len], packet[headerSize:]) {
			t.Fatalf("one packet of %d bytes made a block of %d", len(packet), slot.Len)
		}
		s := &Sender{config: config}
		s.recordSent(fragment{block: &outBlock{size: 1000, unacked: 1000}}, 0)
		order.PutUint64(packet, checksum(0, packet[sumSize:], nil))
		s.handleAck(packet)
		if s.inFlight < 0 || s.highest > 1 {
			t.Fatalf("%d bytes are in flight, and packet %d has arrived", s.inFlight, s.highest)
		}
	})
}
