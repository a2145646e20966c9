// Package transport defines the Lane, which carries blocks one way between two rings,
// and the Driver, which provides a session with the lanes of one transport.
package transport

import (
	"haul/negotiate"
	"haul/pipeline"
)

// Inbox is where all lanes of a job put their arrivals.
type Inbox interface {
	// Take returns an empty slot, and waits while the receiver has no room.
	Take() (*pipeline.Slot, error)
	// Put hands over a slot that holds one whole block.
	Put(*pipeline.Slot)
	// Share is the most slots that the inbox may have. A transport that takes slots before
	// their data arrives must hold no more of them than pipeline.Ahead says.
	Share() int
	// Need says that the path needs a Share of so many slots. It never waits, and may be called often.
	// Share rises if the memory can be borrowed.
	Need(slots int)
}

// Lane is one connection to the peer. An end either sends on it or receives,
// from one goroutine. It may lose or damage blocks: checks are end to end.
type Lane interface {
	// Send transmits a slot's body. It owns the slot and
	// releases it when the memory is free again, by Close at the latest. After an error the lane is dead.
	Send(*pipeline.Slot) error
	// Receive puts arrivals into the inbox until the lane or the inbox fails.
	Receive(Inbox) error
	// Received counts bytes as they arrive, before their block is whole.
	Received() int64
	// Close may be called from any goroutine, and more than once. It drops
	// what is unsent and makes Send and Receive return.
	Close() error
}

// TrafficReporter is a lane that reports what its congestion control sees. Traffic may be called during Send.
type TrafficReporter interface {
	// Traffic returns running totals, which are zero where the host has none.
	Traffic() negotiate.Traffic
}

// Pacable is a lane whose rate can also be capped. Pace may be called during Send.
type Pacable interface {
	TrafficReporter
	// Pace caps the rate of sending, in bytes a second. Zero lifts the cap.
	Pace(limit int64)
}
