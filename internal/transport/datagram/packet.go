// Package datagram makes a lane of a port that may lose, repeat, reorder and
// damage datagrams.
//
// The sender cuts each block into fragments, which it sends straight from the slot. The receiver copies
// them once, into a slot of its own. Every transmission gets a new number, even if it repeats a fragment.
// The receiver answers with which of the latest numbers have arrived, and with how many blocks it has room
// for. A packet is sent again if later ones have overtaken it by more than a quarter of the round trip.
// The lanes of a Group share one rate control, so the network sees them as one flow.
//
// The package knows nothing of RDMA or sockets, so its tests run in virtual time.
package datagram

import (
	"encoding/binary"
	"time"

	"github.com/zeebo/xxh3"

	"haul/pipeline"
)

// Datagram is a header and a payload that are sent as one.
type Datagram = struct{ Header, Payload []byte }

// Port exchanges datagrams with one peer.
type Port interface {
	// Send returns when it has read the datagrams, whose payloads lie in slot.
	// It is safe for concurrent use.
	Send(slot *pipeline.Slot, datagrams []Datagram) error
	// Receive waits for datagrams and passes each to handle, which must neither keep it nor call the port.
	Receive(handle func([]byte)) error
	// Close ends Send and Receive. No slot is read after it. It may be called again.
	Close()
}

// Config is the same at both ends of a lane.
type Config struct {
	// MTU is the size of a datagram, at least MinMTU.
	MTU int
	// Depth is the most blocks in flight. If it is 0, the receiver follows the path's rate and round trip.
	Depth int
	// Seed keys the checksums, so that another lane's datagrams fail them.
	Seed uint64
	// Trusted says that the port passes on only what the peer has sent. Packets then have no checksum, and shorter fields.
	Trusted bool
}

// MinMTU is the smallest MTU that RDMA allows.
const MinMTU = 256

const (
	kindData = iota + 1
	// kindUrgent is data that is acknowledged at once. Without a payload it is a ping, which only asks for an acknowledgement.
	kindUrgent
	kindAck
)

const (
	// ackedRange is how many of the latest packets an acknowledgement covers.
	ackedRange = 1024
	// These are the sizes in the checked layout, which is the longer one.
	maxHeaderSize = 39
	maxAckSize    = 33 + ackedRange/8

	maxFragments = pipeline.BodySize/(MinMTU-maxHeaderSize) + 1
)

// layout has the widths of the fields, in bytes. A field of width 0 is left out.
type layout struct{ sum, number, clock, block, size, fragment int }

var (
	checkedLayout = layout{sum: 8, number: 8, clock: 8, block: 8, size: 4, fragment: 2}
	trustedLayout = layout{number: 6, block: 5, size: 3, fragment: 2}
)

func (c *Config) layout() *layout {
	if c.Trusted {
		return &trustedLayout
	}
	return &checkedLayout
}

func (l *layout) headerSize() int {
	return l.sum + 1 + l.number + l.clock + l.block + l.size + l.fragment
}
func (l *layout) ackSize() int { return l.sum + 1 + l.number + l.clock + l.block + ackedRange/8 }

// header begins each packet from the sender.
type header struct {
	urgent bool
	// number counts transmissions from 1, and sent is the sender's clock.
	number uint64
	sent   time.Duration
	// The payload is that fragment of the block, which has size bytes in all.
	// In a ping, block is how many blocks the sender has been given.
	block    uint64
	size     int
	fragment int
}

type ack struct {
	// highest is the greatest packet number that arrived, and sent its time.
	highest uint64
	sent    time.Duration
	// limit is how many blocks there has been room for.
	limit uint64
	// arrived has the bit n mod ackedRange for each of the latest packets n.
	arrived bitmap
}

type bitmap [ackedRange / 8]byte

func (b *bitmap) has(n uint64) bool { return b[n%ackedRange/8]&(1<<(n%8)) != 0 }
func (b *bitmap) set(n uint64)      { b[n%ackedRange/8] |= 1 << (n % 8) }
func (b *bitmap) unset(n uint64)    { b[n%ackedRange/8] &^= 1 << (n % 8) }

// fields is big-endian numbers of any width up to 8 bytes.
type fields []byte

func (f *fields) put(width int, value uint64) {
	var whole [8]byte
	binary.BigEndian.PutUint64(whole[:], value)
	*f = append(*f, whole[8-width:]...)
}

func (f *fields) take(width int) uint64 {
	var whole [8]byte
	copy(whole[8-width:], *f)
	*f = (*f)[width:]
	return binary.BigEndian.Uint64(whole[:])
}

func (c *Config) checksum(head, payload []byte) uint64 {
	return xxh3.HashSeed(head[checkedLayout.sum:], c.Seed^xxh3.Hash(payload))
}

// sign fills in the checksum of a header or an acknowledgement.
func (c *Config) sign(head, payload []byte) {
	if !c.Trusted {
		binary.BigEndian.PutUint64(head, c.checksum(head, payload))
	}
}

func (c *Config) isSigned(head, payload []byte) bool {
	return c.Trusted || binary.BigEndian.Uint64(head) == c.checksum(head, payload)
}

func (h *header) encode(into *[maxHeaderSize]byte, payload []byte, c *Config) []byte {
	l := c.layout()
	f := fields(into[:l.sum])
	if h.urgent {
		f.put(1, kindUrgent)
	} else {
		f.put(1, kindData)
	}
	f.put(l.number, h.number)
	f.put(l.clock, uint64(h.sent))
	f.put(l.block, h.block)
	f.put(l.size, uint64(h.size))
	f.put(l.fragment, uint64(h.fragment))
	c.sign(f, payload)
	return f
}

func (h *header) decode(packet []byte, c *Config) (payload []byte, ok bool) {
	l := c.layout()
	if len(packet) < l.headerSize() {
		return nil, false
	}
	head, payload := packet[:l.headerSize()], packet[l.headerSize():]
	f := fields(packet[l.sum:])
	kind := f.take(1)
	h.urgent = kind == kindUrgent
	h.number = f.take(l.number)
	h.sent = time.Duration(f.take(l.clock))
	h.block = f.take(l.block)
	h.size = int(f.take(l.size))
	h.fragment = int(f.take(l.fragment))
	return payload, (kind == kindData || h.urgent) && c.isSigned(head, payload)
}

func (a *ack) encode(into *[maxAckSize]byte, c *Config) []byte {
	l := c.layout()
	f := fields(into[:l.sum])
	f.put(1, kindAck)
	f.put(l.number, a.highest)
	f.put(l.clock, uint64(a.sent))
	f.put(l.block, a.limit)
	f = append(f, a.arrived[:]...)
	c.sign(f, nil)
	return f
}

func (a *ack) decode(packet []byte, c *Config) bool {
	l := c.layout()
	if len(packet) != l.ackSize() || packet[l.sum] != kindAck || !c.isSigned(packet, nil) {
		return false
	}
	f := fields(packet[l.sum+1:])
	a.highest = f.take(l.number)
	a.sent = time.Duration(f.take(l.clock))
	a.limit = f.take(l.block)
	a.arrived = bitmap(f)
	return true
}

// span returns where a fragment lies in a block of that size. For a fragment beyond the block's end, start equals end.
func (c *Config) span(fragment, size int) (start, end int) {
	length := c.MTU - c.layout().headerSize()
	start = min(fragment*length, size)
	return start, min(start+length, size)
}
