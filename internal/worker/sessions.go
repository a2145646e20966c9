package worker

import (
	"context"
	"errors"
	"net"
	"time"

	"haul/internal/access"
	"haul/internal/ftp/ftpsession"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/transport/drivers"
	"haul/internal/wire"
	"haul/prefork"
)

var errLostRight = &job.Error{Code: job.ErrRefused, Cause: "this login has lost a right that it was using", Remedy: "ask the server's operator"}

// running is a login that the worker serves.
type running struct {
	end   context.CancelCauseFunc
	lease *access.Lease
}

// renew applies new settings to a session.
func (w *worker) renew(ctx context.Context, r *Renew) {
	w.secrets.Add(r.Secrets)
	w.mu.Lock()
	s := w.sessions[r.Session]
	w.mu.Unlock()
	if s == nil {
		return
	}
	stillHeld := s.lease.Renew(r.View.Hiding(&w.secrets), r.Peers)
	w.tasks.Go(func() {
		if !stillHeld(ctx) {
			s.end(errLostRight)
		}
	})
}

// open runs a session in a goroutine of its own. It owns the files.
func (w *worker) open(ctx context.Context, o *Open, files prefork.Files) {
	ctx, cancel := context.WithCancelCause(ctx)
	w.secrets.Add(o.Secrets)
	lease := access.NewLease(o.View.Hiding(&w.secrets), o.Network.Peers)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sessions[o.Session] = &running{cancel, lease}
	w.tasks.Go(func() {
		w.serve(ctx, o, lease, files)
		cancel(nil)
		w.report(Report{Closed: o.Session})
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.sessions, o.Session)
		w.lastUsed = time.Now()
	})
}

// relayed is a stream from the door that reports the addresses of the client's connection.
type relayed struct {
	*net.UnixConn
	local, remote net.Addr
}

func (r relayed) LocalAddr() net.Addr  { return r.local }
func (r relayed) RemoteAddr() net.Addr { return r.remote }

// serve runs a session to its end. It hangs up on a client if descriptors have run out.
func (w *worker) serve(ctx context.Context, o *Open, lease *access.Lease, files prefork.Files) {
	defer files.Close()
	if len(files) != 1+o.Buckets {
		return
	}
	socket, err := prefork.Socket[*net.UnixConn](files[0])
	if err != nil {
		return
	}
	defer socket.Close()
	var buckets []*access.Bucket
	for _, file := range files[1:] {
		bucket, err := access.OpenBucket(file)
		if err != nil {
			return
		}
		defer bucket.Close()
		buckets = append(buckets, bucket)
	}
	login := access.Login{
		Throttle: throttle(buckets),
		Begin:    func(ctx context.Context, a access.Activity) func(job.Summary, error) { return w.begin(ctx, o, a) },
	}
	if o.Scope != nil {
		login.Guard = access.NewGuard(o.Scope)
	}
	stream := relayed{socket, net.TCPAddrFromAddrPort(o.Local), net.TCPAddrFromAddrPort(o.Client)}
	if o.Hello == nil {
		w.serveFTP(ctx, o, lease.Grant(login), stream)
		return
	}
	session.ServeKept(ctx, w.draining, stream, o.Hello, func(stream net.Conn, hello *wire.Hello) error {
		next := *o
		next.Hello = hello
		defer lease.Release()
		return w.serveHaul(ctx, &next, lease.Grant(login), stream)
	})
}

func throttle(buckets []*access.Bucket) func(context.Context, int) error {
	if len(buckets) == 0 {
		return nil
	}
	return func(ctx context.Context, bytes int) (err error) {
		for _, bucket := range buckets {
			err = errors.Join(err, bucket.Wait(ctx, bytes))
		}
		return err
	}
}

// serveHaul runs a session of haul's protocol. An error says why it did not accept the session.
func (w *worker) serveHaul(ctx context.Context, o *Open, login access.Login, stream net.Conn) error {
	host := remote.Host{Registry: &w.registry, Accept: func(stream net.Conn, hello *wire.Hello) (*session.Session, func(), error) {
		return w.accept(o, stream, hello)
	}}
	s, forget, err := host.Accept(stream, o.Hello)
	if err != nil {
		return err
	}
	defer forget()
	site := &remote.Site{
		Login: login, Pool: w.pool, RDMA: &w.rdma, Draining: w.draining, Host: host,
		RDMADevice: o.Network.RDMADevice, RDMAMarking: o.Network.RDMAMarking,
	}
	_ = site.Serve(ctx, s) // The outcome has been reported with the activity.
	return nil
}

func (w *worker) accept(o *Open, stream net.Conn, hello *wire.Hello) (_ *session.Session, unregister func(), err error) {
	config := drivers.Config{
		RDMA: &w.rdma, RDMADevice: o.Network.RDMADevice, RDMAMarking: o.Network.RDMAMarking,
		QUIC: w.quicServer(o), UDP: w.udpServer(o, hello.Session),
	}
	return w.registry.Accept(stream, hello, session.Offer{Drivers: drivers.New(config), Advertised: o.Network.Advertise})
}

func (w *worker) serveFTP(ctx context.Context, o *Open, login access.Login, stream net.Conn) {
	s := &ftpsession.Session{
		Settings: ftpsession.Settings{PassivePorts: o.Network.PassivePorts, PublicAddress: o.Network.PublicAddress, AllowClear: o.Network.AllowClearFTP},
		Login:    login, Control: stream, Protected: o.Protected, Pool: w.pool, Draining: w.draining,
	}
	if o.Secure {
		s.Secure = func(ctx context.Context, conn *net.TCPConn) (ftpsession.SecureConn, error) {
			secure, err := w.secure(ctx, o.Session, conn)
			if err != nil {
				return nil, err
			}
			return secure, nil
		}
	}
	_ = s.Serve(ctx) // The outcomes have been reported with the activities.
}

type activity struct {
	moved   func() int64
	proceed chan struct{}
}

func (w *worker) begin(ctx context.Context, o *Open, what access.Activity) (end func(job.Summary, error)) {
	a := &activity{what.Moved, make(chan struct{})}
	w.mu.Lock()
	w.lastID++
	id := w.lastID
	w.activities[id] = a
	w.mu.Unlock()
	// An FTP client is silent while it sends, so nothing takes over from one.
	what.Receiving = what.Receiving && o.Hello != nil
	w.report(Report{Began: &Began{o.Session, id, what}})
	if what.Receiving {
		select {
		case <-a.proceed:
		case <-ctx.Done():
		}
	}
	return func(summary job.Summary, err error) {
		w.mu.Lock()
		delete(w.activities, id)
		w.mu.Unlock()
		ended := &Ended{ID: id, Summary: summary}
		if err != nil {
			ended.Error = job.AsError(err)
			_, ended.Unpaired = errors.AsType[*access.UnpairedError](err)
			_, ended.Unconfirmed = errors.AsType[*session.UnconfirmedError](err)
		}
		w.report(Report{Ended: ended})
	}
}

func (w *worker) moved() map[uint64]int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	moved := make(map[uint64]int64)
	for id, a := range w.activities {
		if a.moved != nil {
			moved[id] = a.moved()
		}
	}
	return moved
}
