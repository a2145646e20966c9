package wire

import "time"

// Offer has the details of an end's transports.
type Offer struct {
	// RDMA is nil if there is none on offer. NoRDMA may then say why.
	RDMA   *RDMAPort `cbor:"1,keyasint,omitempty"`
	NoRDMA string    `cbor:"2,keyasint,omitempty"`
	// QUICPorts are the server's ports at the address that the client reached. If there are none, NoQUIC may say why.
	QUICPorts []uint16 `cbor:"3,keyasint,omitempty"`
	NoQUIC    string   `cbor:"4,keyasint,omitempty"`
	// TCPWindow is the most bytes that one connection may have in flight.
	TCPWindow int64 `cbor:"5,keyasint,omitempty"`
	// Addresses are further addresses of the server, as HOST:PORT.
	Addresses []string `cbor:"6,keyasint,omitempty"`
	// QUICRange, as A-B, is what QUICPorts are taken from, and so what a firewall must let through.
	QUICRange string `cbor:"7,keyasint,omitempty"`
	// UDP has the server's port if the client has named that transport, or says why the server has none on offer.
	UDP *UDPPort `cbor:"26,keyasint,omitempty"`
}

// UDPPort is a client's request for the port of the UDP transport, or the server's answer.
type UDPPort struct {
	Wanted bool `cbor:"1,keyasint,omitempty"`
	// Number is the port, at the address that the client reached. If it is 0, Failure says why.
	Number  uint16 `cbor:"2,keyasint,omitempty"`
	Failure string `cbor:"3,keyasint,omitempty"`
	// Range, as A-B, is what the port is taken from, and so what a firewall must let through.
	Range string `cbor:"4,keyasint,omitempty"`
}

// RDMAPort is where an end can be reached.
type RDMAPort struct {
	GID           [16]byte `cbor:"1,keyasint"`
	LID           uint16   `cbor:"2,keyasint,omitempty"`
	InfiniBand    bool     `cbor:"3,keyasint,omitempty"`
	MTU           int      `cbor:"4,keyasint"`
	BitsPerSecond int64    `cbor:"5,keyasint,omitempty"`
	// Prober is the number of the datagram queue pair that takes probes.
	Prober uint32 `cbor:"6,keyasint"`
	// Blocks is the most that this end's memory and queues let a job have in flight. The first release leaves it out.
	Blocks int `cbor:"7,keyasint,omitempty"`
	// Window, unless 0, is the most packets that one of the device's reliable queue pairs has in flight.
	Window int `cbor:"8,keyasint,omitempty"`
	// Partition is an InfiniBand partition key. A server gives its own only if it names the client's partition. Both ends
	// then use that, and the client takes probes at PartitionProber. Otherwise each uses the first entry of its port's table.
	Partition       uint16 `cbor:"20,keyasint,omitempty"`
	PartitionProber uint32 `cbor:"21,keyasint,omitempty"`
}

// Channel is one step in the life of a session's RDMA channel.
type Channel struct {
	// Attempt is 1 in all messages about a session's second channel. It needs FeatureSecondChannel.
	Attempt int `cbor:"20,keyasint,omitempty"`
	// Expected says that the server's first probe has arrived, and that the client is now probing.
	Expected bool `cbor:"1,keyasint,omitempty"`

	// These are the client's proposal, and the server's answer with its own queue pairs.
	Transport string        `cbor:"2,keyasint,omitempty"`
	MTU       int           `cbor:"3,keyasint,omitempty"`
	RTT       time.Duration `cbor:"4,keyasint,omitempty"`
	Lanes     []QueuePair   `cbor:"5,keyasint,omitempty"`
	// Width is the most blocks that this end takes in one message of RC. Zero means one.
	Width int `cbor:"9,keyasint,omitempty"`

	// Depth, in the answer, is how many blocks the server's memory has room for.
	Depth int `cbor:"8,keyasint,omitempty"`

	// Posted is the total number of messages for which the receiver has posted buffers.
	Posted int64 `cbor:"6,keyasint,omitempty"`
	// PostedByPair replaces it where each queue pair has its own receive queue. It needs FeaturePairCredits.
	PostedByPair []int64 `cbor:"21,keyasint,omitempty"`
	// Failure ends the channel, or says why there will be none.
	Failure string `cbor:"7,keyasint,omitempty"`
}

// QueuePair is one end of an RDMA lane.
type QueuePair struct {
	_                 struct{} `cbor:",toarray"`
	Lane, Number, PSN uint32
}
