package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/transport/drivers"
	"haul/internal/wire"
)

// RunThirdParty has a server dial the request's peer and run the job with it. It runs the session to its end.
func RunThirdParty(ctx context.Context, s *session.Session, request wire.Request, selection *filter.Selection, onEvent func(job.Event)) (outcome *wire.Outcome, err error) {
	err = s.Run(ctx, func(context.Context) error {
		err := ask(s, &request, selection)
		for err == nil && outcome == nil {
			var m *wire.Message
			if m, err = s.Receive(); err != nil {
				break
			}
			if outcome = m.Outcome; m.Report != nil {
				passOn(m.Report.Events, onEvent)
			}
		}
		return err
	})
	return outcome, err
}

func passOn(events []job.Event, onEvent func(job.Event)) {
	for _, event := range events {
		if (event.Type <= job.Tuned || event.Type == job.Confirmed) && (event.Type != job.Progressed || event.Progress != nil) {
			onEvent(event)
		}
	}
}

// serveWithPeer runs a job as its peer's client, and tells its own client how that goes.
func (site *Site) serveWithPeer(ctx context.Context, client *session.Session, request *wire.Request, selection *filter.Selection) (summary job.Summary, failure error) {
	_ = answer(client, func() (*wire.Message, error) {
		tell := func(e job.Event) { _ = client.Send(&wire.Message{Report: &wire.Report{Events: []job.Event{e}}}) }
		outcome := new(wire.Outcome)
		var s *session.Client
		if s, failure = site.dial(ctx, request, client.Clear(), tell); failure == nil {
			s.Outward = site.outward
			site.peer.Store(s.Session)
			failure = s.Run(ctx, func(ctx context.Context) (err error) {
				j := engine.Job{Spec: &request.Spec, Session: s.Session, Pool: site.Pool, Throttle: site.Throttle, OnEvent: tell}
				summary, err = site.carry(ctx, j, request.Push, selection)
				return err
			})
			outcome.Reached, outcome.Summary, outcome.LimitedBy, outcome.Paths = true, summary, s.LimitedBy(!request.Push), s.Shares()
			outcome.Transport, outcome.Lanes = s.MainTransport()
		}
		if _, outcome.AtPeer = errors.AsType[*session.PeerError](failure); outcome.AtPeer || !outcome.Reached && failure != nil {
			outcome.Error = job.AsError(failure)
		} else if failure != nil {
			outcome.Error = new(site.outward(*job.AsError(failure)))
		}
		return &wire.Message{Outcome: outcome}, nil
	})
	return summary, failure
}

// dial tries each of the peer's addresses that this server may dial.
func (site *Site) dial(ctx context.Context, request *wire.Request, clear bool, tell func(job.Event)) (s *session.Client, err error) {
	peer := request.Peer
	if err := drivers.CheckLink(peer.Transport, peer.Lanes); err != nil {
		return nil, err
	}
	o := session.DialOptions{
		Clear: clear, Lanes: peer.Lanes, Transport: peer.Transport, Drivers: drivers.New(drivers.Config{RDMA: site.RDMA, RDMADevice: site.RDMADevice}),
		Notice: func(text string) { tell(job.Event{Type: job.Notice, Detail: text}) },
		Tuned:  func(text string) { tell(job.Event{Type: job.Tuned, Detail: text}) },
	}
	if !request.Spec.Writes() {
		o.Lanes = session.NoLanes
	}
	allowed, advertised, err := site.allowedRoutes(ctx, peer.Addresses)
	for _, route := range allowed {
		o.Routes = append([]session.Route{route}, slices.DeleteFunc(slices.Clone(advertised), func(r session.Route) bool { return r == route })...)
		if s, err = session.DialGranted(ctx, o, peer.Grant); err == nil || ctx.Err() != nil {
			break
		}
	}
	return s, err
}

// allowedRoutes resolves addresses, so that what is checked is what is dialled. Advertised has one
// route for each address after the first. The error says why there is none, if there is none.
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
				if all = append(all, route); i > 0 && k == 0 {
					advertised = append(advertised, route)
				}
			}
		}
	}
	return all, advertised, cmp.Or(err, error(refusal))
}
