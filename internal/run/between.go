package run

import (
	"cmp"
	"context"
	"sync"

	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/wire"
)

// betweenServers returns the attempt at a job whose two ends are haul servers. Its errors name their locations.
func (o *operation) betweenServers() attemptFunc {
	if o.Relay {
		return o.relay
	}
	if host := o.logins.unattended.Host; host != nil {
		return o.dialFrom(host)
	}
	// The end that could dial the other is asked first in the next attempt too.
	dialer, listener := o.source, o.dest
	return func(ctx context.Context) (job.Summary, *session.Client, error) {
		obstacles := make(map[*endpoint]*job.Error)
		for range 2 {
			summary, s, obstacle, err := o.connectServers(ctx, dialer, listener)
			if obstacle == nil {
				return summary, s, err
			}
			obstacles[dialer] = obstacle
			dialer, listener = listener, dialer
		}
		atSource, atDest := obstacles[o.source], obstacles[o.dest]
		failure := &job.SettingError{
			Code:        job.ErrConnection,
			Cause:       "neither server can dial the other ({0}: {1}; {2}: {3})",
			Remedy:      "have one started with {server.Options.Peers} for the other and able to reach its port",
			Alternative: "send the data through this host with {Relay}",
			Args:        []string{o.source.Host, atSource.Cause, o.dest.Host, atDest.Cause},
		}
		if atSource.Code == job.ErrRefused && atDest.Code == job.ErrRefused {
			failure.Code = job.ErrRefused
		}
		return job.Summary{}, nil, failure
	}
}

// dialBoth logs in at both ends at once. The caller must run or close both sessions.
func (o *operation) dialBoth(ctx context.Context) (source, dest *session.Client, err error) {
	var dialing sync.WaitGroup
	var sourceErr, destErr error
	dialing.Go(func() { source, sourceErr = o.source.dial(ctx) })
	if o.AskPassword != nil { // A user answers one question at a time.
		dialing.Wait()
	}
	dest, destErr = o.dest.dial(ctx)
	dialing.Wait()
	err = cmp.Or(attribute(ctx, o.source.Location, sourceErr), attribute(ctx, o.dest.Location, destErr))
	for _, s := range []*session.Client{source, dest} {
		if err != nil && s != nil {
			s.Close()
		}
	}
	return source, dest, err
}

// connectServers has the listener grant the job, and the dialer run it with that grant.
// It returns an obstacle in place of an error if the dialer could not reach the listener.
func (o *operation) connectServers(ctx context.Context, dialer, listener *endpoint) (summary job.Summary, _ *session.Client, obstacle *job.Error, err error) {
	toDialer, toListener, err := o.dialBoth(ctx)
	if err != nil {
		return summary, nil, nil, err
	}
	if dialer == o.dest {
		toDialer, toListener = toListener, toDialer
	}
	var outcome *wire.Outcome
	granted := false
	err = remote.RequestGrant(ctx, toListener.Session, wire.Request{Spec: *o.spec, Push: listener == o.dest}, o.selection, func(grant wire.Grant) (err error) {
		granted = true
		peer := &wire.Peer{Grant: grant, Addresses: toListener.Addresses(), Transport: o.Transport, Lanes: o.Lanes}
		if host := o.logins.unattended.Host; host != nil && dialer.Host == listener.Host {
			peer.Addresses = host.PeerAddresses // The session's own address is one that only this host knows.
		}
		outcome, err = remote.RunThirdParty(ctx, toDialer.Session, wire.Request{Spec: *o.spec, Push: dialer == o.dest, Peer: peer}, o.selection, o.emit)
		if err == nil && outcome.Error != nil {
			err = &session.PeerError{Err: outcome.Error}
		}
		return err
	})
	switch {
	case !granted:
		toDialer.Close()
		return summary, nil, nil, attribute(ctx, listener.Location, err)
	case outcome == nil:
	case !outcome.Reached && outcome.Error != nil:
		return summary, nil, outcome.Error, nil
	case began(outcome.Summary, err):
		summary = outcome.Summary
		summary.Transport, summary.Lanes, summary.LimitedBy, summary.Paths = outcome.Transport, outcome.Lanes, outcome.LimitedBy, outcome.Paths
	}
	if outcome != nil && outcome.AtPeer {
		return summary, toDialer, nil, attribute(ctx, listener.Location, err)
	}
	return summary, toDialer, nil, attribute(ctx, dialer.Location, err)
}

// relay is an attempt that passes the data through this host.
func (o *operation) relay(ctx context.Context) (summary job.Summary, _ *session.Client, err error) {
	var r remote.Relay
	r.Pool, err = sharedPool()
	if err != nil {
		return summary, nil, err
	}
	from, to, err := o.dialBoth(ctx)
	if err != nil {
		return summary, nil, err
	}
	r.From, r.To, r.OnEvent = from.Session, to.Session, remote.DescribingLink(to, true, o.emit)
	summary, atSource, err := r.Run(ctx, o.spec, o.selection)
	if began(summary, err) {
		summary.Transport, summary.Lanes = to.MainTransport()
		summary.Paths, summary.LimitedBy = append(from.Shares(), to.Shares()...), r.LimitedBy()
	}
	if atSource {
		return summary, from, attribute(ctx, o.source.Location, err)
	}
	return summary, to, attribute(ctx, o.dest.Location, err)
}
