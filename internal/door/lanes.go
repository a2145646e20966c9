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

// rendezvous is where a session's lanes wait for its login. The door's mu guards users and hasLogin.
type rendezvous struct {
	users    int
	hasLogin bool
	// worker is set before ready is closed, and nil if the login got none.
	worker  *workerConn
	ready   chan struct{}
	opening sync.Once
}

func (r *rendezvous) open(w *workerConn) {
	r.opening.Do(func() {
		r.worker = w
		close(r.ready)
	})
}

// joinRendezvous returns the rendezvous of a session, which lasts until all who have joined it leave.
func (d *door) joinRendezvous(id wire.SessionID) (_ *rendezvous, leave func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.rendezvous[id]
	if r == nil {
		r = &rendezvous{ready: make(chan struct{})}
		d.rendezvous[id] = r
	}
	r.users++
	return r, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		r.users--
		if r.users == 0 {
			delete(d.rendezvous, id)
		}
	}
}

// openRendezvous is joinRendezvous for the login itself. A session has only one.
func (d *door) openRendezvous(id wire.SessionID) (_ *rendezvous, leave func(), err error) {
	r, leaveOnly := d.joinRendezvous(id)
	d.mu.Lock()
	taken := r.hasLogin
	r.hasLogin = true
	d.mu.Unlock()
	if taken {
		leaveOnly()
		return nil, nil, job.Violation("its session id is in use")
	}
	return r, func() { r.open(nil); leaveOnly() }, nil
}

// Lane hands a socket to its session's worker, where it has yet to prove the session's secret.
func (d *door) Lane(ctx context.Context, id wire.SessionID, conn *tcp.Conn) {
	defer conn.Close()
	r, leave := d.joinRendezvous(id)
	defer leave()
	if w := d.awaitLogin(ctx, r); w != nil {
		_ = w.conn.Send(&worker.Order{Lane: &worker.Lane{Session: id, Unread: conn.Unread}}, conn.TCPConn) // If this fails, the client opens another lane.
	}
}

// awaitLogin returns the worker of a lane's session, or nil. Clients open many lanes beside each login, and
// open them again if they are dropped. So only some may wait, and the oldest makes way for a new one.
func (d *door) awaitLogin(ctx context.Context, r *rendezvous) *workerConn {
	select {
	case <-r.ready:
		return r.worker
	default:
	}
	ctx, drop := context.WithCancel(ctx)
	defer drop()
	d.mu.Lock()
	element := d.earlyLanes.PushBack(drop)
	if d.earlyLanes.Len() > ftpd.PendingLimit()/2 {
		d.earlyLanes.Remove(d.earlyLanes.Front()).(context.CancelFunc)()
	}
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.earlyLanes.Remove(element)
	}()
	select {
	case <-r.ready:
		return r.worker
	case <-ctx.Done():
		return nil
	}
}
