package perf

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"haul/internal/job"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/zerocopy"
)

// path is the round trip and the rate that a host's settings must sustain.
type path struct {
	rtt            time.Duration
	bytesPerSecond float64
}

var typicalPath = path{100 * time.Millisecond, 10e9 / 8}

func (p path) inFlight() int64 { return int64(p.bytesPerSecond * p.rtt.Seconds()) }

func (p path) String() string {
	return bitRate(8*p.bytesPerSecond) + " at " + p.rtt.Round(10*time.Microsecond).String()
}

func bitRate(bitsPerSecond float64) string { return humanize.SIWithDigits(bitsPerSecond, 1, "bit/s") }
func size(bytes int64) string              { return humanize.IBytes(uint64(max(bytes, 0))) }

// lineRate is the speed of the interface that leads to the peer, in bytes a second, or 0.
func lineRate(h *wire.Host) float64 {
	if len(h.Interfaces) == 0 {
		return 0
	}
	return float64(h.Interfaces[0].BitsPerSecond) / 8
}

// examine returns the findings about one host. It leaves out the topics on which the host reported nothing.
func examine(end string, h *wire.Host, p path) []Finding {
	findings := slices.Concat(rdmaFindings(h), []Finding{
		lockedMemory(h), descriptors(h), tcpBuffers(h, p), tcpOptions(h), udpBuffers(h), congestion(h),
	}, mtuFindings(h))
	for i := range findings {
		findings[i].End = end
	}
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Found == "" })
}

// rdmaFault makes a finding of the reason that a host gives for having no RDMA.
func rdmaFault(lead, reason string) Finding {
	fault := job.ParseDetail(reason)
	return Finding{Topic: "rdma", Found: lead + fault.Cause, Advice: fault.Remedy}
}

func rdmaFindings(h *wire.Host) (findings []Finding) {
	if len(h.Ports) == 0 {
		return []Finding{{Topic: "rdma", Found: "there is no RDMA device"}}
	}
	if h.NoVerbs != "" {
		findings = append(findings, rdmaFault("", h.NoVerbs))
	}
	for _, port := range h.Ports {
		kind := "RoCE"
		if port.InfiniBand {
			kind = "InfiniBand"
		}
		found := fmt.Sprintf("%s is %s, %s, %s", port.Name, port.State, kind, bitRate(float64(port.BitsPerSecond)))
		switch port.Unusable {
		case "":
			findings = append(findings, Finding{Topic: "rdma", Found: fmt.Sprintf("%s, MTU %d", found, port.MTU)})
		case h.NoVerbs:
			findings = append(findings, Finding{Topic: "rdma", Found: found})
		default:
			findings = append(findings, rdmaFault(found+": ", port.Unusable))
		}
		if port.Use != nil {
			findings = append(findings, rdmaPartition(port), rdmaClass(port), rdmaQueues(port), rdmaOrdering(port))
		}
		findings = append(findings, rdmaErrors(port))
	}
	return findings
}

func rdmaPartition(port wire.HostPort) Finding {
	key := zerocopy.PartitionKey(port.Use.Partition)
	if !port.InfiniBand {
		return Finding{}
	}
	f := Finding{Topic: "rdma_partition", Found: fmt.Sprintf("%s uses the key %v at index %d", port.Name, key, port.Use.PartitionIndex)}
	switch {
	case !key.Matches(key):
		f.Found += ", which is no partition"
		f.Advice = "connect to an address on an IPoIB interface, whose partition is then used"
	case key.Full():
		f.Found += ", as a full member"
	default:
		f.Found += ", as a limited member, which reaches only full ones"
	}
	return f
}

// rdmaClass gives no advice, since only the fabric's switches know which class is lossless.
func rdmaClass(port wire.HostPort) Finding {
	use := port.Use
	found := fmt.Sprintf("%s sends with service level %d and traffic class %d", port.Name, use.ServiceLevel, use.TrafficClass)
	if !port.InfiniBand {
		found += fmt.Sprintf(" (DSCP %d)", use.TrafficClass>>2)
	}
	if use.ClassSource != "" {
		found += ", from " + use.ClassSource
	} else if !port.InfiniBand {
		found += ", as none is set; a fabric whose lossless class is another needs --rdma-traffic-class"
	}
	return Finding{Topic: "rdma_class", Found: found}
}

func rdmaQueues(port wire.HostPort) Finding {
	found := "RC with a shared receive queue"
	if port.Use.NoRC != "" {
		found = fmt.Sprintf("no RC (%s), so jobs try UD", port.Use.NoRC)
	} else if !port.Use.SharedQueue {
		found = "RC with a receive queue for each pair, and no shared one"
	}
	return Finding{Topic: "rdma_queues", Found: port.Name + " has " + found}
}

func rdmaOrdering(port wire.HostPort) Finding {
	if port.Use.RelaxedOrdering {
		return Finding{Topic: "rdma_ordering", Found: port.Name + " is asked for relaxed ordering, which holds if the kernel and the card have it"}
	}
	return Finding{
		Topic: "rdma_ordering", Found: port.Name + " keeps strict ordering, as its library does not take relaxed ordering",
		Advice: "install rdma-core 28 or later, which may be faster",
	}
}

// rdmaErrors gives no advice, since the counts may be old, or another program's.
func rdmaErrors(port wire.HostPort) Finding {
	if len(port.Errors) == 0 {
		return Finding{}
	}
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(port.Errors)) {
		if n := port.Errors[name]; n > 0 {
			counts = append(counts, fmt.Sprintf("%s %d", name, n))
		}
	}
	return Finding{Topic: "rdma_errors", Found: port.Name + " has counted " + cmp.Or(strings.Join(counts, ", "), "none")}
}

