// Package host reads the settings that bear on this host's speed.
package host

import (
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

// Inspect changes nothing. Local, if valid, is the address from which a peer is reached.
func Inspect(rdma *zerocopy.Host, local netip.Addr) wire.Host {
	h := wire.Host{
		LockedMemory: wire.Unlimited,
		TCPReceive:   tcp.Sysctl("net.ipv4.tcp_rmem"),
		TCPSend:      tcp.Sysctl("net.ipv4.tcp_wmem"),
		UDPReceive:   tcp.Sysctl("net.core.rmem_max"),
		UDPSend:      tcp.Sysctl("net.core.wmem_max"),
		Congestion:   tcp.FarCongestion(),
		Available:    tcp.SysctlWords("net.ipv4.tcp_available_congestion_control"),
		Allowed:      tcp.SysctlWords("net.ipv4.tcp_allowed_congestion_control"),
		Interfaces:   interfaces(local),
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
	for _, p := range zerocopy.Ports() {
		port := wire.HostPort{Name: p.String(), InfiniBand: p.InfiniBand, State: p.State, BitsPerSecond: p.BitsPerSecond}
		if link, err := rdma.Open(local, port.Name); err != nil {
			port.Unusable = err.Error()
		} else {
			port.MTU = link.MTU
			link.Close()
		}
		h.Ports = append(h.Ports, port)
	}
	return h
}

func interfaces(local netip.Addr) (found []wire.HostInterface) {
	all, _ := net.Interfaces()
	for _, i := range all {
		addresses, _ := i.Addrs()
		wanted := slices.ContainsFunc(addresses, func(address net.Addr) bool {
			network, ok := address.(*net.IPNet)
			return ok && (network.IP.Equal(local.AsSlice()) || !local.IsValid() && network.IP.IsGlobalUnicast())
		})
		if wanted && i.Flags&net.FlagUp != 0 {
			text, _ := os.ReadFile("/sys/class/net/" + i.Name + "/speed")
			megabits, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32) // a virtual one has none, or -1
			found = append(found, wire.HostInterface{Name: i.Name, MTU: i.MTU, BitsPerSecond: max(megabits, 0) * 1e6})
		}
	}
	return found
}
