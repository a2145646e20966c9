package server

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/transport/quic"
	"haul/zerocopy"
)

const (
	// Each QUIC port is read by one goroutine, so several spread lanes over the cores.
	defaultQUICPorts = 8
	maxQUICPorts     = 128
)

// listenQUIC fails only for ports that were asked for by number.
func (s *Server) listenQUIC() (err error) {
	asked, at := strings.TrimSpace(s.options.QUICPorts), s.listener.Addr().(*net.TCPAddr)
	if strings.EqualFold(asked, "none") {
		s.sessions.NoQUIC = "QUIC is turned off; start the server with other --quic-ports"
		return nil
	}
	first, count := at.Port, min(defaultQUICPorts, math.MaxUint16+1-at.Port)
	if asked != "" {
		if first, count, err = parsePorts(asked); err != nil {
			return err
		}
	}
	if s.quic, err = quic.Listen(at.IP, at.Zone, first, count); err == nil {
		s.sessions.QUICPorts = s.quic.Ports()
		return nil
	}
	const remedy = "choose other ports with --quic-ports"
	if asked != "" {
		return &job.Error{Code: job.ErrFailed, Cause: "cannot take QUIC: " + err.Error(), Remedy: remedy}
	}
	s.sessions.NoQUIC = fmt.Sprintf("no UDP port is free (%v); %s", err, remedy)
	s.options.Logger.Warn("QUIC is not on offer", "cause", s.sessions.NoQUIC)
	return nil
}

func parsePorts(text string) (first, count int, err error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	a, errA := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	b, errB := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if cmp.Or(errA, errB) != nil || a == 0 || b < a || b-a >= maxQUICPorts {
		return 0, 0, &job.Error{
			Code:   job.ErrUsage,
			Cause:  fmt.Sprintf("--quic-ports %q is no range of up to %d ports", text, maxQUICPorts),
			Remedy: "write one such as 4285-4292, or none",
		}
	}
	return int(a), int(b-a) + 1, nil
}

func (s *Server) advertise() error {
	if len(s.options.Advertise) >= session.MaxRoutes {
		return &job.Error{Code: job.ErrUsage, Cause: "--advertise is given too often", Remedy: fmt.Sprintf("give at most %d addresses", session.MaxRoutes-1)}
	}
	for _, text := range s.options.Advertise {
		address, err := session.WithPort(text, strconv.Itoa(s.listener.Addr().(*net.TCPAddr).Port))
		if err != nil {
			return &job.Error{Code: job.ErrUsage, Cause: "--advertise " + err.Error(), Remedy: "give HOST or HOST:PORT"}
		}
		s.sessions.Advertised = append(s.sessions.Advertised, address)
	}
	return nil
}

func checkRDMADevice(name string) error {
	if name == "" || slices.ContainsFunc(zerocopy.Ports(), func(p zerocopy.Port) bool { return p.Is(name) }) {
		return nil
	}
	return &job.Error{Code: job.ErrUsage, Cause: fmt.Sprintf("there is no RDMA device %q", name), Remedy: "`haul doctor` lists them"}
}
