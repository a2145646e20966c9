package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/transport/drivers"
	"haul/internal/wire"
)

// RunThirdParty has a server dial the request's peer and run the job with it. It runs the session to its end.
func RunThirdParty(ctx context.Context, s *session.Session, request wire.Request, selection *filter.Selection, onEvent func(job.Event)) (*wire.Outcome, error) {
	return askFor(ctx, s, &request, selection, func(m *wire.Message) *wire.Outcome {
		if m.Report != nil {
			forwardEvents(m.Report.Events, onEvent)
		}
		return m.Outcome
	})
}

// forwardEvents passes a server's events on to the user, except those that a server may not send or that are malformed.
func forwardEvents(events []job.Event, onEvent func(job.Event)) {
	for _, event := range events {
		if event.IsFromReceiver() || event.Type == job.Tuned || event.Type == job.Confirmed {
			onEvent(event)
		}
	}
}

// DescribingLink returns a function that adds what a session knows of its link to each report of progress, and calls onEvent.
func DescribingLink(s *session.Client, sending bool, onEvent func(job.Event)) func(job.Event) {
	return func(e job.Event) {
		if e.Interim != nil {
			transport, _ := s.MainTransport()
			e.Interim = &job.Interim{Counts: e.Interim.Counts, LimitedBy: s.LimitedBy(sending), Transport: transport}
		}
		onEvent(e)
	}
}

// serveWithPeer dials the other server of a third-party job, runs the job with it, and reports to the client.
func (site *Site) serveWithPeer(ctx context.Context, client *session.Session, request *wire.Request) (failure error) {
	reply(client, func() (*wire.Message, error) {
		report := func(e job.Event) { _ = client.Send(&wire.Message{Report: &wire.Report{Events: []job.Event{e}}}) }
		outcome := new(wire.Outcome)
		var s *session.Client
		s, failure = site.dial(ctx, request, client.Clear(), report)
		if failure == nil {
			failure = site.runEndWithPeer(ctx, s.Session, request, DescribingLink(s, !request.Push, report))
			outcome.Reached, outcome.Summary, outcome.LimitedBy, outcome.Paths = true, site.summary, s.LimitedBy(!request.Push), s.Shares()
			outcome.Transport, outcome.Lanes = s.MainTransport()
		}
		_, outcome.AtPeer = errors.AsType[*session.PeerError](failure)
		if outcome.AtPeer || !outcome.Reached && failure != nil {
			outcome.Error = job.AsError(failure)
		} else if failure != nil {
			outcome.Error = new(site.outward(*job.AsError(failure)))
		}
		return &wire.Message{Outcome: outcome}, nil
	})
	return failure
}

// dial tries each of the peer's addresses that this server may dial.
func (site *Site) dial(ctx context.Context, request *wire.Request, clear bool, report func(job.Event)) (s *session.Client, err error) {
	peer := request.Peer
	if err := drivers.CheckLink(peer.Transport, peer.Lanes); err != nil {
		return nil, err
	}
	o := session.DialOptions{
		Clear: clear, Lanes: peer.Lanes, Transport: peer.Transport,
		Drivers: drivers.New(drivers.Config{RDMA: site.RDMA, RDMADevice: site.RDMADevice, RDMAMarking: site.RDMAMarking}),
		Notice:  func(text string) { report(job.Event{Type: job.Notice, Detail: text}) },
		Tuned:   func(text string) { report(job.Event{Type: job.Tuned, Detail: text}) },
	}
	if !request.Spec.Writes() {
		o.Lanes = session.NoLanes
	}
	allowed, advertised, err := site.allowedRoutes(ctx, peer.Addresses)
	for _, route := range allowed {
		o.Routes = append([]session.Route{route}, slices.DeleteFunc(slices.Clone(advertised), func(r session.Route) bool { return r == route })...)
		s, err = session.DialGranted(ctx, o, peer.Grant)
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return s, err
}

// allowedRoutes resolves addresses, so that the addresses which are dialled are the ones that were checked. advertised has
// one route for each address after the first. The error is never nil: it is the reason to give if all is empty.
func (site *Site) allowedRoutes(ctx context.Context, addresses []string) (all, advertised []session.Route, err error) {
	if len(addresses) == 0 || len(addresses) > session.MaxRoutes {
		return nil, nil, job.Violation("it gave its peer %d addresses", len(addresses))
	}
	refusal := &job.Error{Code: job.ErrRefused, Cause: fmt.Sprintf("%s is not on its --peer list", addresses[0])}
	if len(site.Peers) == 0 {
		return nil, nil, refusal
	}
	for i, address := range addresses {
		host, port, _ := net.SplitHostPort(address)
		found, lookupErr := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if lookupErr != nil && i == 0 {
			err = &job.Error{Code: job.ErrConnection, Cause: fmt.Sprintf("it cannot look up %s: %s", host, session.Reason(lookupErr))}
		}
		for k, ip := range slices.DeleteFunc(found, func(ip netip.Addr) bool { return !site.AllowPeer(ctx, ip) }) {
			route := session.Route{Remote: net.JoinHostPort(ip.Unmap().String(), port)}
			if !slices.Contains(all, route) && len(all) < session.MaxRoutes {
				all = append(all, route)
				if i > 0 && k == 0 {
					advertised = append(advertised, route)
				}
			}
		}
	}
	return all, advertised, cmp.Or(err, error(refusal))
}
