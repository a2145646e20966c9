// Package zerocopy moves a pipeline's slots over RDMA with send and receive:
// reliable queue pairs with a shared receive queue where the device has one, and datagrams.
//
// A Host opens a Link for each peer, and a Link makes RC and UD queues. Each is
// closed before the one that made it. The errors that explain why RDMA cannot be
// had are a cause and a remedy, ready to be shown.
package zerocopy

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"haul/zerocopy/internal/verbs"
)

// Host keeps a process's devices open and its memory registered from one session
// to the next. The zero value is ready, and it is safe for concurrent use. It
// runs no goroutine while it has no links.
type Host struct {
	// MostSlots, unless 0, is the most that the process's pool can give a job's transport. It is set before the first link.
	MostSlots int

	mu      sync.Mutex
	devices map[string]*device
	cache   cache
}

type device struct {
	*verbs.Device
	name string
	// alive is cancelled, with the cause, when the device fails.
	alive context.Context
	fail  context.CancelCauseFunc

	// The host's mu guards these.
	links   int
	events  *verbs.Events
	watcher sync.WaitGroup
	removal *time.Timer

	// runLow maps a verbs.SRQID to the channel on which its limit event is passed on.
	runLow sync.Map
}

// Address is where a port can be reached.
type Address struct {
	GID        [16]byte
	LID        uint16
	InfiniBand bool
}

// Link is the use of one port for one peer.
type Link struct {
	Port    Port
	Address Address
	// MTU is the most bytes in one packet.
	MTU int
	// Partition is that of the IPoIB interface that leads to the peer, and the zero value on RoCE.
	// The link's owner may replace it with the zero value. That holds for the queues that it makes or connects from then on.
	Partition Partition

	host     *Host
	device   *device
	gidIndex int
	priority verbs.Priority
}

// Open picks the port that has the local address from which a peer is reached.
// If named is DEVICE or DEVICE:PORT, it takes that one.
func (h *Host) Open(local netip.Addr, named string) (*Link, error) {
	ports := Ports()
	var through net.Interface
	if slices.ContainsFunc(ports, func(p Port) bool { return p.InfiniBand }) {
		through = interfaceWith(local)
	}
	at, err := locate(ports, local, through, named)
	if err != nil {
		return nil, err
	}
	if err := Library(); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	port := at.port
	d, state, err := h.use(port)
	if err != nil {
		return nil, fmt.Errorf("the RDMA device %s cannot be opened (%w); check that its provider from rdma-core is installed, and the permissions in /dev/infiniband", port.Device, err)
	}
	return &Link{
		Port: port, Address: Address{at.gid.address.As16(), state.LID, port.InfiniBand}, MTU: state.MTU, Partition: at.partition,
		host: h, device: d, gidIndex: at.gid.index,
	}, nil
}

func (h *Host) use(port Port) (d *device, state verbs.Port, err error) {
	d = h.devices[port.Device]
	if d != nil {
		// One that was removed and added again has the same name.
		state, err = d.Port(port.Number)
		if err != nil || d.alive.Err() != nil {
			d.fail(err)
			h.dropIfFailed(d)
			d = nil
		}
	}
	if d == nil {
		d, err = h.open(port.Device)
		if err != nil {
			return nil, state, err
		}
		state, err = d.Port(port.Number)
		if err != nil {
			return nil, state, err
		}
	}
	if d.links == 0 {
		d.events, err = d.Events()
		if err != nil {
			return nil, state, err
		}
		d.watcher.Go(d.watch)
	}
	d.links++
	return d, state, nil
}

func (h *Host) open(name string) (*device, error) {
	opened, err := verbs.Open(name)
	if err != nil {
		return nil, err
	}
	d := &device{Device: opened, name: name}
	d.alive, d.fail = context.WithCancelCause(context.Background())
	if h.devices == nil {
		h.devices = make(map[string]*device)
	}
	h.devices[name] = d
	d.removal = time.AfterFunc(removalCheck, func() { h.checkRemoval(d) })
	return d, nil
}

const removalCheck = time.Second

// checkRemoval closes a device that is being removed, even between sessions. Soft-RoCE raises no event for a removal,
// and blocks it until every process has closed the device.
func (h *Host) checkRemoval(d *device) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case d.alive.Err() != nil:
	case d.Removed():
		d.fail(fmt.Errorf("the RDMA device %s was removed", d.name))
		h.dropIfFailed(d)
	default:
		d.removal.Reset(removalCheck)
	}
}

func (d *device) watch() {
	err := d.events.Serve(func(id verbs.SRQID) {
		if low, ok := d.runLow.Load(id); ok {
			select {
			case low.(chan struct{}) <- struct{}{}:
			default:
			}
		}
	})
	if err != nil {
		d.fail(err)
	}
}

func (h *Host) dropIfFailed(d *device) {
	if d.alive.Err() == nil {
		return
	}
	if h.devices[d.name] == d {
		delete(h.devices, d.name)
	}
	if d.links == 0 {
		d.removal.Stop()
		h.cache.forget(d)
		d.Close()
	}
}

// Close releases the link. The device stays open for the next.
func (l *Link) Close() {
	h, d := l.host, l.device
	h.mu.Lock()
	defer h.mu.Unlock()
	d.links--
	if d.links == 0 {
		d.events.Close()
		d.watcher.Wait()
		h.dropIfFailed(d)
	}
}

// Close releases all registrations and devices. It must come before any pool
// whose slots were sent or received is closed.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range h.devices {
		d.fail(nil)
		h.dropIfFailed(d)
	}
	h.Trim()
}

// SharesReceiveQueue reports whether RC's pairs share a receive queue on this device. Otherwise each has its own.
func (l *Link) SharesReceiveQueue() bool { return l.device.HasSRQ() }

// RelaxedOrdering reports whether the library and the provider take the request for relaxed ordering.
func (l *Link) RelaxedOrdering() bool { return l.device.Relaxed() }

func (l *Link) route(peer Address) verbs.Route {
	return verbs.Route{Port: l.Port.Number, GIDIndex: l.gidIndex, PeerGID: peer.GID, PeerLID: peer.LID, Priority: l.priority}
}

// undo is a list of releases, which run in reverse order.
type undo []func()

func (u *undo) add(release func()) { *u = append(*u, release) }

func (u *undo) run() {
	for _, release := range slices.Backward(*u) {
		release()
	}
	*u = nil
}

// explain returns the device's own failure in place of err, if the device has failed. Otherwise it adds a remedy to an
// error about locked memory.
func (l *Link) explain(err error) error {
	if err != nil && l.device.alive.Err() != nil {
		return context.Cause(l.device.alive)
	}
	return lockedMemoryRemedy(err)
}
