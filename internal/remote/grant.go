package remote

import (
	"context"
	"errors"
	"net"

	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// Host is the process that a site's sessions are served in.
type Host struct {
	Registry *session.Registry
	// Accept is the registry's, with what the process has to offer.
	Accept func(net.Conn, *wire.Hello) (s *session.Session, forget func(), err error)
}

// RequestGrant has a server grant its end of a job to a peer, and calls use with the grant. The
// grant lasts until use returns. Lend runs the session to its end.
func RequestGrant(ctx context.Context, s *session.Session, request wire.Request, selection *filter.Selection, use func(wire.Grant) error) error {
	var outcome error
	granted := false
	err := s.Run(ctx, func(context.Context) error {
		request.Grant = true
		err := ask(s, &request, selection)
		var m *wire.Message
		for err == nil && (m == nil || m.Grant == nil) {
			m, err = s.Receive()
		}
		if err != nil {
			return err
		}
		// From here on, the peer reports this server's failures too.
		granted = true
		defer beside(func() { s.End(drainMessages(s)) })()
		if outcome = use(*m.Grant); outcome == nil {
			_ = s.Send(&wire.Message{Report: &wire.Report{Final: true}})
		}
		s.End(outcome)
		return nil
	})
	if granted {
		return outcome
	}
	return err
}

var errGrantUnused = &job.Error{Code: job.ErrConnection, Cause: "the client left before the other server had dialled"}

// grant waits for the peer of a request, and carries the request out with it. The job
// lasts no longer than the client's session, unless the client has said that it is done.
func (site *Site) grant(ctx context.Context, client *session.Session, request *wire.Request, selection *filter.Selection) (summary job.Summary, err error) {
	delegation, err := site.Host.Registry.Delegate(client)
	if err != nil {
		return summary, err
	}
	defer delegation.Close()
	if err := client.Send(&wire.Message{Grant: &delegation.Grant}); err != nil {
		return summary, err
	}
	defer beside(func() {
		for {
			if m, err := client.Receive(); err != nil {
				if _, told := errors.AsType[*session.PeerError](err); !told && site.peer.Load() == nil {
					err = errGrantUnused
				}
				client.End(err)
				return
			} else if m.Report != nil && m.Report.Final && site.peer.Load() != nil {
				return
			}
		}
	})()
	defer func() { client.End(err) }()
	var control net.Conn
	select {
	case control = <-delegation.Control:
	case <-ctx.Done():
		return summary, nil
	}
	s, forget, err := site.acceptPeer(ctx, control, delegation.Session, client.Clear())
	if err != nil {
		session.Refuse(control, err)
		control.Close()
		return summary, err
	}
	defer forget()
	s.Outward = site.outward
	site.peer.Store(s)
	// Whatever the peer goes on to ask for is ignored: the client's request stands.
	err = s.Run(ctx, func(ctx context.Context) (err error) {
		j := engine.Job{Spec: &request.Spec, Session: s, Pool: site.Pool, Throttle: site.Throttle}
		summary, err = site.carry(ctx, j, request.Push, selection)
		return err
	})
	return summary, err
}

func (site *Site) acceptPeer(ctx context.Context, control net.Conn, id wire.SessionID, clear bool) (*session.Session, func(), error) {
	waiting := context.AfterFunc(ctx, func() { control.Close() })
	hello, err := session.ReadHello(control)
	if waiting(); err != nil {
		return nil, nil, err
	} else if hello.Session != id || hello.Clear != clear {
		return nil, nil, job.Violation("its login does not fit its grant")
	}
	return site.Host.Accept(control, hello)
}
