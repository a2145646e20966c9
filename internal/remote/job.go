// Package remote has both halves of each request that a client makes of a server. The client's halves are
// exported functions, each of which runs a session to its end. Site.Serve finds the server's half in the table kinds.
package remote

import (
	"context"

	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
)

// Push has the server receive a job from source. It runs the session to its end.
func Push(ctx context.Context, j engine.Job, source storage.Source) (summary job.Summary, err error) {
	request := &wire.Request{Spec: *j.Spec, Push: true, Streams: source.Caps().Streaming.Streams > 0}
	err = ask(ctx, j.Session, request, nil, func(ctx context.Context) error {
		summary = Send(ctx, j, source)
		return nil
	})
	return summary, err
}

// Pull has the server send a job to dest. It runs the session to its end.
func Pull(ctx context.Context, j engine.Job, dest storage.WriteFS, selection *filter.Selection) (summary job.Summary, err error) {
	request := &wire.Request{Spec: *j.Spec, Streams: dest.Caps().Streaming.NeedsFeature()}
	err = ask(ctx, j.Session, request, selection, func(ctx context.Context) error {
		summary = Receive(ctx, j, dest, selection)
		return nil
	})
	return summary, err
}

// isThirdParty reports whether the other end of a job is a server, and not the client that asks for it.
func isThirdParty(r *wire.Request) bool { return r.Grant || r.Peer != nil }

// serveJob runs this server's end of a job or a listing, with the client or with another server.
func (site *Site) serveJob(ctx context.Context, s *session.Session, r *wire.Request) error {
	// A destination gets the selection only when it must hold another server to it.
	if err := site.receiveSelection(s, r.Spec.Selected && (isThirdParty(r) || !r.Push)); err != nil {
		return err
	}
	site.pairing = isThirdParty(r)
	switch {
	case r.Grant:
		return site.grant(ctx, s, r)
	case r.Peer != nil:
		return site.serveWithPeer(ctx, s, r)
	}
	return site.runEnd(ctx, s, r, nil)
}

// runEnd sends, receives or lists on a session that is running. onEvent may be nil.
func (site *Site) runEnd(ctx context.Context, s *session.Session, r *wire.Request, onEvent func(job.Event)) error {
	j := engine.Job{Spec: &r.Spec, Session: s, Pool: site.Pool, Throttle: site.Throttle, OnEvent: onEvent}
	if r.Push {
		dest, err := site.export.OpenDest(ctx, j.Spec, site.mount.Load().Privileged)
		if err != nil {
			return err
		}
		defer dest.Close()
		j.WriteOnly = !mayRead(site.mount.Load())
		site.summary = Receive(ctx, j, dest, site.selection)
		return nil
	}
	source, err := OpenSource(ctx, site.export, j.Spec, site.selection)
	if err != nil {
		return err
	}
	defer source.Close()
	if j.Spec.Mode == job.List {
		serveList(ctx, s, source)
	} else {
		site.summary = Send(ctx, j, source)
	}
	return nil
}

// runEndWithPeer runs the session with the other server of a third-party job.
func (site *Site) runEndWithPeer(ctx context.Context, peer *session.Session, r *wire.Request, onEvent func(job.Event)) error {
	peer.Outward = site.outward
	site.peer.Store(peer)
	return peer.Run(ctx, func(ctx context.Context) error { return site.runEnd(ctx, peer, r, onEvent) })
}
