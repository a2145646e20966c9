package access

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Peers are the third hosts that a server may exchange data with: names, addresses or networks.
type Peers []string

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]*$`)

// CheckPeer refuses text that is not a host name, an address or a network.
func CheckPeer(text string) error {
	if _, ok := network(text); !ok && !hostName.MatchString(text) {
		return fmt.Errorf("%q is no host name, address or network", text)
	}
	return nil
}

func network(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}

// Allow reports whether an address is a peer's. Names are looked up each time, as their addresses change.
func (p Peers) Allow(ctx context.Context, address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	return slices.ContainsFunc(p, func(peer string) bool {
		if prefix, ok := network(peer); ok {
			return prefix.Contains(address)
		}
		found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", peer) // a name without addresses allows none
		return slices.ContainsFunc(found, func(a netip.Addr) bool { return a.Unmap() == address })
	})
}
