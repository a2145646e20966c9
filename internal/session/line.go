package session

import (
	"context"
	"net"
	"sync"
	"time"

	"haul/internal/wire"
)

// line is a control connection that carries one session after another. Each end
// closes a session with an empty frame, and passes over all until the other's.
type line struct {
	conn net.Conn
	// arrived has whole frames, and is closed when the connection has ended.
	arrived chan []byte
	closed  chan struct{}
	closing sync.Once
	pumps   sync.WaitGroup
	// sent and heard are closed when the latest session has ended in that direction.
	sent, heard chan struct{}
}

// newLine owns conn. The caller must call close.
func newLine(conn net.Conn) *line {
	l := &line{conn: conn, arrived: make(chan []byte), closed: make(chan struct{})}
	_ = conn.SetReadDeadline(time.Time{}) // reading fails too
	l.pumps.Go(func() {
		defer close(l.arrived)
		for {
			frame, err := wire.ReadFrame(conn)
			if err != nil {
				return
			}
			select {
			case l.arrived <- frame:
			case <-l.closed:
				return
			}
		}
	})
	return l
}

// close gives the last session's last frames a moment to leave.
func (l *line) close() {
	select {
	case <-l.sent:
	case <-time.After(farewellLimit):
	}
	flush(l.conn, farewellLimit)
	l.closing.Do(func() { close(l.closed) })
	l.conn.Close()
	l.pumps.Wait()
}

// next returns the stream of a further session. Ended is called when that has been closed.
func (l *line) next(ended func()) net.Conn {
	near, far := net.Pipe()
	sent, heard := make(chan struct{}), make(chan struct{})
	l.sent, l.heard = sent, heard
	l.pumps.Go(func() {
		defer close(heard)
		defer far.Close()
		for frame := range l.arrived {
			if string(frame) == wire.EmptyFrame {
				return
			}
			_, _ = far.Write(frame) // the session may have ended
		}
	})
	l.pumps.Go(func() {
		defer close(sent)
		for frame, err := wire.ReadFrame(far); err == nil; frame, err = wire.ReadFrame(far) {
			_, _ = l.conn.Write(frame) // reading fails too
		}
	})
	return &turn{Conn: near, line: l.conn, ended: sync.OnceFunc(ended)}
}

// end tells the peer that this end has finished with the latest session.
func (l *line) end() {
	sent, ended := l.sent, make(chan struct{})
	l.sent = ended
	l.pumps.Go(func() {
		defer close(ended)
		<-sent
		_, _ = l.conn.Write([]byte(wire.EmptyFrame)) // reading fails too
	})
}

// awaitEnd reports whether both ends finish with the latest session in time.
func (l *line) awaitEnd(ctx context.Context) bool {
	for _, over := range []chan struct{}{l.sent, l.heard} {
		select {
		case <-over:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// turn is one session's use of a line.
type turn struct {
	net.Conn
	line  net.Conn
	ended func()
}

func (t *turn) LocalAddr() net.Addr  { return t.line.LocalAddr() }
func (t *turn) RemoteAddr() net.Addr { return t.line.RemoteAddr() }

func (t *turn) Close() error {
	defer t.ended()
	return t.Conn.Close()
}
