package client

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/wire"
)

// between is a job whose two ends are servers. Its errors name their locations.
type between struct {
	*transfer
	// ends are the source's and the destination's.
	ends [2]*transfer
	// dialling is the end that is asked first to dial the other.
	dialling int
}

const orRelay = ", or send the data through this host with --relay"

func checkBetween(source, dest Location, o *Options) error {
	switch both := source.Host != "" && dest.Host != ""; {
	case !both && o.Relay:
		return usage("--relay is for a job between two servers", "leave it out")
	case !both:
	case source.isFTP() || dest.isFTP():
		return usage("a job between two servers needs haul at both", "run haul at one of the two sites")
	case len(o.Via)+len(o.Bind) > 0:
		return usage("--via and --bind are for a job with one server", "leave them out, and have the servers advertise their addresses")
	case o.Transport == SSH && (!o.Relay || source.Scheme != dest.Scheme):
		return usage("between two servers, --transport ssh needs --relay and two locations such as host:path", "leave it out")
	}
	return nil
}

func newBetween(t *transfer, source, dest Location) *between {
	b := &between{transfer: t}
	for i, far := range []Location{source, dest} {
		o := *t.options
		if o.OnEvent = t.emit; i == 0 && o.originCredentials != nil {
			o.Credentials = *o.originCredentials
		}
		b.ends[i] = &transfer{options: &o, far: far, push: i == 1, laneless: !o.Relay}
	}
	return b
}

func (b *between) attempt(ctx context.Context) (summary Summary, s *session.Session, err error) {
	if b.options.Relay {
		return b.relay(ctx)
	}
	var obstacles [2]*Error
	for range b.ends {
		if summary, s, obstacles[b.dialling], err = b.direct(ctx); obstacles[b.dialling] == nil {
			return summary, s, err
		}
		b.dialling = 1 - b.dialling
	}
	failure := &Error{
		Code: ErrConnection,
		Cause: fmt.Sprintf("neither server can dial the other (%s: %s; %s: %s)",
			b.ends[0].far.Host, obstacles[0].Cause, b.ends[1].far.Host, obstacles[1].Cause),
		Remedy: "have one started with --peer for the other and able to reach its port" + orRelay,
	}
	if obstacles[0].Code == ErrRefused && obstacles[1].Code == ErrRefused {
		failure.Code = ErrRefused
	}
	return summary, nil, failure
}

// dialBoth logs in at both ends at once. The caller must run both sessions.
func (b *between) dialBoth(ctx context.Context) (sessions [2]*session.Session, err error) {
	var both sync.WaitGroup
	var failures [2]error
	for i, end := range b.ends {
		end.spec = b.spec
		both.Go(func() { sessions[i], failures[i] = end.dial(ctx) })
		if b.options.AskPassword != nil { // a user answers one question at a time
			both.Wait()
		}
	}
	both.Wait()
	err = cmp.Or(blame(ctx, b.ends[0].far, failures[0]), blame(ctx, b.ends[1].far, failures[1]))
	for _, s := range sessions {
		if err != nil && s != nil {
			s.Close()
		}
	}
	return sessions, err
}

// direct has one end grant the job, and the other dial it. An obstacle is why that could not.
func (b *between) direct(ctx context.Context) (summary Summary, _ *session.Session, obstacle *Error, err error) {
	sessions, err := b.dialBoth(ctx)
	if err != nil {
		return summary, nil, nil, err
	}
	dialler, lender := b.ends[b.dialling], b.ends[1-b.dialling]
	dialling, lending := sessions[b.dialling], sessions[1-b.dialling]
	var outcome *wire.Outcome
	blamed := lender
	err = remote.Lend(ctx, lending, wire.Request{Spec: *b.spec, Push: lender.push}, b.selection, func(grant wire.Grant) (err error) {
		blamed = dialler
		peer := &wire.Peer{Grant: grant, Addresses: lending.Addresses(), Transport: b.options.Transport, Lanes: b.options.Lanes}
		outcome, err = remote.Commission(ctx, dialling, wire.Request{Spec: *b.spec, Push: dialler.push, Peer: peer}, b.selection, b.emit)
		if err == nil && outcome.Error != nil {
			err = &session.PeerError{Err: outcome.Error}
		}
		return err
	})
	switch {
	case blamed == lender:
		dialling.Close()
		dialling = nil
	case outcome == nil:
	case !outcome.Reached && outcome.Error != nil:
		return summary, nil, outcome.Error, nil
	case began(outcome.Summary, err):
		summary = outcome.Summary
		summary.Transport, summary.Lanes, summary.LimitedBy, summary.Paths = outcome.Transport, outcome.Lanes, outcome.LimitedBy, outcome.Paths
	}
	if outcome != nil && outcome.AtPeer {
		blamed = lender
	}
	return summary, dialling, nil, blame(ctx, blamed.far, err)
}

func (b *between) relay(ctx context.Context) (summary Summary, _ *session.Session, err error) {
	r := remote.Relay{OnEvent: b.emit}
	if r.Pool, err = sharedPool(); err != nil {
		return summary, nil, err
	}
	sessions, err := b.dialBoth(ctx)
	if err != nil {
		return summary, nil, err
	}
	r.From, r.To = sessions[0], sessions[1]
	summary, atSource, err := r.Run(ctx, b.spec, b.selection)
	if began(summary, err) {
		summary.Transport, summary.Lanes = r.To.Carrier()
		summary.Paths, summary.LimitedBy = append(r.From.Shares(), r.To.Shares()...), r.LimitedBy()
	}
	if atSource {
		return summary, r.From, blame(ctx, b.ends[0].far, err)
	}
	return summary, r.To, blame(ctx, b.ends[1].far, err)
}
