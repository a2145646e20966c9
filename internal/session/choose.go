package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"haul/internal/job"
	"haul/internal/wire"
	"haul/negotiate"
)

// offerOf is an end's offer as the ranking takes it.
func offerOf(names []string, o *wire.Offer) negotiate.Offer {
	const notOffered = "it is not on offer"
	offer := negotiate.Offer{TCPWindow: o.TCPWindow}
	if r := o.RDMA; r != nil && validMTU(r.MTU) {
		offer.InfiniBand, offer.MTU, offer.BitsPerSecond = r.InfiniBand, r.MTU, r.BitsPerSecond
	} else {
		offer.NoRDMA = cmp.Or(o.NoRDMA, notOffered)
	}
	if !slices.Contains(names, negotiate.QUIC) {
		offer.NoQUIC = cmp.Or(o.NoQUIC, notOffered)
	}
	return offer
}

// hearWelcome runs before any message that follows the server's answer is read.
func (d *dialer) hearWelcome(s *Session, w *wire.Welcome) error {
	if w.Version < 1 || w.Version > wire.Version {
		return job.Violation("it chose version %d, which was not offered", w.Version)
	}
	if d.welcome != nil || (slices.Contains(w.Transports, negotiate.QUIC) && len(w.Offer.QUICPorts) == 0) {
		return job.Violation("its answer to the login is inconsistent")
	}
	d.welcome = w
	s.peerFeatures = w.Features
	d.addAdvertised(w.Offer.Addresses)
	if negotiate.IsRDMA(d.rank(negotiate.Path{RTT: s.rtt})[0].Transport) && s.rdma != nil && s.rdma.prober.Knocked() {
		s.rdma.expect()
	}
	close(d.welcomed)
	return nil
}

// rank returns the transports that the user allows, the best first.
func (d *dialer) rank(path negotiate.Path) []negotiate.Choice {
	ranked := negotiate.Rank(offerOf(d.hello.Transports, &d.hello.Offer), offerOf(d.welcome.Transports, &d.welcome.Offer), path)
	return slices.DeleteFunc(ranked, func(c negotiate.Choice) bool { return d.Transport != "" && c.Transport != d.Transport })
}

// choose puts the job on the best transport that works, beside TCP's lanes and
// without keeping data from them. It fails only if the user named one.
func (d *dialer) choose(ctx context.Context, s *Session) error {
	defer s.rdma.close()
	select {
	case <-d.welcomed:
	case <-ctx.Done():
		return nil
	}
	path := negotiate.Path{RTT: s.rtt}
	if best := d.rank(path)[0]; negotiate.IsRDMA(best.Transport) && best.Unusable == "" {
		var err error
		if path, err = s.rdma.probe(ctx, d.welcome.Offer.RDMA); ctx.Err() != nil {
			return nil
		} else if err != nil {
			d.hello.Offer.RDMA, d.hello.Offer.NoRDMA = nil, err.Error()
		}
	}
	ranked := d.rank(path)
	d.explain(ranked)
	for _, choice := range ranked {
		if !negotiate.IsRDMA(choice.Transport) {
			s.rdma.decline(errors.New("another transport is used"))
		}
		d.trying.Store(&choice.Transport)
		var err error
		switch {
		case choice.Unusable != "":
			err = errors.New(choice.Unusable)
		case choice.Transport == negotiate.TCP:
			return nil
		case choice.Transport == negotiate.QUIC:
			err = d.useQUIC(ctx, s, d.welcome.Offer)
		case s.rdma.closed:
			continue // it has been declined, or has had its one channel
		default:
			err = s.rdma.propose(ctx, d, choice.Transport, path)
		}
		if ctx.Err() != nil {
			return nil
		}
		if d.Transport != "" {
			return cannotUse(d.Transport, err)
		}
		if s.lanes.everOpen(choice.Transport) {
			d.Notice(fellBack(choice.Transport, err))
		} else {
			d.Tuned(fmt.Sprintf("%s is not used: %v", choice.Transport, err))
		}
	}
	return nil
}

// Chosen is the transport that a client has settled on, or empty while that is open. TCP may carry data meanwhile.
func (s *Session) Chosen() string {
	switch name := s.client.trying.Load(); {
	case name == nil:
	case *name == negotiate.TCP: // ssh may stand in for it
		carrier, _ := s.Carrier()
		if carrier == negotiate.SSH {
			return carrier
		}
		return *name
	case s.lanes.everOpen(*name):
		return *name
	}
	return ""
}

func fellBack(name string, why error) string {
	return fmt.Sprintf("%s failed, and the job goes on over tcp: %v", name, why)
}

// explain says why the transports that are preferred to the first are passed over.
func (d *dialer) explain(ranked []negotiate.Choice) {
	fastest := slices.MaxFunc(ranked, func(a, b negotiate.Choice) int { return cmp.Compare(a.BytesPerSecond, b.BytesPerSecond) })
	for _, name := range negotiate.Transports() {
		i := slices.IndexFunc(ranked, func(c negotiate.Choice) bool { return c.Transport == name })
		if i <= 0 {
			return
		}
		if why := ranked[i].Unusable; why == "" {
			d.Tuned(fmt.Sprintf("%s is not used: %s should be clearly faster on this path", name, fastest.Transport))
		} else if name != negotiate.RDMAUD { // RC's reason is UD's too
			d.Tuned(fmt.Sprintf("%s is not used: %s", name, why))
		}
	}
}

// cannotUse is the failure of a transport that the user named. Its cause may end in a remedy.
func cannotUse(name string, err error) error {
	cause, remedy, _ := strings.Cut(err.Error(), "; ")
	if remedy != "" {
		remedy += ", or "
	}
	return &job.Error{Code: job.ErrConnection, Cause: "cannot use " + name + ": " + cause, Remedy: remedy + AnyTransport, Lasting: true}
}

// AnyTransport ends the remedy for a named transport that cannot work.
const AnyTransport = "leave out --transport"

// Obstacle words the failure of a named transport for a user who did not name it.
func Obstacle(err error) string {
	e := *job.AsError(err)
	if remedy, named := strings.CutSuffix(e.Remedy, AnyTransport); named {
		e.Remedy = strings.TrimSuffix(remedy, ", or ")
	}
	if strings.HasPrefix(e.Cause, "cannot use ") {
		_, e.Cause, _ = strings.Cut(e.Cause, ": ")
	}
	return e.Detail()
}
