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
	err = j.Session.Run(ctx, func(ctx context.Context) error {
		request := &wire.Request{Spec: *j.Spec, Push: true, Streams: source.Caps().Streaming.Streams > 0}
		if err := sendRequest(j.Session, request, nil); err != nil {
			return err
		}
		summary = Send(ctx, j, source)
		return nil
	})
	return summary, err
}

// Pull has the server send a job to dest. It runs the session to its end.
func Pull(ctx context.Context, j engine.Job, dest storage.WriteFS, selection *filter.Selection) (summary job.Summary, err error) {
	err = j.Session.Run(ctx, func(ctx context.Context) error {
		request := &wire.Request{Spec: *j.Spec, Streams: dest.Caps().Streaming.Streams > 0}
		if err := sendRequest(j.Session, request, selection); err != nil {
			return err
		}
		summary = Receive(ctx, j, dest, selection)
		return nil
	})
	return summary, err
}

// isThirdParty reports whether the other end of a job is a server, and not the client that asks for it.
func isThirdParty(r *wire.Request) bool { return r.Grant || r.Peer != nil }

// serveJob runs this server's end of a job or a listing, with the client or with another server.
func (site *Site) serveJob(ctx context.Context, s *session.Session, r *wire.Request) (job.Summary, error) {
	// A destination gets the selection only when it must hold another server to it.
	return withSelection(s, r.Spec.Selected && (isThirdParty(r) || !r.Push), func(selection *filter.Selection) (job.Summary, error) {
		site.pairing = isThirdParty(r)
		switch {
		case r.Grant:
			return site.grant(ctx, s, r, selection)
		case r.Peer != nil:
			return site.serveWithPeer(ctx, s, r, selection)
		}
		return site.runEnd(ctx, s, r, selection, nil)
	})
}

// runEnd sends, receives or lists on a session that is running. onEvent may be nil.
func (site *Site) runEnd(ctx context.Context, s *session.Session, r *wire.Request, selection *filter.Selection, onEvent func(job.Event)) (job.Summary, error) {
	j := engine.Job{Spec: &r.Spec, Session: s, Pool: site.Pool, Throttle: site.Throttle, OnEvent: onEvent}
	if r.Push {
		dest, err := site.export.OpenDest(ctx, j.Spec, site.mount.Load().Privileged)
		if err != nil {
			return job.Summary{}, err
		}
		defer dest.Close()
		j.WriteOnly = !mayRead(site.mount.Load())
		return Receive(ctx, j, dest, selection), nil
	}
	source, err := OpenSource(ctx, site.export, j.Spec, selection)
	if err != nil {
		return job.Summary{}, err
	}
	defer source.Close()
	if j.Spec.Mode == job.List {
		serveList(ctx, s, source)
		return job.Summary{}, nil
	}
	return Send(ctx, j, source), nil
}

// runEndWithPeer runs the session with the other server of a third-party job.
func (site *Site) runEndWithPeer(ctx context.Context, peer *session.Session, r *wire.Request, selection *filter.Selection, onEvent func(job.Event)) (summary job.Summary, err error) {
	peer.Outward = site.outward
	site.peer.Store(peer)
	err = peer.Run(ctx, func(ctx context.Context) (err error) {
		summary, err = site.runEnd(ctx, peer, r, selection, onEvent)
		return err
	})
	return summary, err
}
