// Package session is a login: a control connection with lanes attached, and
// what both ends measure of it.
package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/wire"
)

const (
	// silenceLimit is how long the peer may say nothing, and lanes may move
	// nothing, before the connection counts as lost.
	silenceLimit = 20 * time.Second
	// farewellLimit is how long a last message may take to leave, beyond a few round trips.
	farewellLimit = time.Second
)

// Session is one end of a login.
type Session struct {
	// Outward, if set before Run, rewords this end's failure for the peer.
	Outward func(job.Error) job.Error

	rtt time.Duration
	// patience is how long the peer may say nothing.
	patience time.Duration
	stream   net.Conn
	reader   *wire.Reader

	// A bulk sender holds bulk while it waits for sending, so an urgent message
	// waits for one frame at most.
	bulk    sync.Mutex
	sending sync.Mutex
	frame   bytes.Buffer

	cancel context.CancelCauseFunc

	lanes laneSet
	meter meter
	// staged passes on what UseLanes was told.
	staged chan Stage
	// rdma is nil unless this end offers RDMA.
	rdma *rdmaEnd
	// client is nil at the end that was dialled, and clientPort at the other or without RDMA.
	client     *dialer
	clientPort *wire.RDMAPort
	// peerFeatures is what the other end listed at the login.
	peerFeatures wire.Features
	// clear says that the client has asked for data outside TLS, and may have that.
	clear bool
	// inProcess says that the peer cannot be lost, however long the process is suspended.
	inProcess bool
	// hangUpIsEnd says that the peer may go when it likes.
	hangUpIsEnd atomic.Bool
	resting     atomic.Bool
	// concluded says that this end has sent a job's final report, from which the peer learns that it succeeded.
	concluded atomic.Bool
}

// New begins a session on a stream whose peer is known. It owns the stream.
func New(stream net.Conn, rtt time.Duration) *Session {
	s := &Session{rtt: rtt, stream: stream, patience: silenceLimit, staged: make(chan Stage, 1)}
	s.reader = wire.NewReader(patientReader{s})
	s.lanes.init()
	s.meter.init()
	return s
}

// RTT is the round trip that the client measured when it connected.
func (s *Session) RTT() time.Duration { return s.rtt }

// Clear reports, at a server, whether file data travels unencrypted.
func (s *Session) Clear() bool { return s.clear }

// LocalAddr is the address from which the peer is reached.
func (s *Session) LocalAddr() netip.Addr { return addrPort(s.stream.LocalAddr()).Addr() }

// ExpectHangUp makes the end of the connection a success from now on.
func (s *Session) ExpectHangUp() { s.hangUpIsEnd.Store(true) }

// patientReader fails when the stream stays silent for too long.
type patientReader struct{ *Session }

func (r patientReader) Read(p []byte) (int, error) {
	if err := r.stream.SetReadDeadline(time.Now().Add(r.patience)); err != nil {
		return 0, err
	}
	n, err := r.stream.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = silent(r.patience)
	}
	return n, err
}

// Send sends a message of which there may be many, such as a part of the file list.
//
// A broken connection is left for Receive to report, as the peer's reason for
// hanging up may still be on its way.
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
		s.concluded.Store(true)
	}
	return nil
}

// SendFirst is like Send for what goes ahead of the first Receive, when nothing
// else would notice that the peer is gone. It sends no request that the server would ignore a part of.
func (s *Session) SendFirst(m *wire.Message) error {
	if m.Request != nil {
		if err := s.checkRequirements(m.Request); err != nil {
			return err
		}
	}
	timer := time.AfterFunc(silenceLimit, func() { s.End(silent(silenceLimit)) })
	defer timer.Stop()
	return s.Send(m)
}

// PeerError is a failure that the other end reported.
type PeerError struct{ Err *job.Error }

func (e *PeerError) Error() string { return e.Err.Error() }
func (e *PeerError) Unwrap() error { return e.Err }