// enoughLocked is twice the blocks of the deepest channel, since a channel reserves at most half of the free locked
// memory.
const enoughLocked, leastLocked = 640 << 20, 2 << 20

func lockedMemory(h *wire.Host) Finding {
	f := Finding{Topic: "locked_memory", Found: "unlimited"}
	switch {
	case h.LockedMemory == wire.Unlimited:
	case len(h.Ports) == 0:
		f.Found = size(h.LockedMemory) + ", which only RDMA would need"
	case h.LockedMemory < enoughLocked:
		f.Found = size(h.LockedMemory) + ", which bounds RDMA's blocks in flight"
		if h.LockedMemory < leastLocked {
			f.Found = size(h.LockedMemory) + ", which is too little for RDMA"
		}
		f.Advice = "put `* - memlock unlimited` in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the systemd unit"
	default:
		f.Found = size(h.LockedMemory)
	}
	return f
}

// enoughDescriptors leaves a job's lanes, directories and staged files room beside other jobs'.
const enoughDescriptors = 4000

func descriptors(h *wire.Host) Finding {
	f := Finding{Topic: "descriptors", Found: fmt.Sprintf("%d open files", h.Descriptors)}
	if h.Descriptors < enoughDescriptors {
		f.Found += ", so small files are flushed in smaller batches"
		f.Advice = "put `* - nofile 65536` in /etc/security/limits.conf, or LimitNOFILE=65536 in the systemd unit"
	}
	return f
}

// maxTCPBuffer is the most that a window can use.
const maxTCPBuffer = 1 << 30

// tcpBuffers checks that the lanes which a job opens at its start can fill the path. The kernel uses half of each
// buffer for bookkeeping.
func tcpBuffers(h *wire.Host, p path) Finding {
	least := min(h.TCPReceive, h.TCPSend)
	if least <= 0 {
		return Finding{}
	}
	f := Finding{Topic: "tcp_buffers", Found: fmt.Sprintf("up to %s to receive and %s to send", size(h.TCPReceive), size(h.TCPSend))}
	need := min(2*p.inFlight()/int64(negotiate.InitialLanes(p.rtt)), maxTCPBuffer)
	if least >= need {
		f.Found += ", enough for " + p.String()
		return f
	}
	f.Found += fmt.Sprintf(", so %v needs %d lanes", p, (2*p.inFlight()+least-1)/least)
	want := int64(1) << bits.Len64(uint64(need-1))
	var settings []string
	if h.TCPReceive < want {
		settings = append(settings, fmt.Sprintf("net.ipv4.tcp_rmem='4096 131072 %d'", want))
	}
	if h.TCPSend < want {
		settings = append(settings, fmt.Sprintf("net.ipv4.tcp_wmem='4096 16384 %d'", want))
	}
	f.Advice = "sysctl -w " + strings.Join(settings, " ")
	return f
}

func tcpOptions(h *wire.Host) Finding {
	if len(h.Disabled) == 0 {
		return Finding{}
	}
	return Finding{
		Topic: "tcp_options", Found: "a long path needs what is turned off: " + strings.Join(h.Disabled, ", "),
		Advice: "sysctl -w " + strings.Join(h.Disabled, "=1 ") + "=1",
	}
}

// quicBuffer is what quic-go asks for in each direction.
const quicBuffer = 7 << 20

func udpBuffers(h *wire.Host) Finding {
	if h.UDPReceive <= 0 {
		return Finding{}
	}
	f := Finding{Topic: "udp_buffers", Found: fmt.Sprintf("up to %s to receive and %s to send", size(h.UDPReceive), size(h.UDPSend))}
	if min(h.UDPReceive, h.UDPSend) < quicBuffer {
		f.Found += ", which slows QUIC for any user but root, and may slow UDP"
		f.Advice = fmt.Sprintf("sysctl -w net.core.rmem_max=%d net.core.wmem_max=%d", max(h.UDPReceive, quicBuffer), max(h.UDPSend, quicBuffer))
	}
	return f
}

func congestion(h *wire.Host) Finding {
	if len(h.Available) == 0 {
		return Finding{}
	}
	f := Finding{Topic: "congestion_control", Found: fmt.Sprintf("lanes send with %s; the kernel has %s, and lets any user choose %s",
		h.Congestion, strings.Join(h.Available, " "), cmp.Or(strings.Join(h.Allowed, " "), "those that the host allows"))}
	if h.Congestion == tcp.BBR {
		return f
	}
	f.Found += "; BBR would keep its rate under loss"
	f.Advice = "sysctl -w net.ipv4.tcp_allowed_congestion_control='" + strings.Join(append(slices.Clone(h.Allowed), tcp.BBR), " ") + "'"
	if !slices.Contains(h.Available, tcp.BBR) {
		f.Advice = "modprobe tcp_bbr && " + f.Advice
	}
	return f
}

const (
	jumboMTU = 9000
	// From fastLine bits a second on, the cost of each packet matters.
	fastLine = 10e9
)

func mtuFindings(h *wire.Host) (findings []Finding) {
	for _, i := range h.Interfaces {
		f := Finding{Topic: "mtu", Found: fmt.Sprintf("%s has %d", i.Name, i.MTU)}
		if i.BitsPerSecond > 0 {
			f.Found += ", at " + bitRate(float64(i.BitsPerSecond))
		}
		// IPoIB's MTU follows its fabric's, and does not bind RDMA.
		if i.MTU < jumboMTU && !i.IPoIB && (i.BitsPerSecond >= fastLine || i.RoCE) {
			f.Advice = fmt.Sprintf("if every hop takes jumbo frames, ip link set %s mtu %d", i.Name, jumboMTU)
		}
		findings = append(findings, f)
	}
	return findings
}
