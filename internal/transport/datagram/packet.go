// Package datagram makes a lane of a port that may lose, repeat, reorder and
// damage datagrams.
//
// The sender cuts each block into fragments, which it sends straight from the slot. The receiver copies
// them once, into a slot of its own. Every transmission gets a new number, even if it repeats a fragment.
// The receiver answers with which of the latest numbers have arrived, and with how many blocks it has room
// for. A packet is sent again if later ones have overtaken it by more than a quarter of the round trip.
//
// The package knows nothing of RDMA, so its tests run in virtual time.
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

// Config is the same at both ends.
type Config struct {
	// MTU is the size of a datagram, at least MinMTU.
	MTU int
	RTT time.Duration
	// Depth is the most blocks in flight.
	Depth int
	// Others is how many more lanes share the receiver's inbox.
	Others int
	// Seed keys the checksums, so that another lane's datagrams fail them.
	Seed uint64
}

// MinMTU is the smallest MTU that RDMA allows.
const MinMTU = 256

const (
	kindData = iota + 1
	// kindUrgent is data that is acknowledged at once. Without a payload it is a ping, which only asks for an acknowledgement.
	kindUrgent
	kindAck

	sumSize    = 8
	headerSize = sumSize + 1 + 8 + 8 + 8 + 4 + 2
	// ackedRange is how many of the latest packets an acknowledgement covers.
	ackedRange = 1024
	ackSize    = sumSize + 1 + 8 + 8 + 8 + ackedRange/8

	maxFragments = pipeline.BodySize/(MinMTU-headerSize) + 1
)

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

var order = binary.BigEndian

func checksum(seed uint64, fields, payload []byte) uint64 {
	return xxh3.HashSeed(fields, seed^xxh3.Hash(payload))
}

func (h *header) encode(into *[headerSize]byte, payload []byte, seed uint64) {
	kind := byte(kindData)
	if h.urgent {
		kind = kindUrgent
	}
	b := order.AppendUint64(append(into[:sumSize], kind), h.number)
	b = order.AppendUint64(order.AppendUint64(b, uint64(h.sent)), h.block)
	b = order.AppendUint16(order.AppendUint32(b, uint32(h.size)), uint16(h.fragment))
	order.PutUint64(b, checksum(seed, b[sumSize:], payload))
}

func (h *header) decode(packet []byte, seed uint64) (payload []byte, ok bool) {
	if len(packet) < headerSize {
		return nil, false
	}
	b, payload := packet[sumSize:headerSize], packet[headerSize:]
	*h = header{
		urgent: b[0] == kindUrgent, number: order.Uint64(b[1:]), sent: time.Duration(order.Uint64(b[9:])),
		block: order.Uint64(b[17:]), size: int(order.Uint32(b[25:])), fragment: int(order.Uint16(b[29:])),
	}
	return payload, (b[0] == kindData || h.urgent) && order.Uint64(packet) == checksum(seed, b, payload)
}

func (a *ack) encode(into *[ackSize]byte, seed uint64) {
	b := order.AppendUint64(append(into[:sumSize], kindAck), a.highest)
	b = append(order.AppendUint64(order.AppendUint64(b, uint64(a.sent)), a.limit), a.arrived[:]...)
	order.PutUint64(b, checksum(seed, b[sumSize:], nil))
}

func (a *ack) decode(packet []byte, seed uint64) bool {
	if len(packet) != ackSize || packet[sumSize] != kindAck || order.Uint64(packet) != checksum(seed, packet[sumSize:], nil) {
		return false
	}
	b := packet[sumSize+1:]
	*a = ack{order.Uint64(b), time.Duration(order.Uint64(b[8:])), order.Uint64(b[16:]), bitmap(b[24:])}
	return true
}

// span returns where a fragment lies in a block of that size. For a fragment beyond the block's end, start equals end.
func (c *Config) span(fragment, size int) (start, end int) {
	start = min(fragment*(c.MTU-headerSize), size)
	return start, min(start+c.MTU-headerSize, size)
}
