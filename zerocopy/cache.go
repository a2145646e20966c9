package zerocopy

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"haul/pipeline"
	"haul/zerocopy/internal/verbs"
)

const (
	// unit is what is registered at once: a slot's body, or a chunk of the same size.
	unit = pipeline.BodySize
	// maxRegistered is the cache's cap where the system sets none. The pools bound what is really registered.
	maxRegistered = 16 << 30
	// queueMemory is the part of the locked-memory limit that is set aside for the devices' own queues.
	queueMemory = 1 << 20

	memlockRemedy = "raise it with `ulimit -l unlimited`, memlock in /etc/security/limits.conf, or LimitMEMLOCK=infinity in a systemd unit"
)

// Registrations are the counts of a Host's registration cache.
type Registrations struct {
	// Hits found their memory registered, and Misses had to register it.
	Hits, Misses, Evictions int64
	// Bytes are registered now, and Cap is the most that may be.
	Bytes, Cap int64
}

// Registrations returns the cache's counts.
func (h *Host) Registrations() Registrations {
	c := &h.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	counts.Bytes, counts.Cap = int64(len(c.entries))*unit, int64(c.capacity())*unit
	return counts
}

// cache keeps memory registered after its use. Each queue reserves as many
// units as it pins at once, so that there is always one to evict at the cap.
type cache struct {
	mu       sync.Mutex
	entries  map[cacheKey]*registration
	reserved int
	clock    int64
	counts   Registrations
	// chunks are spare memory for datagrams.
	chunks [][]byte
}

type cacheKey struct {
	device *device
	start  *byte
}

type registration struct {
	verbs.Memory
	pins     int
	lastUsed int64
}

func (c *cache) capacity() int {
	limit, limited := MemoryLimit()
	if !limited {
		return maxRegistered / unit
	}
	return int(min(max(limit-queueMemory, 0), maxRegistered) / unit)
}

// reserve reserves between least and want units. Beyond least, it leaves half of the free units to other queues.
func (c *cache) reserve(least, want int) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	free := c.capacity() - c.reserved
	if free < least {
		limit, limited := MemoryLimit()
		if !limited || limit >= maxRegistered {
			return 0, errors.New("other jobs use all the memory that may be registered; run fewer at once")
		}
		return 0, fmt.Errorf("the limit on locked memory, %s, leaves no room for RDMA buffers; %s", humanize.IBytes(uint64(limit)), memlockRemedy)
	}
	granted := min(want, max(free/2, least))
	c.reserved += granted
	return granted, nil
}

// reservable returns the most units that reserve would give now.
func (c *cache) reservable() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return (c.capacity() - c.reserved) / 2
}

func (c *cache) unreserve(units int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reserved -= units
}

func lockedMemoryRemedy(err error) error {
	if _, limited := MemoryLimit(); limited && errors.Is(err, unix.ENOMEM) {
		return fmt.Errorf("%w, perhaps at the limit on locked memory; %s", err, memlockRemedy)
	}
	return err
}

// pin returns the registration of a unit, which stays until unpin.
func (c *cache) pin(d *device, memory []byte) (*registration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, err := c.find(d, memory)
	if err == nil {
		r.pins++
	}
	return r, err
}

func (c *cache) unpin(r *registration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.pins--
}

func (c *cache) find(d *device, memory []byte) (*registration, error) {
	key := cacheKey{d, &memory[0]}
	r := c.entries[key]
	if r != nil {
		c.counts.Hits++
	} else {
		if len(c.entries) >= c.capacity() {
			c.evict()
		}
		registered, err := d.Register(memory)
		for errors.Is(err, unix.ENOMEM) && c.evict() { // queues count against the limit too
			registered, err = d.Register(memory)
		}
		if err != nil {
			return nil, err
		}
		if c.entries == nil {
			c.entries = make(map[cacheKey]*registration)
		}
		r = &registration{Memory: registered}
		c.entries[key] = r
		c.counts.Misses++
	}
	c.clock++
	r.lastUsed = c.clock
	return r, nil
}

// evict drops the registration that has been idle for longest, if any is idle.
func (c *cache) evict() bool {
	var oldestKey cacheKey
	var oldest *registration
	for key, r := range c.entries {
		if r.pins == 0 && (oldest == nil || r.lastUsed < oldest.lastUsed) {
			oldestKey, oldest = key, r
		}
	}
	if oldest == nil {
		return false
	}
	oldest.Close()
	delete(c.entries, oldestKey)
	c.counts.Evictions++
	return true
}

func (c *cache) forget(d *device) {
	c.drop(func(key cacheKey) bool { return key.device == d })
}

// Forget drops the registrations within memory that is about to go back to the system. No queue may be using it.
func (h *Host) Forget(memory []byte) {
	start := uintptr(unsafe.Pointer(&memory[0]))
	h.cache.drop(func(key cacheKey) bool { return uintptr(unsafe.Pointer(key.start))-start < uintptr(len(memory)) })
}

// Forget is that of the link's Host. It may be called after Close.
func (l *Link) Forget(memory []byte) { l.host.Forget(memory) }

func (c *cache) drop(matches func(cacheKey) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, r := range c.entries {
		if matches(key) {
			r.Close()
			delete(c.entries, key)
		}
	}
}

// Prepare registers the bodies of slots ahead of their use, as far as they fit under the cap.
func (l *Link) Prepare(bodies [][]byte) {
	for _, body := range bodies {
		prepared := l.host.cache.prepare(l.device, body)
		if !prepared {
			return
		}
	}
}

// Warm opens the devices that could be used, or the named one, and registers bodies with each.
func (h *Host) Warm(bodies [][]byte, named string) {
	for _, port := range Ports() {
		if !port.active() || named != "" && !port.Is(named) || Library() != nil {
			continue
		}
		h.mu.Lock()
		d, _, err := h.use(port)
		h.mu.Unlock()
		if err == nil { // a session reports what is wrong
			link := &Link{host: h, device: d}
			link.Prepare(bodies)
			link.Close()
		}
	}
}

// prepare registers one unit, unless the cache is full. It holds the lock for that unit only, since queues are in use
// meanwhile.
func (c *cache) prepare(d *device, memory []byte) (fits bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[cacheKey{d, &memory[0]}] != nil {
		return true
	}
	if len(c.entries) >= c.capacity() {
		return false
	}
	_, err := c.find(d, memory) // its first use reports a failure
	return err == nil
}

// getChunk returns a unit of memory that no pool owns. The caller hands it back with putChunk.
func (c *cache) getChunk() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.chunks); n > 0 {
		chunk := c.chunks[n-1]
		c.chunks = c.chunks[:n-1]
		return chunk, nil
	}
	return unix.Mmap(-1, 0, unit, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
}

func (c *cache) putChunk(chunk []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.chunks = append(c.chunks, chunk)
}

// Trim gives the spare memory for datagrams back to the system.
func (h *Host) Trim() {
	c := &h.cache
	c.mu.Lock()
	spare := c.chunks
	c.chunks = nil
	c.mu.Unlock()
	for _, chunk := range spare {
		h.Forget(chunk)
		_ = unix.Munmap(chunk) // fails only on wrong arguments
	}
}
