package remote

import (
	"context"
	"errors"
	"net"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// Host is the process that a site's sessions are served in.
type Host struct {
	Registry *session.Registry
	// Accept calls Registry.Accept with the drivers that the process provides.
	Accept func(net.Conn, *wire.Hello) (s *session.Session, unregister func(), err error)
}

// RequestGrant has a server grant its end of a job to a peer, and calls use with the grant. The
// grant lasts until use returns. It runs the session to its end.
func RequestGrant(ctx context.Context, s *session.Session, request wire.Request, selection *filter.Selection, use func(wire.Grant) error) error {
	var outcome error
	granted := false
	request.Grant = true
	err := ask(ctx, s, &request, selection, func(context.Context) error {
		grant, err := await(s, func(m *wire.Message) *wire.Grant { return m.Grant })
		if err != nil {
			return err
		}
		// From here on, the peer reports this server's failures too.
		granted = true
		defer goWait(func() { s.End(discardMessages(s)) })()
		outcome = use(*grant)
		if outcome == nil {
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

// grant gives the client a grant, waits for the other server to dial with it, and runs the job with that server.
// The job lasts no longer than the client's session, unless the client has said that it is done.
func (site *Site) grant(ctx context.Context, client *session.Session, request *wire.Request) (err error) {
	delegation, err := site.Host.Registry.Delegate(client)
	if err != nil {
		return err
	}
	defer delegation.Close()
	if err := client.Send(&wire.Message{Grant: &delegation.Grant}); err != nil {
		return err
	}
	defer goWait(func() {
		err := receiveUntil(client, func(m *wire.Message) (bool, error) {
			return m.Report != nil && m.Report.Final && site.peer.Load() != nil, nil
		})
		if err == nil {
			return
		}
		if _, aborted := errors.AsType[*session.PeerError](err); !aborted && site.peer.Load() == nil {
			err = errGrantUnused
		}
		client.End(err)
	})()
	defer func() { client.End(err) }()
	var control net.Conn
	select {
	case control = <-delegation.Control:
	case <-ctx.Done():
		return nil
	}
	s, unregister, err := site.acceptPeer(ctx, control, delegation.Session, client.Clear())
	if err != nil {
		session.Refuse(control, err)
		control.Close()
		return err
	}
	defer unregister()
	// Any request that the peer sends is ignored, since the grant is for the client's request.
	return site.runEndWithPeer(ctx, s, request, nil)
}

func (site *Site) acceptPeer(ctx context.Context, control net.Conn, id wire.SessionID, clear bool) (*session.Session, func(), error) {
	disarm := context.AfterFunc(ctx, func() { control.Close() })
	hello, err := session.ReadHello(control)
	disarm()
	if err != nil {
		return nil, nil, err
	}
	if hello.Session != id || hello.Clear != clear {
		return nil, nil, job.Violation("its login does not fit its grant")
	}
	return site.Host.Accept(control, hello)
}
