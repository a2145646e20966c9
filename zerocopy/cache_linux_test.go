package zerocopy

import (
	"errors"
	"net"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/lab/guest"
)

// GuestLink skips outside a guest. integration/rdma runs this package's tests in one.
func GuestLink(tb testing.TB, host *Host) *Link {
	if !guest.Inside() {
		tb.Skip("this test runs in a guest with an RDMA device")
	}
	tb.Cleanup(host.Close)
	link, err := host.Open(guest.Address(), "")
	check.Must(tb, err)
	tb.Cleanup(link.Close)
	return link
}

// Reserved is how many slots the host's channels may pin at once.
func (l *Link) Reserved() int {
	l.host.cache.mu.Lock()
	defer l.host.cache.mu.Unlock()
	return l.host.cache.reserved
}

func TestReservationsLeaveRoomForOthers(t *testing.T) {
	var c cache
	if c.capacity() < 8 {
		t.Skip("this test needs a few MiB of locked memory")
	}
	first, err := c.reserve(2, c.capacity())
	if err != nil || first != c.capacity()/2 {
		t.Fatalf("the first queue got %d of %d units: %v", first, c.capacity(), err)
	}
	for err == nil {
		_, err = c.reserve(2, c.capacity())
	}
	if left := c.capacity() - c.reserved; left < 0 || left >= 2 {
		t.Errorf("a queue was refused with %d units left", left)
	}
	c.unreserve(first)
	if again, err := c.reserve(2, 2); again != 2 {
		t.Errorf("units that were given back cannot be had: %v", err)
	}
}

func TestTheCacheEvictsWhatIsIdle(t *testing.T) {
	const capacity = 3
	host := new(Host)
	link := GuestLink(t, host)
	limitLockedMemory(t, queueMemory+capacity*unit)
	memory, err := unix.Mmap(-1, 0, 5*unit, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	check.Must(t, err)
	units := slices.Collect(slices.Chunk(memory, unit))
	pin := func(i int) *registration {
		r, err := host.cache.pin(link.device, units[i])
		check.Must(t, err)
		return r
	}
	expect := func(hits, misses, evictions int64) {
		t.Helper()
		if got, want := host.Registrations(), (Registrations{hits, misses, evictions, capacity * unit, capacity * unit}); got != want {
			t.Fatalf("the counts are %+v, want %+v", got, want)
		}
	}
	link.Prepare(units)
	expect(0, 3, 0)
	pin(0)
	host.cache.unpin(pin(2))
	host.cache.unpin(pin(1))
	expect(3, 3, 0)
	pin(3) // in the place of 2, since 0 is older but in use
	expect(3, 4, 1)
	pin(0)
	pin(1)
	expect(5, 4, 1)
}

// limitLockedMemory holds for the test's own goroutine, as capabilities are a thread's.
func limitLockedMemory(t *testing.T, bytes uint64) {
	runtime.LockOSThread() // for good, so that the thread ends with the test
	var before unix.Rlimit
	check.Must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before))
	check.Must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: before.Max}))
	t.Cleanup(func() { check.Must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &before)) })
	var none [2]unix.CapUserData
	check.Must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
}

func TestArmingDoesNotHoldUpCompletions(t *testing.T) {
	q, err := GuestLink(t, new(Host)).NewRC(RCOptions{Pairs: 1, Depth: 4, Receiving: true})
	check.Must(t, err)
	q.mu.Lock() // Next needs this lock. If Arm did too, it would never return.
	err = q.Arm(1)
	q.mu.Unlock()
	check.Must(t, err)
	q.Close()
	if err := q.Arm(1); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed queue was armed: %v", err)
	}
}
