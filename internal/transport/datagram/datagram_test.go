package datagram

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zeebo/xxh3"

	"haul/internal/lab/check"
	"haul/internal/lab/slots"
	"haul/pipeline"
)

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
		near, far := newNetwork(p, seed).connect()
		config := Config{MTU: mtu, Depth: 100, Seed: seed, Trusted: p.damage == 0 && seed%2 == 0}
		r := &rig{t: t, port: near, sender: NewGroup(p.rtt).NewSender(near, config)}
		for _, ring := range []**pipeline.Ring{&r.out, &r.in} {
			*ring, err = pool.NewRing(ctx, pipeline.Marks{Low: 2, High: 4})
			check.Must(t, err)
			defer (*ring).Close()
		}
		receiver := NewGroup(p.rtt).NewReceiver(far, config)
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
		sizes := []int{1, MinMTU - maxHeaderSize, pipeline.BodySize}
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
		network := newNetwork(path{rtt: time.Millisecond, bytesPerSecond: 1e9}, 1)
		senders, receivers := NewGroup(time.Millisecond), NewGroup(time.Millisecond)
		for range lanes {
			near, far := network.connect()
			config := Config{MTU: 4096}
			receiver := receivers.NewReceiver(far, config)
			defer receiver.Close()
			receiving.Go(func() { _ = receiver.Receive(r.in) })
			r.sender = senders.NewSender(near, config)
			defer r.sender.Close()
			synctest.Wait() // the last lane comes last to the inbox
		}
		r.carry([]int{100, 10_000}, func(int) {})
	})
}

// hastyPort acknowledges a batch before it has read it.
type hastyPort struct {
	*fakePort
	sender *Sender
	// kept says of each batch whether its slot still belonged to the sender.
	kept chan bool
}

func (p *hastyPort) Send(slot *pipeline.Slot, _ []Datagram) error {
	all := ack{highest: p.sender.lastPacket, limit: 1, arrived: bitmap(bytes.Repeat([]byte{0xff}, ackedRange/8))}
	p.sender.handleAck(all.encode(new([maxAckSize]byte), &p.sender.config))
	if slot != nil {
		p.kept <- slot.Ring() != nil
	}
	return nil
}

func TestAnEarlyAcknowledgementFreesNoSlotThatIsBeingRead(t *testing.T) {
	withRig(t, path{rtt: time.Millisecond, bytesPerSecond: 1e9}, 4096, 1, func(r *rig) {
		near, _ := newNetwork(path{}, 1).connect()
		port := &hastyPort{fakePort: near, kept: make(chan bool, 1)}
		port.sender = NewGroup(time.Millisecond).NewSender(port, Config{MTU: 4096, Depth: 1})
		defer port.sender.Close()
		slot, err := r.out.Take()
		check.Must(r.t, err)
		slot.Len = 100
		check.Must(r.t, port.sender.Send(slot)) // At a depth of 1, this waits until the slot has been released.
		if !<-port.kept {
			r.t.Error("the slot was released while the port was reading it")
		}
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

		_, far := newNetwork(path{rtt: time.Millisecond, bytesPerSecond: 1e9}, 1).connect()
		receiver, ended := NewGroup(time.Millisecond).NewReceiver(far, Config{MTU: 4096, Depth: 16}), make(chan error, 1)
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
	for _, trusted := range []bool{false, true} {
		config := &Config{Trusted: trusted}
		f.Add(append((&header{number: 1, size: 3}).encode(new([maxHeaderSize]byte), nil, config), "abc"...), trusted)
		f.Add((&ack{highest: 1, limit: 1}).encode(new([maxAckSize]byte), config), trusted)
	}
	slot := slots.Take(f, 1)[0]
	f.Fuzz(func(t *testing.T, packet []byte, trusted bool) {
		config := Config{MTU: MinMTU, Trusted: trusted}
		head := min(config.layout().headerSize(), len(packet))
		sign := func(head, payload []byte) {
			if len(head) >= checkedLayout.sum {
				config.sign(head, payload)
			}
		}
		r := NewGroup(0).NewReceiver(nil, config)
		r.open[0], r.spare, r.state.limit = new(inBlock), []*pipeline.Slot{slot}, 1
		sign(packet[:head], packet[head:])
		r.handlePacket(packet)
		if len(r.complete) > 0 && !bytes.Equal(slot.Body()[:slot.Len], packet[head:]) {
			t.Fatalf("one packet of %d bytes made a block of %d", len(packet), slot.Len)
		}
		s := &Sender{config: config, group: NewGroup(0), pacer: &pacer{control: newRateControl(MinMTU, 0)}}
		s.recordSent(sentPacket{fragment: fragment{block: &outBlock{size: 1000, unacked: 1000}}})
		sign(packet, nil)
		s.handleAck(packet)
		if s.inFlight < 0 || s.highest > 1 {
			t.Fatalf("%d bytes are in flight, and packet %d has arrived", s.inFlight, s.highest)
		}
	})
}

// The first release speaks the checked layout over RDMA.
func TestTheCheckedLayoutIsThatOfTheProtocol(t *testing.T) {
	config := &Config{Seed: 7}
	data := (&header{urgent: true, number: 1, sent: 2, block: 3, size: 4, fragment: 5}).encode(new([maxHeaderSize]byte), []byte("x"), config)
	if got, want := hex.EncodeToString(data[8:]), "02"+"0000000000000001"+"0000000000000002"+"0000000000000003"+"00000004"+"0005"; got != want {
		t.Errorf("a header is %s, not %s", got, want)
	}
	if got, want := binary.BigEndian.Uint64(data), xxh3.HashSeed(data[8:], 7^xxh3.HashString("x")); got != want {
		t.Errorf("its checksum is %x, not %x", got, want)
	}
	answer := (&ack{highest: 1, sent: 2, limit: 3, arrived: bitmap{4}}).encode(new([maxAckSize]byte), config)
	if got, want := hex.EncodeToString(answer[8:]), "03"+"0000000000000001"+"0000000000000002"+"0000000000000003"+"04"+strings.Repeat("00", 127); got != want {
		t.Errorf("an acknowledgement is %s, not %s", got, want)
	}
}
