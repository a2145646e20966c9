package session

import (
	"context"
	"net"
	"sync"
	"time"

	"haul/internal/wire"
)

// keptConn is a control connection that carries one session after another. Each end finishes
// a session by sending an empty frame, and then discards frames until the other end's empty frame arrives.
type keptConn struct {
	conn net.Conn
	// arrived delivers whole frames, and is closed when the connection has ended.
	arrived chan []byte
	closed  chan struct{}
	closing sync.Once
	copiers sync.WaitGroup
	// sent and received are closed when the latest session has ended in that direction.
	sent, received chan struct{}
}

// newKeptConn owns conn. The caller must call close.
func newKeptConn(conn net.Conn) *keptConn {
	c := &keptConn{conn: conn, arrived: make(chan []byte), closed: make(chan struct{})}
	_ = conn.SetReadDeadline(time.Time{}) // If this fails, so does the next read.
	c.copiers.Go(func() {
		defer close(c.arrived)
		for {
			frame, err := wire.ReadFrame(conn)
			if err != nil {
				return
			}
			select {
			case c.arrived <- frame:
			case <-c.closed:
				return
			}
		}
	})
	return c
}

// close gives the last session's last frames a moment to leave.
func (c *keptConn) close() {
	select {
	case <-c.sent:
	case <-time.After(lastMessageLimit):
	}
	flush(c.conn, lastMessageLimit)
	c.closing.Do(func() { close(c.closed) })
	c.conn.Close()
	c.copiers.Wait()
}

// next returns the stream of a further session. Closing that stream calls ended.
func (c *keptConn) next(ended func()) net.Conn {
	near, far := net.Pipe()
	sent, received := make(chan struct{}), make(chan struct{})
	c.sent, c.received = sent, received
	c.copiers.Go(func() {
		defer close(received)
		defer far.Close()
		for frame := range c.arrived {
			if string(frame) == wire.EmptyFrame {
				return
			}
			_, _ = far.Write(frame) // The session may have ended already.
		}
	})
	c.copiers.Go(func() {
		defer close(sent)
		for frame, err := wire.ReadFrame(far); err == nil; frame, err = wire.ReadFrame(far) {
			_, _ = c.conn.Write(frame) // If this fails, so does the next read.
		}
	})
	return &sessionStream{Conn: near, conn: c.conn, ended: sync.OnceFunc(ended)}
}

// end tells the peer that this end has finished with the latest session.
func (c *keptConn) end() {
	sent, ended := c.sent, make(chan struct{})
	c.sent = ended
	c.copiers.Go(func() {
		defer close(ended)
		<-sent
		_, _ = c.conn.Write([]byte(wire.EmptyFrame)) // If this fails, so does the next read.
	})
}

// awaitEnd reports whether both ends finish with the latest session in time.
func (c *keptConn) awaitEnd(ctx context.Context) bool {
	for _, over := range []chan struct{}{c.sent, c.received} {
		select {
		case <-over:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// sessionStream is one session's view of a keptConn.
type sessionStream struct {
	net.Conn
	conn  net.Conn
	ended func()
}

func (s *sessionStream) LocalAddr() net.Addr  { return s.conn.LocalAddr() }
func (s *sessionStream) RemoteAddr() net.Addr { return s.conn.RemoteAddr() }

func (s *sessionStream) Close() error {
	defer s.ended()
	return s.Conn.Close()
}
