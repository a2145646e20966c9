package ftpsession

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/pipeline"
)

// directRequests counts a site's direct opens, reads and writes.
type directRequests struct{ opens, reads, writes atomic.Int64 }

// watchDirectIO serves the site through a mount, which answers each direct open with errno.
func (s *site) watchDirectIO(errno syscall.Errno) *directRequests {
	seen := new(directRequests)
	counts := map[faultfs.Op]*atomic.Int64{faultfs.OpOpen: &seen.opens, faultfs.OpRead: &seen.reads, faultfs.OpWrite: &seen.writes}
	s.template.View[0].Dir = faultfs.Mount(s.t, s.dir, faultfs.Faults{BeforeDirect: func(op faultfs.Op) syscall.Errno {
		counts[op].Add(1)
		return errno
	}})
	return seen
}

func TestLargeStreamsUseDirectIO(t *testing.T) {
	s, data := newSite(t), noise(1, 3<<20+1)
	s.usePool(32 << 20)
	seen := s.watchDirectIO(0)
	s.login().put(data, "STOR f")
	s.wantFile("f", data)
	wantBytes(t, s.login().get("RETR f"), data)
	if seen.writes.Load() == 0 || seen.reads.Load() == 0 {
		t.Errorf("%d writes and %d reads were direct", seen.writes.Load(), seen.reads.Load())
	}
}

func TestAStreamThatRestartsAnywhereUsesDirectIO(t *testing.T) {
	const cut = 12345
	s, data := newSite(t), noise(1, 3<<20+1)
	s.usePool(32 << 20)
	seen := s.watchDirectIO(0)
	s.write("f", []byte("old"))
	s.cut(s.login(), data[:cut], "STOR f")
	s.login().put(data[cut:], fmt.Sprint("REST ", cut), "STOR f")
	s.wantFile("f", data)
	wantBytes(t, s.login().get(fmt.Sprint("REST ", cut), "RETR f"), data[cut:])
	if seen.writes.Load() == 0 || seen.reads.Load() == 0 {
		t.Errorf("%d writes and %d reads were direct", seen.writes.Load(), seen.reads.Load())
	}
}

func TestASessionAsksOnlyOnceForDirectIOThatIsRefused(t *testing.T) {
	s, data := newSite(t), noise(1, 2<<20)
	seen := s.watchDirectIO(syscall.EINVAL)
	c := s.login()
	for _, name := range []string{"a", "b"} {
		c.put(data, "STOR "+name)
		wantBytes(t, c.get("RETR "+name), data)
	}
	if opens := seen.opens.Load(); opens != 2 {
		t.Errorf("it asked %d times, want once for reading and once for writing", opens)
	}
}

func TestGatheredBlocksLandInTheirPlaces(t *testing.T) {
	for seed := range uint64(6) {
		s, data := newSite(t), noise(1, 3<<20+1)
		s.usePool(32 << 20)
		rng := rand.New(rand.NewPCG(seed, 0))
		c := s.loginForBlocks()
		conn := c.begin("STOR f")
		size := []int{pipeline.Payload, 64 << 10, 100_000}[seed%3]
		for _, block := range rng.Perm(len(data)/size + 1) {
			sendBlock(t, conn, data, block*size, min((block+1)*size, len(data)))
		}
		sendEnd(t, conn)
		c.want(226)
		s.wantFile("f", data)
	}
}

// usePool gives the site a pool that is large enough for long batches.
func (s *site) usePool(bytes int64) {
	pool, err := pipeline.NewPool(bytes)
	check.Must(s.t, err)
	s.t.Cleanup(func() { pool.Close() })
	s.template.Pool = pool
}
