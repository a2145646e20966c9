//go:build !nordma

package zerocopy_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/transport/rdma"
	"haul/negotiate"
	"haul/pipeline"
	"haul/zerocopy"
	"haul/zerocopy/internal/verbs"
)

// rcPath is an RC channel between two rings whose slots' payload the process can neither
// read nor write on its way. Only the device can, so a copy would crash the test.
type rcPath struct {
	tb testing.TB
	// life ends a test that hangs.
	life     context.Context
	plan     negotiate.Plan
	ends     [2]rdma.Channel
	from, to []transport.Lane
	out, in  *pipeline.Ring
	// granted is the receiver's latest credit.
	granted       atomic.Int64
	noise         []byte
	sent, arrived int
}

// newRCPath is planned for that round trip, and has none.
func newRCPath(tb testing.TB, rtt time.Duration, lanes int) *rcPath {
	life, end := context.WithTimeout(tb.Context(), time.Minute)
	tb.Cleanup(end)
	p := &rcPath{tb: tb, life: life, noise: make([]byte, 2*pipeline.Payload)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(p.noise)
	rings := []**pipeline.Ring{&p.out, &p.in}
	for _, ring := range rings {
		pool, err := pipeline.NewPool(4 * pipeline.MinPoolBytes)
		check.Must(tb, err)
		*ring, err = pool.NewRing(life, pipeline.Marks{Low: 16, High: 32})
		check.Must(tb, err)
		tb.Cleanup(func() { (*ring).Close(); pool.Close() })
	}
	link := zerocopy.GuestLink(tb, new(zerocopy.Host))
	p.plan = negotiate.PlanRDMA(negotiate.RDMA, link.Limits(), rtt, link.MTU, lanes)
	for i, ring := range rings {
		bodies := (*ring).Bodies((*ring).Share())
		link.Prepare(bodies)
		for _, body := range bodies {
			p.protect(body, unix.PROT_NONE)
		}
		var err error
		p.ends[i], err = rdma.Open(link, rdma.Config{
			Transport: negotiate.RDMA, Plan: p.plan, MTU: link.MTU, RTT: rtt, Sending: i == 0,
			Seal:     func(_ int, lane transport.Lane) transport.Lane { return lane },
			OnPosted: func(total int64) { p.granted.Store(total); p.ends[0].Grant(total) },
		})
		check.Must(tb, err)
		tb.Cleanup(p.ends[i].Close)
		context.AfterFunc(life, p.ends[i].Close)
	}
	for i, end := range []*[]transport.Lane{&p.from, &p.to} {
		var err error
		*end, err = p.ends[i].Connect(link.Address, p.ends[1-i].End())
		check.Must(tb, err)
	}
	return p
}

func (p *rcPath) receive() *rcPath { return p.receiveInto(p.in) }

func (p *rcPath) receiveInto(inbox transport.Inbox) *rcPath {
	var receiving sync.WaitGroup
	for _, lane := range p.to {
		receiving.Go(func() { _ = lane.Receive(inbox) })
	}
	p.tb.Cleanup(func() { p.ends[1].Close(); receiving.Wait() })
	return p
}

func (p *rcPath) protect(body []byte, access int) {
	check.Must(p.tb, unix.Mprotect(body[:pipeline.Payload], access))
}

func (p *rcPath) block(n int) []byte { return p.noise[n%pipeline.Payload:][:pipeline.Payload] }

func (p *rcPath) send(lane int) {
	slot, err := p.out.Take()
	check.Must(p.tb, err)
	p.protect(slot.Body(), unix.PROT_READ|unix.PROT_WRITE)
	slot.Len = copy(slot.Body(), p.block(p.sent))
	p.protect(slot.Body(), unix.PROT_NONE)
	p.sent++
	check.Must(p.tb, p.from[lane].Send(slot))
}

// expect takes the next block, and checks it.
func (p *rcPath) expect() {
	slot, err := p.in.Next()
	check.Must(p.tb, err)
	p.protect(slot.Body(), unix.PROT_READ)
	if !bytes.Equal(slot.Body()[:slot.Len], p.block(p.arrived)) {
		p.tb.Fatalf("block %d arrived wrong", p.arrived)
	}
	p.protect(slot.Body(), unix.PROT_NONE)
	p.arrived++
	slot.Release()
}

func (p *rcPath) carry(blocks int) *rcPath {
	for range blocks {
		p.send(0)
		p.expect()
	}
	return p
}

// warmRCPath has run until the runtime has what it keeps for waiting goroutines.
func warmRCPath(tb testing.TB) *rcPath { return newRCPath(tb, time.Millisecond, 1).receive().carry(50) }

// allocations returns how many a block takes while run carries some, and how many of them are purego's.
func (p *rcPath) allocations(run func()) (all, puregos float64) {
	labs, err := purego.Dlsym(purego.RTLD_DEFAULT, "labs")
	check.Must(p.tb, err)
	perCall := testing.AllocsPerRun(100, func() { purego.SyscallN(labs, 1) })
	var before, after runtime.MemStats
	calls, blocks := verbs.Calls.Load(), p.arrived
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	n := float64(p.arrived - blocks)
	all, puregos = float64(after.Mallocs-before.Mallocs)/n, perCall*float64(verbs.Calls.Load()-calls)/n
	// The runtime allocates now and then, but far less than once a block.
	if all > puregos+0.25 {
		p.tb.Errorf("a block takes %.2f allocations, of which purego explains %.2f", all, puregos)
	}
	return all, puregos
}

func TestRCNeitherCopiesNorAllocates(t *testing.T) {
	p := warmRCPath(t)
	p.allocations(func() { p.carry(100) })
}

func BenchmarkRC(b *testing.B) {
	p := warmRCPath(b)
	b.SetBytes(pipeline.Payload)
	all, puregos := p.allocations(func() {
		for b.Loop() {
			p.carry(1)
		}
	})
	b.ReportMetric(all, "allocs/block")
	b.ReportMetric(puregos, "purego-allocs/block")
}

// Until half of the queue is gone, nothing but the event can have it refilled.
func TestTheLimitEventRefillsTheQueue(t *testing.T) {
	p := newRCPath(t, 0, 1).receive()
	depth := p.plan.Depth
	p.awaitGrant(depth)
	p.carry(depth / 4)
	if granted := p.granted.Load(); granted != int64(depth) {
		t.Fatalf("above its limit, a queue of %d was refilled to %d", depth, granted)
	}
	// The second needs the event to be armed again.
	for range 2 {
		before := int(p.granted.Load())
		for p.arrived < before-depth/2-1 {
			p.carry(1)
		}
		p.awaitGrant(before + 1)
	}
}

func (p *rcPath) awaitGrant(total int) {
	for deadline := time.Now().Add(30 * time.Second); p.granted.Load() < int64(total); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.tb.Fatalf("after %d blocks, %d are granted instead of %d", p.arrived, p.granted.Load(), total)
		}
	}
}

// The first release has one count of credits, and may spend them all on any pair.
func TestOwnQueuesServeASenderWithOneCredit(t *testing.T) {
	const lanes = 4
	if zerocopy.GuestLink(t, new(zerocopy.Host)).SharesReceiveQueue() {
		t.Skip("the device has shared receive queues")
	}
	p := newRCPath(t, 0, lanes).receive()
	each := p.plan.Depth / lanes
	for lane := range lanes {
		for range 2 * each {
			p.awaitGrant(p.sent + each)
			if granted := p.granted.Load(); granted > int64(p.sent+each+1) {
				t.Fatalf("%d messages are granted after %d, with %d buffers for each pair", granted, p.sent, each)
			}
			p.send(lane)
			p.expect()
		}
	}
}
