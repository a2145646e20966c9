package datagram

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
	"haul/pipeline"
)

// path describes each direction of a simulated link.
type path struct {
	rtt            time.Duration
	bytesPerSecond float64
	// queue is how long the router's queue may get. Zero means 25 ms.
	queue                        time.Duration
	loss, repeat, damage, jitter float64 // chances; jitter is a share of the round trip
	// burst is how many more packets each loss takes with it.
	burst int
	// pause is how long the sender is off the processor after each block's worth.
	pause time.Duration
}

// router is one direction of a link, which all its flows share.
type router struct {
	mu sync.Mutex
	path
	random *rand.Rand
	free   time.Time // when it has sent its queue
	doomed int
}

// forward returns when a packet arrives, and false if it does not. The caller holds mu.
func (r *router) forward(size int) (arrives time.Time, ok bool) {
	if r.backlog() > cmp.Or(r.queue, 25*time.Millisecond) {
		return arrives, false
	}
	r.free = time.Now().Add(r.backlog() + time.Duration(float64(size)/r.bytesPerSecond*1e9))
	if r.random.Float64() < r.loss {
		r.doomed = 1 + r.burst
	}
	ok, r.doomed = r.doomed == 0, max(r.doomed-1, 0)
	return r.free.Add(r.rtt / 2), ok
}

func (r *router) backlog() time.Duration { return max(time.Until(r.free), 0) }

type network struct{ out, back router }

func newNetwork(p path, seed uint64) *network {
	return &network{router{path: p, random: rand.New(rand.NewPCG(seed, 0))}, router{path: p, random: rand.New(rand.NewPCG(seed, 1))}}
}

// change alters the direction of the data.
func (n *network) change(alter func(*path)) {
	n.out.mu.Lock()
	defer n.out.mu.Unlock()
	alter(&n.out.path)
}

func (n *network) connect() (near, far *fakePort) {
	end := func(r *router) *fakePort {
		port := &fakePort{router: r, closed: make(chan struct{}), news: async.NewSignal()}
		port.close = sync.OnceFunc(func() { close(port.closed) })
		return port
	}
	near, far = end(&n.out), end(&n.back)
	near.peer, far.peer = far, near
	return near, far
}

type arrival struct {
	at     time.Time
	packet []byte
}

type fakePort struct {
	router *router
	peer   *fakePort
	closed chan struct{}
	close  func()
	news   async.Signal

	mu      sync.Mutex
	sent    int
	cut     bool
	pending []arrival // on their way to this port, soonest first
}

func (p *fakePort) Send(_ *pipeline.Slot, datagrams []Datagram) error {
	leaving, pause := p.transmit(datagrams)
	defer time.Sleep(pause)
	p.peer.mu.Lock()
	defer p.peer.mu.Unlock()
	for _, a := range leaving {
		i, _ := slices.BinarySearchFunc(p.peer.pending, a.at.Add(1), func(a arrival, t time.Time) int { return a.at.Compare(t) })
		p.peer.pending = slices.Insert(p.peer.pending, i, a)
	}
	p.peer.news.Raise()
	return nil
}

// transmit lets a batch arrive at once, as a host that coalesces packets would.
func (p *fakePort) transmit(datagrams []Datagram) (leaving []arrival, pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.router
	r.mu.Lock()
	defer r.mu.Unlock()
	before := p.sent
	var last time.Time
	for _, d := range datagrams {
		packet := slices.Concat(d.Header, d.Payload)
		p.sent += len(packet)
		if p.cut {
			continue
		}
		if r.random.Float64() < r.damage {
			packet[r.random.IntN(len(packet))] ^= 1 << r.random.IntN(8)
		}
		for at, again := r.forward(len(packet)); again; again = r.random.Float64() < r.repeat {
			leaving, last = append(leaving, arrival{packet: packet}), at
		}
	}
	for i := range leaving {
		leaving[i].at = last.Add(time.Duration(r.random.Float64() * r.jitter * float64(r.rtt)))
	}
	return leaving, time.Duration(p.sent/pipeline.Payload-before/pipeline.Payload) * r.pause
}

func (p *fakePort) Receive(handle func([]byte)) error {
	for {
		due, wait := p.takeDue()
		for _, a := range due {
			handle(a.packet)
		}
		if len(due) > 0 {
			return nil
		}
		select {
		case <-time.After(wait):
		case <-p.news:
		case <-p.closed:
			return net.ErrClosed
		}
	}
}

func (p *fakePort) takeDue() (due []arrival, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.pending) > 0 && time.Until(p.pending[0].at) <= 0 {
		due, p.pending = append(due, p.pending[0]), p.pending[1:]
	}
	if len(p.pending) == 0 {
		return due, time.Hour
	}
	return due, time.Until(p.pending[0].at)
}

func (p *fakePort) Close() { p.close() }

// cubicFlow models a paced TCP connection with CUBIC (RFC 9438). Its windows are in packets.
type cubicFlow struct {
	router            *router
	window, top, reno float64
	cutAt             time.Time
	rtt               time.Duration
	flight            []cubicPacket
	// delivered is in bytes, and guarded by the router's lock.
	delivered int64
}

type cubicPacket struct {
	sent, answered time.Time
	arrived        bool
}

func (c *cubicFlow) run(ctx context.Context) {
	const tick, size = time.Millisecond, 1500
	c.window, c.rtt = 10, c.router.rtt
	for credit := 0.0; async.Sleep(ctx, tick) == nil; {
		c.router.mu.Lock()
		for ; len(c.flight) > 0 && !c.flight[0].answered.After(time.Now()); c.flight = c.flight[1:] {
			c.hear(c.flight[0], size)
		}
		gain := 1.2
		if c.top == 0 {
			gain = 2
		}
		for credit = min(credit, 1) + gain*c.window*float64(tick)/float64(c.rtt); credit >= 1 && float64(len(c.flight)) < c.window; credit-- {
			_, arrived := c.router.forward(size)
			c.flight = append(c.flight, cubicPacket{time.Now(), time.Now().Add(c.router.backlog() + c.router.rtt), arrived})
		}
		c.router.mu.Unlock()
	}
}

func (c *cubicFlow) hear(p cubicPacket, size int64) {
	c.rtt = p.answered.Sub(p.sent)
	if p.arrived {
		c.delivered += size
	}
	switch {
	case p.sent.Before(c.cutAt):
	case !p.arrived:
		if c.window < c.top {
			c.top = 0.85 * c.window
		} else {
			c.top = c.window
		}
		c.window, c.cutAt = max(0.7*c.window, 2), time.Now()
		c.reno = c.window
	case c.top == 0:
		c.window++
	default:
		c.reno += 0.53 / c.window
		target := c.top + 0.4*math.Pow(time.Since(c.cutAt).Seconds()-math.Cbrt(c.top*0.3/0.4), 3)
		c.window = max(c.window+min(max(target-c.window, 0)/c.window, 0.5), c.reno)
	}
}
