package door

import (
	"context"
	"sync"

	"haul/internal/ftp/ftpd"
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
	if l := d.awaitLogin(ctx, m); l != nil {
		_ = l.conn.Send(&worker.Order{Lane: &worker.Lane{Session: id, Unread: conn.Unread}}, conn.TCPConn) // the client opens another
	}
}

// awaitLogin returns the worker of a lane's session, or nil. Clients open many lanes beside each login, and
// open them again if they are dropped. So only some may wait, and the oldest makes way for a new one.
func (d *door) awaitLogin(ctx context.Context, m *meeting) *link {
	select {
	case <-m.ready:
		return m.worker
	default:
	}
	ctx, drop := context.WithCancel(ctx)
	defer drop()
	d.mu.Lock()
	place := d.early.PushBack(drop)
	if d.early.Len() > ftpd.PendingLimit()/2 {
		d.early.Remove(d.early.Front()).(context.CancelFunc)()
	}
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.early.Remove(place)
	}()
	select {
	case <-m.ready:
		return m.worker
	case <-ctx.Done():
		return nil
	}
}
