// Package session manages a login: its control connection, the lanes that are attached to it, and what both ends measure.
//
// A Session has what both ends share. A Client adds what only the dialling end does, and a Registry accepts sessions at a server.
// The package itself knows the two ways to log in, TCP and a tunnel. It also dials and accepts their lanes, since TCP's open
// during the login and stand by for any other. Every other transport comes from a transport.Table.
package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/job"
	"haul/internal/transport"
	"haul/internal/wire"
)

const (
	// silenceLimit is how long the peer may send nothing, or the lanes may move
	// nothing, before the connection counts as lost.
	silenceLimit = 20 * time.Second
	// lastMessageLimit, plus a few round trips, is how long a session's last message may take to leave.
	lastMessageLimit = time.Second
)

// Session is one end of a login.
type Session struct {
	// Outward, if set before Run, rewords this end's failure for the peer.
	Outward func(job.Error) job.Error

	role role
	// endpoints are the drivers' parts of this session. They are all there before Run.
	endpoints []transport.Endpoint

	rtt time.Duration
	// patience is how long the peer may send nothing.
	patience time.Duration
	stream   net.Conn
	reader   *wire.Reader

	// Send holds bulk while it waits for sending, so an urgent message waits for one frame at most.
	bulk    sync.Mutex
	sending sync.Mutex
	frame   bytes.Buffer

	cancel context.CancelCauseFunc

	lanes laneSet
	meter meter
	// stage is set by UseLanes, which then closes stageSet.
	stage    Stage
	stageSet chan struct{}

	// guarded says that the request went as a wire.Message's GuardedRequest. It is set before the first Receive.
	guarded bool
	// welcomed is closed once the server has accepted the login, and peerFeatures is set before that.
	welcomed     chan struct{}
	peerFeatures wire.Features
	// clear is set at a server if the client has asked for data outside TLS.
	clear bool
	// dialed is set at a client. Its peer may be on the sameHost, or be so crowded that the login had to wait.
	dialed, sameHost, crowded bool
	// inProcess says that the peer cannot be lost, however long the process is suspended.
	inProcess bool

	hangUpExpected, onlyWaits atomic.Bool
	// sentFinalReport says that this end has sent the message from which the peer learns that the job succeeded.
	sentFinalReport atomic.Bool
}

// role is the part of a session that differs between a client and a server.
type role interface {
	// beforeRead is called before each control message is read.
	beforeRead() error
	// handle reports whether a control message is the role's own, and acts on it if so.
	handle(*wire.Message) (bool, error)
	// start begins the goroutines that provide lanes. They stop when ctx ends.
	start(ctx context.Context, tasks *sync.WaitGroup)
	// explainStall adds what this end knows to the error for lanes that move nothing.
	explainStall(*job.Error)
	// aborted returns the error for a peer that has ended the session.
	aborted(why *job.Error) error
}

// New returns a session on a stream that needs no login. It owns the stream.
func New(stream net.Conn, rtt time.Duration) *Session {
	s := &Session{role: serverRole{}, rtt: rtt, stream: stream, patience: silenceLimit, stageSet: make(chan struct{}), welcomed: make(chan struct{})}
	close(s.welcomed)
	s.reader = wire.NewReader(patientReader{s})
	s.lanes.init()
	s.meter.init()
	return s
}

// RTT is the round trip that the client measured when it connected.
func (s *Session) RTT() time.Duration { return s.rtt }

// Clear reports, at a server, whether file data travels unencrypted.
func (s *Session) Clear() bool { return s.clear }

// LocalAddr is this end's address on the control connection.
func (s *Session) LocalAddr() netip.Addr { return addrPort(s.stream.LocalAddr()).Addr() }

func addrPort(address net.Addr) netip.AddrPort {
	socket, _ := address.(*net.TCPAddr)
	return netip.AddrPortFrom(socket.AddrPort().Addr().Unmap(), socket.AddrPort().Port())
}

// Welcomed reports whether the server has accepted the login.
func (s *Session) Welcomed() bool {
	select {
	case <-s.welcomed:
		return true
	default:
		return false
	}
}

// PeerHas reports whether the other end listed a feature at the login. A client
// knows that once Receive has returned a message.
//
// The peer may be a relay. The features of a job's sender are in its Begin message.
func (s *Session) PeerHas(feature wire.Feature) bool { return s.peerFeatures.Has(feature) }

// ExpectHangUp makes the end of the connection a success from now on.
func (s *Session) ExpectHangUp() { s.hangUpExpected.Store(true) }

// patientReader fails when the stream stays silent for too long.
type patientReader struct{ *Session }

func (r patientReader) Read(p []byte) (int, error) {
	if err := r.stream.SetReadDeadline(time.Now().Add(r.patience)); err != nil {
		return 0, err
	}
	n, err := r.stream.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = silenceError(r.patience)
	}
	return n, err
}

// Send sends a message of which there may be many, such as a part of the file list.
//
// It fails only for a message that cannot be encoded. Receive reports a broken
// connection, since the peer's reason for hanging up may still be on its way.
func (s *Session) Send(m *wire.Message) error {
	s.bulk.Lock()
	defer s.bulk.Unlock()
	return s.SendUrgent(m)
}

