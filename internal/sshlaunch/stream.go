package sshlaunch

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"haul/internal/job"
)

const (
	// A stream's window is firstWindow plus what its reader has taken in windowTime. ssh has one queue for all streams, so
	// windowTime is also the longest that a heartbeat waits.
	firstWindow, maxWindow = 128 << 10, 16 << 20
	windowTime             = time.Second
	// maxUnsent is what Write holds for the stream's next turns.
	maxUnsent = 64 << 10
)

// stream is a net.Conn in a channel, whose mu guards it. It has no write deadline.
type stream struct {
	channel       *channel
	id            uint32
	local, remote netip.AddrPort

	changed            sync.Cond
	in, out            bytes.Buffer
	deadline           time.Time
	closed, peerClosed bool

	// These count bytes since the stream began. credit is how many the peer allows, and granted how many the peer has been
	// allowed.
	sent, credit            int64
	received, read, granted int64
	// The current windowTime began at since. The reader has taken lately bytes in it, and took before in the previous one.
	since          time.Time
	lately, before int64
}

// newStream adds a stream. The caller holds mu.
func (c *channel) newStream(id uint32) *stream {
	s := &stream{channel: c, id: id, credit: firstWindow, granted: firstWindow, since: time.Now()}
	s.changed.L = &c.mu
	c.streams[id] = s
	return s
}

func (s *stream) receive(f frame) error {
	switch {
	case f.kind == dataFrame:
		s.received += int64(len(f.payload))
		if s.received > s.granted {
			return job.Violation("it sent more through ssh than it had credit for")
		}
		s.in.Write(f.payload)
	case f.kind == creditFrame && len(f.payload) == 8:
		s.credit = max(s.credit, int64(binary.BigEndian.Uint64(f.payload)))
		s.channel.work.Signal()
	case f.kind == closeFrame:
		s.peerClosed = true
		delete(s.channel.streams, s.id)
	}
	s.changed.Broadcast()
	return nil
}

// takeTurn appends the frames that are due.
func (s *stream) takeTurn(batch []byte) []byte {
	if credit := s.creditDue(); credit > 0 {
		batch, s.granted = frame{creditFrame, s.id, binary.BigEndian.AppendUint64(nil, uint64(credit))}.appendTo(batch), credit
	}
	if data := s.out.Next(int(min(s.credit-s.sent, int64(maxPayload)))); len(data) > 0 {
		batch = frame{dataFrame, s.id, data}.appendTo(batch)
		s.sent += int64(len(data))
		if s.out.Len() < maxUnsent/2 {
			s.changed.Broadcast()
		}
	}
	if s.closed && s.out.Len() == 0 {
		batch = frame{kind: closeFrame, stream: s.id}.appendTo(batch)
		delete(s.channel.streams, s.id)
	}
	return batch
}

// creditDue returns the credit to grant, or 0 while a new grant is not worth a frame.
func (s *stream) creditDue() int64 {
	credit := s.read + min(firstWindow+max(s.lately, s.before), maxWindow)
	if credit-s.granted < firstWindow/4 {
		return 0
	}
	return credit
}

func (s *stream) Read(p []byte) (int, error) {
	s.channel.mu.Lock()
	defer s.channel.mu.Unlock()
	for s.in.Len() == 0 || s.closed {
		if err := s.ended(); err != nil {
			return 0, err
		}
		switch {
		case s.deadline.IsZero():
			s.changed.Wait()
		case time.Until(s.deadline) > 0:
			timer := time.AfterFunc(time.Until(s.deadline), s.wake)
			s.changed.Wait()
			timer.Stop()
		default:
			return 0, os.ErrDeadlineExceeded
		}
	}
	n, _ := s.in.Read(p)
	if span := time.Since(s.since); span > windowTime {
		s.since, s.before, s.lately = time.Now(), s.lately/int64(span/windowTime), 0
	}
	s.read, s.lately = s.read+int64(n), s.lately+int64(n)
	if s.creditDue() > 0 {
		s.channel.work.Signal()
	}
	return n, nil
}

func (s *stream) wake() {
	s.channel.mu.Lock()
	defer s.channel.mu.Unlock()
	s.changed.Broadcast()
}

func (s *stream) ended() error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.peerClosed:
		return io.EOF
	}
	return s.channel.failure
}

func (s *stream) Write(p []byte) (n int, err error) {
	s.channel.mu.Lock()
	defer s.channel.mu.Unlock()
	for n < len(p) {
		if err := s.ended(); err != nil {
			return n, err
		} else if room := min(maxUnsent-s.out.Len(), len(p)-n); room > 0 {
			s.out.Write(p[n : n+room])
			n += room
			s.channel.work.Signal()
		} else {
			s.changed.Wait()
		}
	}
	return n, nil
}

// Close ends Read and Write at once. What has been written is still sent.
func (s *stream) Close() error {
	s.channel.mu.Lock()
	defer s.channel.mu.Unlock()
	s.closed = true
	s.changed.Broadcast()
	s.channel.work.Signal()
	return nil
}

func (s *stream) SetReadDeadline(t time.Time) error {
	s.channel.mu.Lock()
	defer s.channel.mu.Unlock()
	s.deadline = t
	s.changed.Broadcast()
	return nil
}

func (s *stream) SetDeadline(t time.Time) error    { return s.SetReadDeadline(t) }
func (s *stream) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }
func (s *stream) LocalAddr() net.Addr              { return net.TCPAddrFromAddrPort(s.local) }
func (s *stream) RemoteAddr() net.Addr             { return net.TCPAddrFromAddrPort(s.remote) }
