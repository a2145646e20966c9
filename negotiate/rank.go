package negotiate

import (
	"cmp"
	"slices"
	"time"
)

// The names of the transports.
const (
	RDMA   = "rdma"
	RDMAUD = "rdma-ud"
	TCP    = "tcp"
	QUIC   = "quic"
	UDP    = "udp"
)

// SSH carries data only where no other transport can, so it is not ranked.
const SSH = "ssh"

// IsRDMA reports whether a transport is RDMA or RDMAUD.
func IsRDMA(transport string) bool { return transport == RDMA || transport == RDMAUD }

// MaxRTT limits the round trip that a peer may claim, since timeouts and windows grow with it.
const MaxRTT = 5 * time.Second

// RDMAPort describes one end's RDMA port.
type RDMAPort struct {
	// Unusable, if set, says why this end offers no RDMA.
	Unusable   string
	InfiniBand bool
	MTU        int
	Limits
}

// Path is what has been measured between two RDMA ports.
type Path struct {
	RTT time.Duration
	// Probe is nil until the path has been probed. Until then it is assumed to work.
	Probe *Probe
}

// Choice is the prediction for one transport.
type Choice struct {
	Transport string
	// BytesPerSecond is only good enough for ranking.
	BytesPerSecond float64
	// LinkRate, unless 0, is the speed of the slower network port in bytes a second. It limits all transports.
	LinkRate float64
	// Unusable, if set, says why the transport cannot work.
	Unusable string
}

// Probe is the result of sending datagrams over RDMA and back.
type Probe struct {
	// MTU is the largest that crossed, or 0 if none did.
	MTU int
	// Loss is the share of those that was lost, in one direction.
	Loss float64
}

const (
	// ampleRate is the rate, in bytes a second, that is assumed of a link whose ports do not say theirs.
	ampleRate = 10e9 / 8
	// tcpRate is what the processors are expected to allow TLS over TCP.
	tcpRate = 40e9 / 8
	// clearlyFaster is what a transport must gain to be put ahead of a preferred one.
	clearlyFaster = 2

	// udPackets a second are what one core is expected to handle, and udCores how many are expected to be free for that.
	udPackets, udCores = 200_000, 4
	// quic-go's congestion window is fixed, and its rate is limited by the processor.
	quicWindow = 10_000 * 1452
	quicRate   = 2.5e9 / 8
)

func seconds(rtt time.Duration) float64 { return max(rtt, time.Microsecond).Seconds() }

// PredictTCP takes the most bytes that one connection may have in flight at each end, or 0 where that is unknown.
func PredictTCP(rtt time.Duration, clientWindow, serverWindow int64) Choice {
	windows := MaxLanes / seconds(rtt)
	return Choice{Transport: TCP, BytesPerSecond: leastKnown(tcpRate, windows*float64(clientWindow), windows*float64(serverWindow))}
}

// PredictQUIC returns the prediction for QUIC.
func PredictQUIC(rtt time.Duration) Choice {
	return Choice{Transport: QUIC, BytesPerSecond: min(quicRate, MaxLanes/seconds(rtt)*quicWindow)}
}

// PredictRDMA returns the predictions for RC and for UD, each with the plan that it would get.
func PredictRDMA(client, server RDMAPort, path Path) []Choice {
	probe := cmp.Or(path.Probe, &Probe{MTU: min(client.MTU, server.MTU)})
	limits, unusable := client.With(server.Limits), rdmaObstacle(client, server, probe)
	rc := Choice{Transport: RDMA, LinkRate: limits.rate(), Unusable: unusable}
	ud := Choice{Transport: RDMAUD, LinkRate: limits.rate(), Unusable: unusable}
	if unusable == "" {
		rc.BytesPerSecond, ud.BytesPerSecond = predictRC(limits, path.RTT, probe), predictUD(limits, path.RTT, probe)
	}
	return []Choice{rc, ud}
}

func predictRC(limits Limits, rtt time.Duration, probe *Probe) float64 {
	plan, mtu := PlanRDMA(RDMA, limits, rtt, probe.MTU, 0), float64(probe.MTU)
	// A pair may use the whole port while the others recover from a loss.
	perPacket := mtu / limits.rate()
	if plan.Window > 0 {
		perPacket = max(perPacket, seconds(rtt)/float64(plan.Window))
	}
	// Each loss costs a queue pair a round trip, because it goes back to the lost packet.
	// If the report of that loss is lost too, or the repeat, the pair waits for its timeout, however near the peer is.
	perPacket += probe.Loss*seconds(rtt) + 2*probe.Loss*probe.Loss*plan.Timeout.Seconds()
	return min(float64(plan.Lanes)*mtu/perPacket, limits.memoryRate(plan, rtt))
}

func predictUD(limits Limits, rtt time.Duration, probe *Probe) float64 {
	plan := PlanRDMA(RDMAUD, limits, rtt, probe.MTU, 0)
	rate := min(float64(min(plan.Lanes, udCores))*udPackets*float64(probe.MTU), limits.rate())
	return min(rate*(1-probe.Loss), limits.memoryRate(plan, rtt))
}

// memoryRate is the most that a channel's slots can carry, as each is used once in a round trip at best.
func (l Limits) memoryRate(plan Plan, rtt time.Duration) float64 {
	return float64(leastKnown(plan.Depth, l.Blocks)) * blockBytes / seconds(rtt)
}

// Rank takes choices in the order of preference, and returns them with the best first and the unusable ones last.
// A transport moves ahead of a preferred one only if it should be twice as fast.
func Rank(choices []Choice) []Choice {
	var ceiling float64
	var usable, unusable []Choice
	for _, c := range choices {
		if c.Unusable != "" {
			unusable = append(unusable, Choice{Transport: c.Transport, Unusable: c.Unusable})
			continue
		}
		ceiling = leastKnown(ceiling, c.LinkRate)
		usable = append(usable, c)
	}
	for i := range usable {
		usable[i].BytesPerSecond = min(usable[i].BytesPerSecond, cmp.Or(ceiling, ampleRate))
	}
	return append(byPreference(usable), unusable...)
}

// byPreference repeatedly takes the first choice that no later one is clearly faster than.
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

// leastKnown returns the least of the values that are above 0, or 0 if none is.
func leastKnown[T int | int64 | float64](values ...T) (least T) {
	for _, value := range values {
		if value > 0 && (least == 0 || value < least) {
			least = value
		}
	}
	return least
}

func rdmaObstacle(client, server RDMAPort, probe *Probe) string {
	switch {
	case client.Unusable != "":
		return "at the client, " + client.Unusable
	case server.Unusable != "":
		return "at the server, " + server.Unusable
	case client.InfiniBand != server.InfiniBand:
		return "one end is on InfiniBand and the other on RoCE; choose ports of one kind with --rdma-device"
	case probe.MTU == 0 && client.InfiniBand:
		return "no probe crossed; check that both ports are on one fabric and in one partition, which `haul doctor` shows"
	case probe.MTU == 0:
		return "no probe crossed; check that UDP port 4791 is open in both directions, without NAT"
	}
	return ""
}