// SendUrgent is like Send, but overtakes the messages that wait there.
func (s *Session) SendUrgent(m *wire.Message) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.frame.Reset()
	if err := wire.AppendFrame(&s.frame, m); err != nil {
		return err
	}
	_, _ = s.stream.Write(s.frame.Bytes())
	if m.Report != nil && m.Report.Final {
		s.sentFinalReport.Store(true)
	}
	return nil
}

// SendFirst is Send for messages that precede the first Receive. It has a time limit, since nothing
// else would notice yet that the peer is gone. It refuses a request of which the server would ignore a part.
func (s *Session) SendFirst(m *wire.Message) error {
	if m.Request != nil {
		if err := s.checkRequirements(m.Request); err != nil {
			return err
		}
		if m.Request.Push && m.Request.Spec.NeedsSearch {
			m, s.guarded = &wire.Message{GuardedRequest: m.Request}, true
		}
	}
	timer := time.AfterFunc(silenceLimit, func() { s.End(silenceError(silenceLimit)) })
	defer timer.Stop()
	return s.Send(m)
}

// checkRequirements fails if the server lacks a feature that a request needs. Only a request with requirements waits
// for the answer to the login, which costs it a round trip. It reads that answer, so it must not run during Receive.
func (s *Session) checkRequirements(request *wire.Request) error {
	for _, required := range request.Requirements() {
		if err := s.require(required); err != nil {
			return err
		}
	}
	return nil
}

// Receive returns the next message that is not about the session itself. Only one
// goroutine may call it. It fails once the work that Run started must stop.
func (s *Session) Receive() (*wire.Message, error) {
	for {
		if s.guarded && s.Welcomed() && !s.PeerHas(wire.FeatureSearch) {
			return nil, &PeerError{job.AsError(wire.NeedSearch.Unmet())}
		}
		m, err := s.receiveOne()
		if m != nil || err != nil {
			return m, err
		}
	}
}

// receiveOne reads one message. If that is about the session itself, it acts on it and returns nil.
func (s *Session) receiveOne() (*wire.Message, error) {
	if err := s.role.beforeRead(); err != nil {
		return nil, err
	}
	m, err := s.reader.Read(wire.MaxFrame)
	if !s.dialed && s.onlyWaits.Load() && (err != nil || m.Abort != nil) {
		s.End(nil) // A client that only waits may leave at any time.
	}
	switch {
	case err != nil:
		if s.hangUpExpected.Load() {
			s.End(nil)
		}
		return nil, connectionLost(err)
	case m.Abort != nil:
		return nil, s.role.aborted(m.Abort)
	case m.Heartbeat != nil:
		s.meter.recordPeer(m.Heartbeat)
		s.lanes.recordProgress(m.Heartbeat)
	case m.Stalled != nil:
		for _, id := range m.Stalled {
			s.CloseLane(id)
		}
	case m.Retire != nil:
		s.lanes.retire(m.Retire)
	case m.Carriers != nil:
		if len(m.Carriers.Transports) > wire.MaxCarriers || s.dialed {
			return nil, job.Violation("it named transports out of turn")
		}
		s.lanes.setCarriers(m.Carriers.Transports)
	default:
		handled, err := s.role.handle(m)
		if !handled {
			handled = slices.ContainsFunc(s.endpoints, func(e transport.Endpoint) bool { return e.Handle(m) })
		}
		if !handled {
			return m, nil
		}
		return nil, err
	}
	return nil, nil
}

// Run calls work, while other goroutines send heartbeats and provide lanes. It then closes the session
// and waits for them. It returns the first outcome that End was given, or else the result of work.
func (s *Session) Run(ctx context.Context, work func(context.Context) error) error {
	ctx, s.cancel = context.WithCancelCause(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { s.End(s.sendHeartbeats(ctx)) })
	tasks.Go(func() {
		<-ctx.Done()
		s.hangUp(context.Cause(ctx))
	})
	s.role.start(ctx, &tasks)
	s.End(work(ctx))
	tasks.Wait()
	closeEndpoints(s.endpoints)
	if err := context.Cause(ctx); !errors.Is(err, errDone) {
		return err
	}
	return nil
}

// Close ends a session that has no work to run.
func (s *Session) Close() {
	_ = s.Run(context.Background(), func(context.Context) error { return nil })
}

var errDone = errors.New("the session's work is done")

// End sends a failure to the peer, ends the context of Run's work, and unblocks Send and Receive.
// Any goroutine of that work may call it.
func (s *Session) End(outcome error) { s.cancel(cmp.Or(outcome, errDone)) }

func (s *Session) hangUp(outcome error) {
	limit := lastMessageLimit + 3*s.rtt
	timer := time.AfterFunc(limit, func() { s.stream.Close() })
	defer timer.Stop()
	if _, fromPeer := errors.AsType[*PeerError](outcome); !fromPeer && !errors.Is(outcome, errDone) {
		failure := *job.AsError(outcome)
		if s.Outward != nil {
			failure = s.Outward(failure)
		}
		_ = s.SendUrgent(&wire.Message{Abort: &failure})
	}
	s.lanes.close()
	if s.sentFinalReport.Load() {
		flush(s.stream, limit)
	}
	s.stream.Close()
}
