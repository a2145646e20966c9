package server

import (
	"context"
	"log/slog"
	"net"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
)

// gate admits clients and their lanes, and logs what they do.
type gate struct{ server *Server }

func (g *gate) Control(ctx context.Context, stream net.Conn, admitted func()) {
	log := g.server.options.Logger.With("client", stream.RemoteAddr().String())
	s, forget, err := g.admit(stream)
	if err != nil {
		session.Refuse(stream, err)
		log.Warn("login refused", "cause", err)
		return
	}
	defer forget()
	admitted()
	started := time.Now()
	request, summary, err := g.server.site.Serve(ctx, s)
	log = log.With(describe(request), "files", summary.Files, "failed", summary.Failed, "bytes", summary.Bytes,
		"elapsed", time.Since(started).Round(time.Millisecond))
	if err != nil {
		log.Warn("request failed", "cause", err)
	} else {
		log.Info("request done")
	}
}

func (g *gate) admit(stream net.Conn) (*session.Session, func(), error) {
	hello, err := session.ReadHello(stream)
	switch {
	case err != nil:
		return nil, nil, err
	case !g.server.identity.Admits(hello.TokenSecret):
		return nil, nil, &job.Error{
			Code:   job.ErrRefused,
			Cause:  "login refused: the token is wrong or has been replaced",
			Remedy: "get a copy of the server's current token file, and give it with --token-file",
		}
	case hello.Clear && !g.server.options.AllowClear:
		return nil, nil, &job.Error{
			Code:   job.ErrRefused,
			Cause:  "the server refuses to move data unencrypted",
			Remedy: "leave out --clear, or have the server started with --allow-clear",
		}
	}
	return g.server.sessions.Accept(stream, hello)
}

func (g *gate) Lane(ctx context.Context, id wire.SessionID, conn *tcp.Conn) {
	client := conn.RemoteAddr().String()
	// Lanes that a short job did not wait for end here too, so this is no warning.
	if err := g.server.sessions.Join(ctx, id, conn); err != nil {
		g.server.options.Logger.Debug("lane dropped", "client", client, "cause", err)
	}
}

func describe(request *wire.Request) slog.Attr {
	if request == nil || len(request.Spec.Operands) == 0 {
		return slog.Attr{}
	}
	spec := &request.Spec
	action, path := "pull", spec.Operands[0].Path
	if request.Push {
		action, path = "push", spec.Dest
	}
	switch {
	case request.Measure != nil:
		action, path = "measure", spec.Dest
	case request.OnSets != 0:
		action = map[job.SetOperation]string{job.InspectSets: "set check", job.RemoveSets: "set rm", job.MoveSets: "set mv"}[request.OnSets]
		if spec.DryRun {
			action += " (dry run)"
		}
	case spec.Clean:
		action = "clean"
	case spec.Algorithm != "":
		action = "sum"
	case spec.Mode == job.List:
		action = "list"
	case spec.Mode == job.Verify:
		action = "verify"
	case spec.DryRun:
		action += " (dry run)"
	}
	return slog.Group("", "action", action, "path", "/"+path)
}
