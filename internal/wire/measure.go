package wire

import "time"

// MeasureKind is what a Measure asks about.
type MeasureKind uint8

const (
	// MeasureLink runs the request's job from memory to memory, until the client hangs up.
	MeasureLink MeasureKind = iota
	// MeasureStorage times scratch files in the request's destination.
	MeasureStorage
	// MeasureHost asks for the server's settings.
	MeasureHost
)

// Measure makes a request a measurement, which changes no file.
type Measure struct {
	Kind MeasureKind `cbor:"1,keyasint,omitempty"`
	// BlockSize is the most data in a block of MeasureLink. Zero means as much as a slot holds.
	BlockSize int `cbor:"2,keyasint,omitempty"`
	// Duration is about how long storage is written.
	Duration time.Duration `cbor:"3,keyasint,omitempty"`
}

// Measured answers MeasureStorage or MeasureHost.
type Measured struct {
	// Write and Read are in bytes a second.
	Write int64 `cbor:"1,keyasint,omitempty"`
	Read  int64 `cbor:"2,keyasint,omitempty"`
	Host  Host  `cbor:"3,keyasint,omitempty"`
	// Method is sent only to a client that lists FeatureStorageMethod.
	Method *StorageMethod `cbor:"4,keyasint,omitempty"`
}

// StorageMethod is how storage was used for a measurement.
type StorageMethod struct {
	// Write and Read are "direct" or "cache", for the route that most of the data took.
	Write string `cbor:"1,keyasint,omitempty"`
	Read  string `cbor:"2,keyasint,omitempty"`
	// Request is the size of each request in bytes, and InFlight is how many were made at once.
	Request  int `cbor:"3,keyasint,omitempty"`
	InFlight int `cbor:"4,keyasint,omitempty"`
}

// Host is the settings that bear on an end's speed. Zero is unknown.
type Host struct {
	// NoVerbs is why libibverbs cannot be used.
	NoVerbs string     `cbor:"1,keyasint,omitempty"`
	Ports   []HostPort `cbor:"2,keyasint,omitempty"`
	// LockedMemory is in bytes, or Unlimited.
	LockedMemory int64 `cbor:"3,keyasint,omitempty"`
	Descriptors  int64 `cbor:"4,keyasint,omitempty"`
	// These are the largest socket buffers, in bytes.
	TCPReceive int64 `cbor:"5,keyasint,omitempty"`
	TCPSend    int64 `cbor:"6,keyasint,omitempty"`
	UDPReceive int64 `cbor:"7,keyasint,omitempty"`
	UDPSend    int64 `cbor:"8,keyasint,omitempty"`
	// Congestion is the congestion control that a lane to another host gets. Available are all that
	// the kernel has, and Allowed are those that any user may choose.
	Congestion string   `cbor:"9,keyasint,omitempty"`
	Available  []string `cbor:"10,keyasint,omitempty"`
	Allowed    []string `cbor:"11,keyasint,omitempty"`
	// Disabled names the kernel settings that a long path needs and that are off.
	Disabled []string `cbor:"12,keyasint,omitempty"`
	// Interfaces has only the interface that leads to the peer, if there is a peer.
	Interfaces []HostInterface `cbor:"13,keyasint,omitempty"`
}

// Unlimited is the value of a limit that is not set.
const Unlimited = -1

// HostPort is one port of an RDMA device.
type HostPort struct {
	Name          string `cbor:"1,keyasint"`
	InfiniBand    bool   `cbor:"2,keyasint,omitempty"`
	State         string `cbor:"3,keyasint,omitempty"`
	BitsPerSecond int64  `cbor:"4,keyasint,omitempty"`
	MTU           int    `cbor:"5,keyasint,omitempty"`
	// Unusable is why it cannot be opened.
	Unusable string `cbor:"6,keyasint,omitempty"`
	// Errors has the device's counters of errors, by name.
	Errors map[string]uint64 `cbor:"7,keyasint,omitempty"`
	// Use is nil for a port that cannot be opened, and from the first release.
	Use *PortUse `cbor:"20,keyasint,omitempty"`
}

// PortUse is how a job would use an RDMA port.
type PortUse struct {
	// Partition is a partition key, or 0 on RoCE. PartitionIndex is its place in the port's table.
	Partition      uint16 `cbor:"1,keyasint,omitempty"`
	PartitionIndex int    `cbor:"2,keyasint,omitempty"`
	TrafficClass   int    `cbor:"3,keyasint,omitempty"`
	ServiceLevel   int    `cbor:"4,keyasint,omitempty"`
	// ClassSource says where the traffic class comes from, unless nothing has set one.
	ClassSource     string `cbor:"5,keyasint,omitempty"`
	SharedQueue     bool   `cbor:"6,keyasint,omitempty"`
	RelaxedOrdering bool   `cbor:"7,keyasint,omitempty"`
	// NoRC is why a reliable queue pair cannot be made.
	NoRC string `cbor:"8,keyasint,omitempty"`
}

// HostInterface is a network interface that is up.
type HostInterface struct {
	Name          string `cbor:"1,keyasint"`
	MTU           int    `cbor:"2,keyasint,omitempty"`
	BitsPerSecond int64  `cbor:"3,keyasint,omitempty"`
	// IPoIB says that the interface runs over InfiniBand. RoCE says that it has the address of an RDMA port on Ethernet.
	IPoIB bool `cbor:"4,keyasint,omitempty"`
	RoCE  bool `cbor:"5,keyasint,omitempty"`
}
