package server

import (
	"net"
	"slices"

	"haul/internal/config"
)

// hostsOf returns the names and addresses at which clients may reach a server, as far as it can tell.
func hostsOf(settings *config.Settings, listening net.Addr) (hosts []string) {
	for _, address := range append([]string{settings.Listen}, settings.Network.At(1).Advertise...) {
		host, _, _ := net.SplitHostPort(address)
		hosts = append(hosts, host)
	}
	if settings.PublicAddress.IsValid() {
		hosts = append(hosts, settings.PublicAddress.String())
	}
	bound := listening.(*net.TCPAddr).IP
	hosts = append(hosts, bound.String())
	if bound.IsUnspecified() {
		own, _ := net.InterfaceAddrs() // Without them, the certificate still names the host.
		for _, address := range own {
			if network, ok := address.(*net.IPNet); ok && !network.IP.IsLinkLocalUnicast() {
				hosts = append(hosts, network.IP.String())
			}
		}
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() })
	slices.Sort(hosts) // The same addresses then give the same certificate.
	return hosts
}
