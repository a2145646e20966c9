package verbs

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These mirror <rdma/rdma_user_cm.h>, as the structs in layout.go do their header.

type cCreateID struct {
	// context must not be 0, or the kernel reports no events.
	context   uint64         `c:"uid"`
	response  unsafe.Pointer `c:"response"`
	portSpace uint16         `c:"ps"`
	_         [6]byte
}

type cSetOption struct {
	value  unsafe.Pointer `c:"optval"`
	id     uint32         `c:"id"`
	level  uint32         `c:"level"`
	name   uint32         `c:"optname"`
	length uint32         `c:"optlen"`
}

type cResolveIP struct {
	source      cSocketAddress `c:"src_addr"`
	destination cSocketAddress `c:"dst_addr"`
	id          uint32         `c:"id"`
	timeout     uint32         `c:"timeout_ms"`
}

// cSocketAddress is a sockaddr_in or a sockaddr_in6.
type cSocketAddress struct {
	family uint16
	_      uint16
	ipv4   [4]byte
	ipv6   [16]byte
	_      uint32
}

type cResolveRoute struct {
	id      uint32 `c:"id"`
	timeout uint32 `c:"timeout_ms"`
}

type cGetEvent struct {
	response unsafe.Pointer `c:"response"`
}

type cEvent struct {
	_    [3]uint32
	kind uint32 `c:"event"`
	_    [496]byte
}

type cQuery struct {
	response unsafe.Pointer `c:"response"`
	id       uint32         `c:"id"`
	_        uint32
}

type cRoute struct {
	_            [63]byte
	trafficClass uint8 `c:"ib_route[0].traffic_class"`
	_            uint8
	serviceLevel uint8 `c:"ib_route[0].sl"`
	_            [190]byte
}

const (
	commandCreateID     = 0
	commandResolveIP    = 3
	commandResolveRoute = 4
	commandQueryRoute   = 5
	commandGetEvent     = 12
	commandSetOption    = 14

	portSpaceTCP = 0x106
	optionID     = 0
	optionTOS    = 0

	// These are RDMA_CM_EVENT_ADDR_RESOLVED and RDMA_CM_EVENT_ROUTE_RESOLVED.
	addressResolved, routeResolved = 0, 2

	resolveMilliseconds = 1000
)

// Priority is the traffic class and the service level of packets.
type Priority struct{ TrafficClass, ServiceLevel uint8 }

// AskManager returns the priority that the kernel's connection manager, rdma_cm, gives to a connection from a local RoCE
// address. A class that is not nil replaces the host's default, and the service level follows from it.
// It resolves the route to the unspecified address, which the kernel takes for the port itself, so no packet is sent.
// It needs no library.
func AskManager(local netip.Addr, class *uint8) (Priority, error) {
	// The kernel takes commands only with the very credentials that opened the file, and each thread may have its own.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	fd, err := unix.Open("/dev/infiniband/rdma_cm", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return Priority{}, err
	}
	defer unix.Close(fd)
	m := &manager{fd: fd}
	var id uint32
	command(m, commandCreateID, cCreateID{context: 1, response: unsafe.Pointer(&id), portSpace: portSpaceTCP}, unsafe.Sizeof(id))
	if class != nil {
		command(m, commandSetOption, cSetOption{unsafe.Pointer(class), id, optionID, optionTOS, 1}, 0)
	}
	source := socketAddress(local.Unmap())
	command(m, commandResolveIP, cResolveIP{source, cSocketAddress{family: source.family}, id, resolveMilliseconds}, 0)
	m.await(addressResolved)
	command(m, commandResolveRoute, cResolveRoute{id, resolveMilliseconds}, 0)
	m.await(routeResolved)
	var route cRoute
	command(m, commandQueryRoute, cQuery{response: unsafe.Pointer(&route), id: id}, unsafe.Sizeof(route))
	return Priority{route.trafficClass, route.serviceLevel}, m.failure
}

func socketAddress(a netip.Addr) cSocketAddress {
	if a.Is4() {
		return cSocketAddress{family: unix.AF_INET, ipv4: a.As4()}
	}
	return cSocketAddress{family: unix.AF_INET6, ipv6: a.As16()}
}

// manager is an open rdma_cm. After a failure its commands do nothing.
type manager struct {
	fd      int
	failure error
}

type commandBody interface {
	cCreateID | cSetOption | cResolveIP | cResolveRoute | cGetEvent | cQuery
}

func command[Body commandBody](m *manager, code uint32, body Body, responseSize uintptr) {
	if m.failure != nil {
		return
	}
	message := struct {
		code    uint32
		in, out uint16
		body    Body
	}{code, uint16(unsafe.Sizeof(body)), uint16(responseSize), body}
	_, m.failure = unix.Write(m.fd, unsafe.Slice((*byte)(unsafe.Pointer(&message)), unsafe.Sizeof(message)))
}

// await takes the next event, which must be of that kind.
func (m *manager) await(kind uint32) {
	for m.failure == nil {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(m.fd), Events: unix.POLLIN}}, resolveMilliseconds)
		if !errors.Is(err, unix.EINTR) {
			break // If there is no event, the command fails.
		}
	}
	var event cEvent
	command(m, commandGetEvent, cGetEvent{unsafe.Pointer(&event)}, unsafe.Sizeof(event))
	if m.failure == nil && event.kind != kind {
		m.failure = fmt.Errorf("rdma_cm has answered with event %d", event.kind)
	}
}
