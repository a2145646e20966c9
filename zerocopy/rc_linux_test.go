//go:build !nordma

package zerocopy_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"sync"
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

// rcPath is an RC lane between two rings whose slots the process can neither read
// nor write on their way. Only the device can, so a copy would crash the test.
type rcPath struct {
	tb      testing.TB
	lane    transport.Lane
	out, in *pipeline.Ring
	noise   []byte
	blocks  int
}

func newRCPath(tb testing.TB) *rcPath {
	p := &rcPath{tb: tb, noise: make([]byte, 2*pipeline.Payload)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(p.noise)
	rings := []**pipeline.Ring{&p.out, &p.in}
	for _, ring := range rings {
		pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
		check.Must(tb, err)
		*ring, err = pool.NewRing(tb.Context(), pipeline.Marks{Low: 1, High: 2})
		check.Must(tb, err)
		tb.Cleanup(func() { (*ring).Close(); pool.Close() })
	}
	link := zerocopy.GuestLink(tb, new(zerocopy.Host))
	var receiving sync.WaitGroup
	tb.Cleanup(receiving.Wait)
	var ends [2]rdma.Channel
	for i, ring := range rings {
		bodies := (*ring).Bodies((*ring).Share())
		link.Prepare(bodies)
		for _, body := range bodies {
			p.protect(body, unix.PROT_NONE)
		}
		var err error
		ends[i], err = rdma.Open(link, rdma.Config{
			Transport: negotiate.RDMA, Plan: negotiate.PlanRDMA(negotiate.RDMA, time.Millisecond, link.MTU, 1), MTU: link.MTU, Sending: i == 0,
			Seal:     func(_ int, lane transport.Lane) transport.Lane { return lane },
			OnPosted: func(total int64) { ends[0].Grant(total) },
		})
		check.Must(tb, err)
		tb.Cleanup(ends[i].Close)
	}
	var lanes [2][]transport.Lane
	for i, end := range ends {
		var err error
		lanes[i], err = end.Connect(link.Address, ends[1-i].Pairs())
		check.Must(tb, err)
	}
	p.lane = lanes[0][0]
	receiving.Go(func() { _ = lanes[1][0].Receive(p.in) })
	for range 50 { // until the runtime has what it keeps for waiting goroutines
		p.carry()
	}
	return p
}

func (p *rcPath) protect(body []byte, access int) { check.Must(p.tb, unix.Mprotect(body, access)) }

// carry moves one block, and checks it.
func (p *rcPath) carry() {
	p.blocks++
	block := p.noise[p.blocks%pipeline.Payload:][:pipeline.Payload]
	slot, err := p.out.Take()
	check.Must(p.tb, err)
	p.protect(slot.Body(), unix.PROT_READ|unix.PROT_WRITE)
	slot.Len = copy(slot.Body(), block)
	p.protect(slot.Body(), unix.PROT_NONE)
	check.Must(p.tb, p.lane.Send(slot))

	slot, err = p.in.Next()
	check.Must(p.tb, err)
	p.protect(slot.Body(), unix.PROT_READ)
	if !bytes.Equal(slot.Body()[:slot.Len], block) {
		p.tb.Fatal("a block arrived wrong")
	}
	p.protect(slot.Body(), unix.PROT_NONE)
	slot.Release()
}

// allocations returns how many a block takes while run carries some, and how many of them are purego's.
func (p *rcPath) allocations(run func()) (all, puregos float64) {
	labs, err := purego.Dlsym(purego.RTLD_DEFAULT, "labs")
	check.Must(p.tb, err)
	perCall := testing.AllocsPerRun(100, func() { purego.SyscallN(labs, 1) })
	var before, after runtime.MemStats
	calls, blocks := verbs.Calls.Load(), p.blocks
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	n := float64(p.blocks - blocks)
	all, puregos = float64(after.Mallocs-before.Mallocs)/n, perCall*float64(verbs.Calls.Load()-calls)/n
	// The runtime allocates now and then, but far less than once a block.
	if all > puregos+0.25 {
		p.tb.Errorf("a block takes %.2f allocations, of which purego explains %.2f", all, puregos)
	}
	return all, puregos
}

func TestRCNeitherCopiesNorAllocates(t *testing.T) {
	p := newRCPath(t)
	p.allocations(func() {
		for range 100 {
			p.carry()
		}
	})
}

func BenchmarkRC(b *testing.B) {
	p := newRCPath(b)
	b.SetBytes(pipeline.Payload)
	all, puregos := p.allocations(func() {
		for b.Loop() {
			p.carry()
		}
	})
	b.ReportMetric(all, "allocs/block")
	b.ReportMetric(puregos, "purego-allocs/block")
}
