package udp

import (
	"encoding/binary"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// batching is the state of a socket's calls. The functions that
// package net calls back are bound once, and find their arguments here, so that a call allocates nothing.
type batching struct {
	write, read func(fd uintptr) (done bool)

	// segmenting says that the kernel cuts a train into packets. Otherwise each packet is one of messages.
	segmenting bool
	messages   *outgoing
	unsent     []byte
	size       int
	tooLarge   bool

	// arrived, unless nil, has that many messages.
	arrived *incoming
	count   int
}

// message is the kernel's struct mmsghdr.
type message struct {
	header unix.Msghdr
	length uint32
}

type outgoing struct {
	messages [maxSegments]message
	vectors  [maxSegments]unix.Iovec
}

// readBatch is how many messages one call reads. Each is a packet, or a train that the kernel has joined.
const readBatch = 8

type incoming struct {
	messages [readBatch]message
	vectors  [readBatch]unix.Iovec
	controls [readBatch]segmentSize
	buffers  [readBatch][1 << 16]byte
}

// segmentSize is the control message of UDP_GRO.
type segmentSize struct {
	header unix.Cmsghdr
	value  [8]byte
}

// incomings has the buffers for reading. A lane that waits holds none.
var incomings = sync.Pool{New: func() any {
	in := new(incoming)
	for i := range readBatch {
		in.vectors[i].Base = &in.buffers[i][0]
		in.vectors[i].SetLen(len(in.buffers[i]))
		in.messages[i].header = unix.Msghdr{Iov: &in.vectors[i], Iovlen: 1, Control: (*byte)(unsafe.Pointer(&in.controls[i]))}
	}
	return in
}}

func forbidFragments(raw syscall.RawConn, ipv4 bool) error {
	if ipv4 {
		return setOption(raw, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
	}
	return setOption(raw, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO)
}

// routeMTU is that of the interface, or less if ICMP has said so.
func (s *socket) routeMTU() int {
	level, name := unix.IPPROTO_IPV6, unix.IPV6_MTU
	if localAddress(s.UDPConn).Addr().Is4() {
		level, name = unix.IPPROTO_IP, unix.IP_MTU
	}
	mtu := maxPathMTU
	_ = s.raw.Control(func(fd uintptr) {
		if known, err := unix.GetsockoptInt(int(fd), level, name); err == nil {
			mtu = known
		}
	})
	return mtu
}

// offload has the kernel cut trains into packets of that size, and join those that arrive, if it can.
func (s *socket) offload(size int) {
	s.write, s.read = s.writeUnsent, s.readMessages
	s.segmenting = setOption(s.raw, unix.IPPROTO_UDP, unix.UDP_SEGMENT, size) == nil
	_ = setOption(s.raw, unix.IPPROTO_UDP, unix.UDP_GRO, 1) // Without it, packets arrive one by one.
}

// sendTrain sends packets of the size that offload was given. It waits while the socket's buffer is full.
func (s *socket) sendTrain(train []byte, size int) error {
	s.unsent, s.size = train, size
	err := s.raw.Write(s.write)
	s.unsent = nil
	if s.tooLarge {
		return errPathShrank
	}
	return err
}

func (s *socket) writeUnsent(fd uintptr) (done bool) {
	for failed := false; len(s.unsent) > 0; {
		sent, errno := s.writeSome(fd)
		switch {
		case errno == 0:
			s.unsent = s.unsent[sent:]
		case errno == unix.EAGAIN:
			return false
		case errno == unix.EINTR:
		case s.segmenting && (errno == unix.EIO || errno == unix.EINVAL): // The device or the route cannot take trains.
			s.segmenting = false
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, 0) // It took a size before.
		case !failed: // The error may have been about an earlier packet.
			failed = true
		default:
			s.tooLarge = errno == unix.EMSGSIZE
			return true
		}
	}
	return true
}

// writeSome makes one call, and returns how many bytes that has sent.
func (s *socket) writeSome(fd uintptr) (int, syscall.Errno) {
	if s.segmenting {
		_, _, errno := unix.Syscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&s.unsent[0])), uintptr(len(s.unsent)))
		return len(s.unsent), errno
	}
	if s.messages == nil {
		s.messages = new(outgoing)
	}
	out, count := s.messages, 0
	for start := 0; start < len(s.unsent); start += s.size {
		out.vectors[count].Base = &s.unsent[start]
		out.vectors[count].SetLen(min(s.size, len(s.unsent)-start))
		out.messages[count].header = unix.Msghdr{Iov: &out.vectors[count], Iovlen: 1}
		count++
	}
	sent, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, fd, uintptr(unsafe.Pointer(&out.messages)), uintptr(count), 0, 0, 0)
	return min(int(sent)*s.size, len(s.unsent)), errno
}

// receive waits for packets, and passes each to take, which may change it.
func (s *socket) receive(take func([]byte)) error {
	err := s.raw.Read(s.read)
	in := s.arrived
	if in == nil {
		return err
	}
	s.arrived = nil
	defer incomings.Put(in)
	for i := range s.count {
		train := in.buffers[i][:in.messages[i].length]
		size, control := len(train), &in.controls[i]
		if in.messages[i].header.Controllen > 0 && control.header.Level == unix.IPPROTO_UDP && control.header.Type == unix.UDP_GRO {
			size = max(int(binary.NativeEndian.Uint32(control.value[:])), 1)
		}
		for start := 0; start < len(train); start += size {
			take(train[start:min(start+size, len(train))])
		}
	}
	return nil
}

func (s *socket) readMessages(fd uintptr) (done bool) {
	in := incomings.Get().(*incoming)
	for i := range in.messages {
		in.messages[i].header.SetControllen(int(unsafe.Sizeof(in.controls[i])))
	}
	count, _, errno := unix.Syscall6(unix.SYS_RECVMMSG, fd, uintptr(unsafe.Pointer(&in.messages)), readBatch, 0, 0, 0)
	if errno != 0 {
		incomings.Put(in)
		return errno != unix.EAGAIN
	}
	s.arrived, s.count = in, int(count)
	return true
}
