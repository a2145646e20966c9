// Package host reads the settings that bear on this host's speed.
package host

import (
	"errors"
	"maps"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/zerocopy"
)

// errorCounters are those that slow a transfer, under the names of InfiniBand, mlx5 and Soft-RoCE.
var errorCounters = []string{
	// a bad link
	"symbol_error", "link_error_recovery", "link_downed", "port_rcv_errors",
	// lost packets
	"port_xmit_discards", "packet_seq_err", "out_of_sequence", "local_ack_timeout_err", "out_of_seq_request", "rcvd_seq_err", "retry_exceeded_err",
	// a receiver without a buffer
	"out_of_buffer", "rnr_nak_retry_err", "rcvd_rnr_err", "send_rnr_err",
}

// Inspect reads this host's settings, and changes none. local, if valid, is the address from which a peer is reached.
func Inspect(rdma *zerocopy.Host, marking zerocopy.Marking, local netip.Addr) wire.Host {
	ports := zerocopy.Ports()
	h := wire.Host{
		LockedMemory: wire.Unlimited,
		TCPReceive:   tcp.Sysctl("net.ipv4.tcp_rmem"),
		TCPSend:      tcp.Sysctl("net.ipv4.tcp_wmem"),
		UDPReceive:   tcp.Sysctl("net.core.rmem_max"),
		UDPSend:      tcp.Sysctl("net.core.wmem_max"),
		Congestion:   tcp.FarCongestion(),
		Available:    tcp.SysctlWords("net.ipv4.tcp_available_congestion_control"),
		Allowed:      tcp.SysctlWords("net.ipv4.tcp_allowed_congestion_control"),
		Interfaces:   interfaces(local, ports),
	}
	for _, name := range []string{"net.ipv4.tcp_window_scaling", "net.ipv4.tcp_sack", "net.ipv4.tcp_moderate_rcvbuf"} {
		if slices.Equal(tcp.SysctlWords(name), []string{"0"}) {
			h.Disabled = append(h.Disabled, name)
		}
	}
	if limit, limited := zerocopy.MemoryLimit(); limited {
		h.LockedMemory = limit
	}
	var descriptors unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors) // fails only on wrong arguments
	h.Descriptors = int64(min(descriptors.Cur, math.MaxInt64))
	if err := zerocopy.Library(); err != nil {
		h.NoVerbs = err.Error()
	}
	for _, p := range ports {
		port := wire.HostPort{Name: p.String(), InfiniBand: p.InfiniBand, State: p.State, BitsPerSecond: p.BitsPerSecond, Errors: p.Counters()}
		maps.DeleteFunc(port.Errors, func(name string, _ uint64) bool { return !slices.Contains(errorCounters, name) })
		if err := describeUse(&port, rdma, marking, local); err != nil {
			port.Unusable = err.Error()
		}
		h.Ports = append(h.Ports, port)
	}
	return h
}

// describeUse opens a port as a job would, and fills in what that shows.
func describeUse(port *wire.HostPort, rdma *zerocopy.Host, marking zerocopy.Marking, local netip.Addr) error {
	link, err := rdma.Open(local, port.Name)
	if err != nil {
		return err
	}
	defer link.Close()
	marks, err := link.Mark(marking)
	if err != nil {
		return err
	}
	port.MTU = link.MTU
	port.Use = &wire.PortUse{
		Partition: uint16(link.Partition.Key), PartitionIndex: link.Partition.Index,
		TrafficClass: marks.TrafficClass, ServiceLevel: marks.ServiceLevel, ClassSource: marks.Source,
		SharedQueue: link.SharesReceiveQueue(), RelaxedOrdering: link.RelaxedOrdering(),
	}
	queues, err := link.NewRC(zerocopy.RCOptions{Pairs: 1, Receiving: true})
	if err == nil {
		queues.Close()
	} else if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) { // A lack of memory has a finding of its own.
		port.Use.NoRC = err.Error()
	}
	return nil
}

// ipoibAddressSize is that of an IPoIB interface's hardware address.
const ipoibAddressSize = 20

func interfaces(local netip.Addr, ports []zerocopy.Port) (found []wire.HostInterface) {
	all, _ := net.Interfaces()
	for _, i := range all {
		var wanted, roce bool
		addresses, _ := i.Addrs()
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && (network.IP.Equal(local.AsSlice()) || !local.IsValid() && network.IP.IsGlobalUnicast()) {
				ip, _ := netip.AddrFromSlice(network.IP)
				wanted, roce = true, roce || slices.ContainsFunc(ports, func(p zerocopy.Port) bool { return p.Has(ip) })
			}
		}
		if wanted && i.Flags&net.FlagUp != 0 {
			text, _ := os.ReadFile("/sys/class/net/" + i.Name + "/speed")
			megabits, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32) // a virtual one has none, or -1
			found = append(found, wire.HostInterface{
				Name: i.Name, MTU: i.MTU, BitsPerSecond: max(megabits, 0) * 1e6, IPoIB: len(i.HardwareAddr) == ipoibAddressSize, RoCE: roce,
			})
		}
	}
	return found
}
