package door

import (
	"context"
	"sync"

	"haul/internal/job"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/internal/worker"
)

// meeting is where lanes wait for their login. The door's mu guards users and hosted.
type meeting struct {
	users  int
	hosted bool
	// worker is set before ready is closed, and nil if the login got none.
	worker  *link
	ready   chan struct{}
	opening sync.Once
}

func (m *meeting) open(l *link) {
	m.opening.Do(func() {
		m.worker = l
		close(m.ready)
	})
}

func (d *door) meet(id wire.SessionID) (_ *meeting, leave func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m := d.meetings[id]
	if m == nil {
		m = &meeting{ready: make(chan struct{})}
		d.meetings[id] = m
	}
	m.users++
	return m, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if m.users--; m.users == 0 {
			delete(d.meetings, id)
		}
	}
}

// host is meet for the login itself.
func (d *door) host(id wire.SessionID) (_ *meeting, leave func(), err error) {
	m, part := d.meet(id)
	d.mu.Lock()
	taken := m.hosted
	m.hosted = true
	if d.mu.Unlock(); taken {
		part()
		return nil, nil, job.Violation("its session id is in use")
	}
	return m, func() { m.open(nil); part() }, nil
}

// Lane hands a socket to its session's worker, where it has yet to prove the session's secret.
func (d *door) Lane(ctx context.Context, id wire.SessionID, conn *tcp.Conn) {
	defer conn.Close()
	m, leave := d.meet(id)
	defer leave()
	select {
	case <-m.ready:
		if m.worker != nil {
			_ = m.worker.conn.Send(&worker.Order{Lane: &worker.Lane{Session: id, Unread: conn.Unread}}, conn.TCPConn) // the client opens another
		}
	case <-ctx.Done():
	}
}
