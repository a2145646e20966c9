// Package rdma makes lanes of RDMA queue pairs, and probes the path for them.
//
// Driver sets RDMA up for a session. For a Channel, both ends call Open, exchange their End, and call Connect.
//
// Blocks travel by send and receive, never by RDMA write, so the receiver chooses where data lands and exposes no
// memory. The device reads the slot that a file was read into, and fills the slot that the file is written from.
// Blocks are encrypted in place.
package rdma

import (
	"context"
	"time"

	"haul/internal/transport"
	"haul/negotiate"
	"haul/zerocopy"
)

// Config is the same at both ends, except for Sending and the functions.
type Config struct {
	// Transport is negotiate.RDMA or negotiate.RDMAUD.
	Transport string
	negotiate.Plan
	MTU     int
	RTT     time.Duration
	Sending bool
	// Key is secret, and keeps other sessions' datagrams out.
	Key [32]byte
	// Seal wraps a pair's lane in its encryption, or returns it as it is.
	Seal func(pair int, lane transport.Lane) transport.Lane
	// OnPosted is called at the receiver with the total number of messages that it has posted buffers for.
	// The total must be passed to the sender's Grant.
	OnPosted func(total int64)
	// OnPostedByPair is called in its place if each pair has its own receive queue. It has a total for each pair, for the
	// sender's GrantByPair. It is nil if the sender takes no such credits.
	OnPostedByPair func(totals []int64)
}

// End is what one end of a channel tells the other.
type End struct {
	Pairs []zerocopy.Pair
	// Width is the most blocks in a message. After Connect, it is the lesser of the two ends' widths.
	Width int
}

// Channel is one end of a set of lanes that fail together. Closing any
// of them closes it.
type Channel interface {
	End() End
	// Connect returns a lane for each pair.
	Connect(peer zerocopy.Address, end End) ([]transport.Lane, error)
	// Grant takes what the peer's OnPosted was called with.
	Grant(total int64)
	// GrantByPair takes what the peer's OnPostedByPair was called with.
	GrantByPair(totals []int64)
	// Registered is the most slots that the device uses at once.
	Registered() int
	// Context returns a context that ends, with the cause, when the channel has failed or is closed.
	Context() context.Context
	// Close may be called again.
	Close()
}

// Open makes this end's queues. The caller must close the channel before the link.
func Open(link *zerocopy.Link, config Config) (Channel, error) {
	if config.Transport == negotiate.RDMAUD {
		return openUD(link, config)
	}
	return openRC(link, config)
}
