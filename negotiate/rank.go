package negotiate

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// The transports, in the order of preference.
const (
	RDMA   = "rdma"
	RDMAUD = "rdma-ud"
	TCP    = "tcp"
	QUIC   = "quic"
)

// SSH carries data only where none of those can, and is not ranked.
const SSH = "ssh"

// Transports returns their names, in the order of preference.
func Transports() []string { return []string{RDMA, RDMAUD, TCP, QUIC} }

// IsRDMA reports whether a transport is RDMA or RDMAUD.
func IsRDMA(transport string) bool { return transport == RDMA || transport == RDMAUD }

// Offer is what one end can do.
type Offer struct {
	// NoRDMA and NoQUIC, if set, are why that transport is not on offer.
	NoRDMA, NoQUIC string
	InfiniBand     bool
	// MTU and BitsPerSecond are those of the RDMA port.
	MTU           int
	BitsPerSecond int64
	// TCPWindow is the most bytes that one connection may have in flight, or 0 if unknown.
	TCPWindow int64
}

// Probe is what became of datagrams that were sent over RDMA and back.
type Probe struct {
	// MTU is the largest that crossed, or 0 if none did.
	MTU int
	// Loss is the share of those that was lost, in one direction.
	Loss float64
}

// Path is what has been measured between two ends.
type Path struct {
	RTT time.Duration
	// RDMA is nil until it has been probed, and is assumed to work until then.
	RDMA *Probe
}

// Choice is one transport's prospects.
type Choice struct {
	Transport string
	// BytesPerSecond is a prediction, good only for ranking.
	BytesPerSecond float64
	// Unusable, if set, is why it cannot work.
	Unusable string
}

const (
	// enough, in bytes a second, is where processors and storage decide, not transports.
	enough = 10e9 / 8
	// clearlyFaster is what a transport must gain to be put ahead of a preferred one.
	clearlyFaster = 2
	// Within nearPath, RDMA's window is no limit.
	nearPath = 10 * time.Millisecond

	// rcWindow is the packets that a queue pair keeps in flight. It is
	// Soft-RoCE's, and taken as the least of any device.
	rcWindow = 128
	// udPackets a second are what one core is expected to handle.
	udPackets = 200_000
	// quic-go's congestion window is fixed, and its rate bound by the processor.
	quicWindow = 10_000 * 1452
	quicRate   = 2.5e9 / 8
)

// Rank returns all transports, the best first and those that cannot work last.
func Rank(client, server Offer, path Path) []Choice {
	rtt := max(path.RTT, time.Microsecond).Seconds()
	probe := cmp.Or(path.RDMA, &Probe{MTU: min(client.MTU, server.MTU)})
	noRDMA := rdmaObstacle(client, server, probe)
	ceiling := enough
	if noRDMA == "" {
		ceiling = leastKnown(ceiling, float64(client.BitsPerSecond)/8, float64(server.BitsPerSecond)/8)
	}
	// Each loss costs a queue pair a round trip, as it goes back to the lost packet.
	rc := maxPairs * rcWindow * float64(probe.MTU) / rtt / (1 + rcWindow*probe.Loss)
	if path.RTT < nearPath {
		rc = ceiling
	}
	lanes := MaxLanes / rtt
	var usable, unusable []Choice
	for _, c := range []Choice{
		{RDMA, rc, noRDMA},
		{RDMAUD, udPackets * float64(probe.MTU) * (1 - probe.Loss), noRDMA},
		{TCP, leastKnown(ceiling, lanes*float64(client.TCPWindow), lanes*float64(server.TCPWindow)), ""},
		{QUIC, min(quicRate, lanes*quicWindow), cmp.Or(at("client", client.NoQUIC), at("server", server.NoQUIC))},
	} {
		if c.Unusable != "" {
			unusable = append(unusable, Choice{Transport: c.Transport, Unusable: c.Unusable})
			continue
		}
		c.BytesPerSecond = min(c.BytesPerSecond, ceiling)
		usable = append(usable, c)
	}
	return append(byPreference(usable), unusable...)
}

// byPreference takes, again and again, the first that no later one is clearly faster than.
func byPreference(left []Choice) (ranked []Choice) {
	for len(left) > 0 {
		i := 0
		for slices.ContainsFunc(left[i+1:], func(c Choice) bool { return c.BytesPerSecond >= clearlyFaster*left[i].BytesPerSecond }) {
			i++
		}
		ranked = append(ranked, left[i])
		left = slices.Delete(left, i, i+1)
	}
	return ranked
}

func leastKnown(least float64, others ...float64) float64 {
	for _, other := range others {
		if other > 0 {
			least = min(least, other)
		}
	}
	return least
}

func at(end, obstacle string) string {
	if obstacle == "" {
		return ""
	}
	return fmt.Sprintf("at the %s, %s", end, obstacle)
}

func rdmaObstacle(client, server Offer, probe *Probe) string {
	switch {
	case client.NoRDMA != "" || server.NoRDMA != "":
		return cmp.Or(at("client", client.NoRDMA), at("server", server.NoRDMA))
	case client.InfiniBand != server.InfiniBand:
		return "one end is on InfiniBand and the other on RoCE; choose ports of one kind with --rdma-device"
	case probe.MTU == 0 && client.InfiniBand:
		return "no probe crossed; check that both ports are on one fabric and in the default partition"
	case probe.MTU == 0:
		return "no probe crossed; check that UDP port 4791 is open in both directions, without NAT"
	}
	return ""
}
