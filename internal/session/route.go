package session

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"haul/internal/job"
)

// MaxRoutes is the most paths that a session stripes over.
const MaxRoutes = 16

// Route is one way to a server.
type Route struct {
	// Local is the address to send from, if it is valid. Remote is HOST:PORT.
	Local  netip.Addr
	Remote string
}

func (r Route) String() string {
	if r.Local.IsValid() {
		return r.Local.String() + " to " + r.Remote
	}
	return r.Remote
}

// Routes pairs a server's addresses with the local addresses to send from. If there are equally many, it pairs
// them in order, and otherwise it makes every pair. The first route leads to address.
func Routes(address string, via, bind []string) (routes []Route, err error) {
	_, port, _ := net.SplitHostPort(address)
	remotes := []string{address}
	for _, text := range via {
		remote, err := WithPort(text, port)
		if err != nil {
			return nil, &job.Error{Code: job.ErrUsage, Path: text, Cause: "--via " + err.Error(), Remedy: "give HOST or HOST:PORT"}
		}
		remotes = append(remotes, remote)
	}
	locals := make([]netip.Addr, max(len(bind), 1))
	for i, text := range bind {
		locals[i], err = ownAddress(text)
		if err != nil {
			return nil, &job.Error{Code: job.ErrUsage, Path: text, Cause: "--bind is no address of this host", Remedy: "give one that `ip address` shows"}
		}
	}
	for i, remote := range remotes {
		for k, local := range locals {
			if len(locals) != len(remotes) || i == k {
				routes = addRoute(routes, Route{local, remote})
			}
		}
	}
	if len(routes) == 0 || len(routes) > MaxRoutes {
		return nil, &job.Error{Code: job.ErrUsage, Cause: fmt.Sprintf("--via and --bind make %d paths", len(routes)), Remedy: fmt.Sprintf("give 1 to %d, of one IP version each", MaxRoutes)}
	}
	return routes, nil
}

func addRoute(routes []Route, r Route) []Route {
	remote, err := netip.ParseAddrPort(r.Remote)
	if slices.Contains(routes, r) || err == nil && r.Local.IsValid() && remote.Addr().Is4() != r.Local.Is4() {
		return routes
	}
	return append(routes, r)
}

func ownAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		return address, err
	}
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
	if err == nil {
		socket.Close()
	}
	return address.Unmap(), err
}

// WithPort takes HOST or HOST:PORT, and returns HOST:PORT.
func WithPort(text, defaultPort string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), defaultPort
	}
	_, notIP := netip.ParseAddr(host)
	number, err := strconv.ParseUint(port, 10, 16)
	if host == "" || err != nil || number == 0 || notIP != nil && strings.ContainsFunc(host, func(c rune) bool { return c <= ' ' || strings.ContainsRune(":/@,", c) }) {
		return "", fmt.Errorf("%q is no address", text)
	}
	return net.JoinHostPort(host, port), nil
}
