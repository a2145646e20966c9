package door

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"haul/internal/access"
	"haul/internal/async"
	"haul/internal/auth"
	"haul/internal/ftp/ftpd"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
	"haul/internal/worker"
	"haul/prefork"
)

// clientConn is a client that has logged in.
type clientConn struct {
	*identity
	id uint64
	// name is the id by which the operator knows the session.
	name     string
	began    time.Time
	protocol string
	client   *ftpd.Client
	// site and view are as of its login. reviewed is the last site that it was checked against, and belongs to housekeep.
	site, reviewed *site
	view           access.View
	// account is its user as of its login, and reviewedAccount as of the last check.
	account, reviewedAccount *knownUser
	// clear says that one of haul's clients moves its data unencrypted.
	clear bool
	rtt   time.Duration
	// lastReceived is when its last bytes came, as time since the door started.
	lastReceived atomic.Int64
	worker       atomic.Pointer[workerConn]
	ended        atomic.Bool
	// dismissed says that the operator has ended it.
	dismissed atomic.Bool
	// closed is closed when its worker has finished with it, or is gone.
	closed chan struct{}
	// endManagement ends a management session, which never has a worker. It is nil for any other.
	endManagement context.CancelCauseFunc
}

// newSessionName is random, so that a host's servers and their restarts do not share names.
func newSessionName() string { return strings.ToLower(rand.Text()[:8]) }

// Control admits one of haul's own clients.
func (d *door) Control(ctx context.Context, c *ftpd.Client) {
	hello, err := session.ReadHello(c)
	if err == nil {
		err = d.admitHaul(ctx, c, hello)
	} else if !errors.Is(err, net.ErrClosed) { // One that the door has dropped was told to come back.
		d.log.Warn("login refused", "client", c.RemoteAddr().String(), "cause", err)
	}
	if err != nil {
		session.Refuse(c, d.spaceOut(err))
	}
}

func (d *door) admitHaul(ctx context.Context, c *ftpd.Client, hello *wire.Hello) error {
	cc, err := d.logIn(ctx, c, credentials{hello.User, hello.Password, auth.SecretProof(hello.TokenSecret), c.TLS})
	if err != nil {
		return err
	}
	if hello.Manage {
		return d.manage(ctx, cc, hello)
	}
	r, leave, err := d.openRendezvous(hello.Session)
	if err != nil {
		return err
	}
	defer leave()
	if hello.Clear && !cc.site.AllowClear {
		return &job.Error{Code: job.ErrRefused, Cause: "the server refuses to move data unencrypted", Remedy: "leave out --clear, or have the server started with --allow-clear"}
	}
	hello.TokenSecret, hello.Password = nil, ""
	cc.protocol, cc.clear, cc.rtt = "haul", hello.Clear, min(max(hello.RTT, 0), time.Second)
	return d.serve(ctx, cc, &worker.Open{Hello: hello}, func() { r.open(cc.worker.Load()) })
}

// FTP admits any other client.
func (d *door) FTP(ctx context.Context, c *ftpd.Client, login ftpd.Login, accept func()) error {
	cc, err := d.logIn(ctx, c, credentials{login.User, login.Password, auth.PasswordProof(login.Password), c.TLS})
	if err != nil {
		return err
	}
	if c.TLS == nil && !cc.site.AllowClearFTP { // A reload may have come since it named its user.
		return refusal("logins in the clear are not allowed", "use AUTH TLS")
	}
	cc.protocol = "ftp"
	if c.TLS != nil {
		cc.protocol = "ftps"
	}
	return d.serve(ctx, cc, &worker.Open{Secure: c.TLS != nil, Protected: login.Protected}, accept)
}

// serve gives a session to a worker, calls opened, and relays the session to its end. An error says why the session got no
// worker.
func (d *door) serve(ctx context.Context, cc *clientConn, open *worker.Open, opened func()) (err error) {
	defer func() {
		if err != nil {
			d.noteTurnedAway(cc, err)
		}
	}()
	buckets, err := d.register(cc)
	if err != nil {
		return err
	}
	defer d.unregister(cc)
	if !cc.client.Admitted() {
		return busy("too many clients are logging in")
	}
	w, release, err := d.acquire(ctx, cc)
	if err != nil {
		return busy("no worker has room")
	}
	defer release()
	stream, far, err := prefork.Pair()
	if err != nil {
		return busy(err.Error())
	}
	defer stream.Close()
	open.Session, open.View, open.Network, open.Listen = cc.id, cc.view, cc.site.Network, cc.site.listen
	open.Secrets, open.Scope = cc.site.Secrets, cc.scope
	open.Local, open.Client, open.Buckets = addrPort(cc.client.LocalAddr()), addrPort(cc.client.RemoteAddr()), len(buckets)
	taken := d.assign(cc, w) && w.conn.Send(&worker.Order{Open: open}, append([]syscall.Conn{far}, buckets...)...) == nil
	cc.worker.Store(w) // This follows the Open, since an End that overtook it would be lost.
	far.Close()
	if !taken {
		return busy("its worker has ended")
	}
	d.metrics.logins.WithLabelValues("accepted").Inc()
	opened()
	d.relay(ctx, cc, stream)
	<-cc.closed
	return nil
}