// Receive returns the next message that is not about the session itself. One
// goroutine calls it. It fails once the work that Run started must stop.
func (s *Session) Receive() (*wire.Message, error) {
	for {
		m, err := s.receiveOne()
		if m != nil || err != nil {
			return m, err
		}
	}
}

// receiveOne reads one message. It deals with one that is about the session itself, and then returns nil.
func (s *Session) receiveOne() (*wire.Message, error) {
	if s.client != nil {
		if err := s.client.awaitSwitch(); err != nil {
			return nil, err
		}
	}
	m, err := s.reader.Read(wire.MaxFrame)
	if s.client == nil && s.resting.Load() && (err != nil || m.Abort != nil) {
		s.End(nil) // A client that only waits may stop when it likes.
	}
	switch {
	case err != nil:
		if s.hangUpIsEnd.Load() {
			s.End(nil)
		}
		return nil, lost(err)
	case m.Abort != nil:
		return nil, &PeerError{m.Abort}
	case m.Pulse != nil:
		s.meter.hear(m.Pulse)
		s.lanes.hearLanes(m.Pulse)
	case m.Stalled != nil:
		for _, id := range m.Stalled {
			s.CloseLane(id)
		}
	case m.Retire != nil:
		s.lanes.retire(m.Retire)
	case m.Welcome != nil && s.client != nil:
		return nil, s.client.hearWelcome(s, m.Welcome)
	case m.Channel != nil && s.rdma != nil:
		s.rdma.hear(m.Channel)
	default:
		return m, nil
	}
	return nil, nil
}

func lost(err error) error {
	if _, ok := errors.AsType[*job.Error](err); ok {
		return err
	}
	// The server checks a client's certificate after the client has finished its handshake.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" && strings.Contains(alert.Err.Error(), "certificate") {
		return &job.Error{Code: job.ErrRefused, Cause: "the server refused the certificate: " + alert.Err.Error(), Remedy: "check --cert with the server's operator"}
	}
	return &job.Error{Code: job.ErrConnection, Cause: "the connection was lost: " + reason(err), Remedy: "run the same command again to carry on"}
}

func silent(limit time.Duration) error { return lost(fmt.Errorf("nothing was heard for %v", limit)) }

// reason is a network error without the addresses, which the user knows.
func reason(err error) string {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) {
		return "the other end closed it"
	}
	if e, ok := errors.AsType[*os.SyscallError](err); ok {
		return e.Err.Error()
	}
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		return e.Err
	}
	return err.Error()
}

// Run calls work, with heartbeats and the lanes looked after beside it.
// It closes the session and returns its outcome: the first that End was given,
// or else work's.
func (s *Session) Run(ctx context.Context, work func(context.Context) error) error {
	ctx, s.cancel = context.WithCancelCause(ctx)
	var group errgroup.Group
	group.Go(func() error { s.End(s.beat(ctx)); return nil })
	group.Go(func() error {
		<-ctx.Done()
		s.hangUp(context.Cause(ctx))
		return nil
	})
	if d := s.client; d != nil && len(d.tcp) > 0 {
		group.Go(func() error { d.tendRoutes(ctx, s); return nil })
	}
	if d := s.client; d != nil && d.Lanes != NoLanes && d.tunnel != nil {
		group.Go(func() error { d.tendTunnel(ctx, s); return nil })
	}
	if d := s.client; d != nil && d.Lanes != NoLanes {
		group.Go(func() error {
			if err := d.choose(ctx, s); err != nil {
				s.End(err)
			}
			return nil
		})
	} else if s.rdma != nil {
		group.Go(func() error { s.rdma.serve(ctx, s.clientPort); return nil })
	}
	s.End(work(ctx))
	_ = group.Wait()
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

// End may be called from any goroutine of Run's work. It tells the peer of a
// failure, ends the work's context and unblocks Send and Receive.
func (s *Session) End(outcome error) { s.cancel(cmp.Or(outcome, errDone)) }

func (s *Session) hangUp(outcome error) {
	limit := farewellLimit + 3*s.rtt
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
	if s.concluded.Load() {
		flush(s.stream, limit)
	}
	s.stream.Close()
}
