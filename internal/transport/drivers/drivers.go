// Package drivers is the table of haul's transports. A new transport is a package
// that implements transport.Driver, and one line in New.
package drivers

import (
	"fmt"
	"slices"
	"strings"

	"haul/internal/job"
	"haul/internal/transport"
	"haul/internal/transport/quic"
	"haul/internal/transport/rdma"
	"haul/internal/transport/tcp"
	"haul/internal/transport/udp"
	"haul/negotiate"
	"haul/zerocopy"
)

// Config is what a process provides to the drivers.
type Config struct {
	// RDMA is nil where RDMA is not to be used.
	RDMA *zerocopy.Host
	// RDMADevice is DEVICE or DEVICE:PORT, or empty for the device on the route to the peer.
	RDMADevice string
	// RDMAMarking is for the packets that this end sends.
	RDMAMarking zerocopy.Marking
	// QUIC and UDP are needed only at a server.
	QUIC quic.Server
	UDP  udp.Server
}

// New returns the drivers in the order of preference.
func New(c Config) transport.Table {
	return transport.Table{
		rdma.Driver{Host: c.RDMA, Device: c.RDMADevice, Marking: c.RDMAMarking},
		tcp.Driver{},
		quic.Driver{Server: c.QUIC},
		udp.Driver{Server: c.UDP},
	}
}

// Names returns the transports that a user may name, in the order of preference.
func Names() []string { return New(Config{}).Names() }

// CheckLink refuses a transport that does not exist, and a number of lanes that is out of range.
func CheckLink(name string, lanes int) error {
	if lanes < 0 || lanes > negotiate.MaxLanes {
		return &job.Error{Code: job.ErrUsage, Cause: fmt.Sprintf("--lanes %d is out of range", lanes),
			Remedy: fmt.Sprintf("give 1 to %d, or leave it out to have it tuned", negotiate.MaxLanes)}
	}
	if name != "" && !slices.Contains(Names(), name) {
		return &job.Error{Code: job.ErrUsage, Cause: fmt.Sprintf("there is no transport %q", name), Remedy: "use auto, " + strings.Join(Names(), ", ")}
	}
	return nil
}