func (d *door) noteTurnedAway(cc *clientConn, why error) {
	d.metrics.logins.WithLabelValues("busy").Inc()
	d.log.Info("session turned away", "client", cc.client.RemoteAddr().String(), "user", cc.user, "cause", job.AsError(why).Cause)
}

func addrPort(address net.Addr) netip.AddrPort {
	at := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

// register counts a session against the limits, and returns the files of the buckets that bound it.
func (d *door) register(cc *clientConn) (buckets []syscall.Conn, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.draining.Load() {
		return nil, worker.ErrShutdown
	}
	if len(d.sessions) >= maxSessions() {
		return nil, busy("it has descriptors for no more sessions")
	}
	own := d.sessionsOf(cc.user)
	if most := cc.site.Sessions; most > 0 && len(d.sessions) >= most {
		return nil, busy(fmt.Sprintf("it has its limit of %d sessions", most))
	} else if most := cc.site.limitsOf(cc.user).Sessions; most > 0 && own >= most {
		return nil, busy(fmt.Sprintf("this user has their limit of %d sessions", most))
	}
	for _, name := range []string{cc.user, ""} {
		rate := cc.site.limitsOf(name).BytesPerSecond
		if rate == 0 {
			continue
		}
		if d.buckets[name] == nil {
			bucket, err := access.NewBucket()
			if err != nil {
				return nil, busy(err.Error())
			}
			bucket.SetRate(rate)
			d.buckets[name] = bucket
		}
		buckets = append(buckets, d.buckets[name].File)
	}
	d.lastID++
	cc.id, cc.closed = d.lastID, make(chan struct{})
	cc.lastReceived.Store(int64(time.Since(d.started)))
	d.sessions[cc.id] = cc
	d.wake.Raise()
	return buckets, nil
}

// sessionsOf counts a user's sessions. The caller holds mu.
func (d *door) sessionsOf(user string) (count int) {
	for _, cc := range d.sessions {
		if cc.user == user {
			count++
		}
	}
	return count
}

func (d *door) unregister(cc *clientConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.sessions, cc.id)
	if bucket := d.buckets[cc.user]; bucket != nil && d.sessionsOf(cc.user) == 0 {
		bucket.Close()
		delete(d.buckets, cc.user)
	}
	if w := cc.worker.Load(); w != nil {
		delete(w.clients, cc.id)
	}
	d.lastUsed = time.Now()
}

// assign notes that a worker has a session, and reports whether that worker is still there.
func (d *door) assign(cc *clientConn, w *workerConn) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	w.clients[cc.id] = cc
	return d.workers[w]
}

// allClients returns all sessions, including those for management.
func (d *door) allClients() []*clientConn {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Values(d.sessions)), maps.Values(d.managers))
}

// finalReadLimit is how long a client may take to read the last that its worker has sent.
const finalReadLimit = 20 * time.Second

// relay joins a client and its worker, until the worker has closed the stream and the client has had all of it.
func (d *door) relay(ctx context.Context, cc *clientConn, stream *net.UnixConn) {
	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	passedOn := make(chan struct{})
	helpers.Go(func() {
		defer close(passedOn)
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			cc.lastReceived.Store(int64(time.Since(d.started)))
			return stream.Write(p)
		}), cc.client)
		_ = stream.CloseWrite()
	})
	helpers.Go(func() {
		defer cc.client.Close()
		select {
		case <-cc.closed:
		case <-ctx.Done():
		}
		for since := time.Now(); ctx.Err() == nil && min(d.silence(cc), time.Since(since)) < finalReadLimit; {
			_ = async.Sleep(ctx, time.Second) // The loop ends with ctx.
		}
	})
	if _, err := io.Copy(writerFunc(cc.client.Write), stream); err != nil {
		// The client has hung up, and the report that its job succeeded may be still unread.
		_ = stream.CloseRead()
		select {
		case <-passedOn:
		case <-time.After(finalReadLimit):
		case <-ctx.Done():
		}
	}
	stream.Close()
}

func (d *door) silence(cc *clientConn) time.Duration {
	return time.Since(d.started) - time.Duration(cc.lastReceived.Load())
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
