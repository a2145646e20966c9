package door

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/ftp/ftpd"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
	"haul/internal/worker"
	"haul/prefork"
)

// guest is a client that has logged in.
type guest struct {
	*identity
	id       uint64
	protocol string
	client   *ftpd.Client
	// site and view are as of its login. Reviewed is the patrol's: the last site that it was checked against.
	site, reviewed *site
	view           access.View
	// clear says that one of haul's clients moves its data unencrypted.
	clear bool
	rtt   time.Duration
	// heard is when its last bytes came, as time since the door started.
	heard  atomic.Int64
	worker atomic.Pointer[link]
	ended  atomic.Bool
	// closed is closed when its worker has finished with it, or is gone.
	closed chan struct{}
}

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
	g, err := d.logIn(ctx, c, claim{hello.User, hello.Password, auth.ShownSecret(hello.TokenSecret), c.TLS})
	if err != nil {
		return err
	}
	m, leave, err := d.host(hello.Session)
	if err != nil {
		return err
	}
	defer leave()
	if hello.Clear && !g.site.AllowClear {
		return &job.Error{Code: job.ErrRefused, Cause: "the server refuses to move data unencrypted", Remedy: "leave out --clear, or have the server started with --allow-clear"}
	}
	hello.TokenSecret, hello.Password = nil, ""
	g.protocol, g.clear, g.rtt = "haul", hello.Clear, min(max(hello.RTT, 0), time.Second)
	return d.serve(ctx, g, &worker.Open{Hello: hello}, func() { m.open(g.worker.Load()) })
}

// FTP admits any other client.
func (d *door) FTP(ctx context.Context, c *ftpd.Client, login ftpd.Login, accept func()) error {
	g, err := d.logIn(ctx, c, claim{login.User, login.Password, auth.ShownPassword(login.Password), c.TLS})
	if err != nil {
		return err
	}
	if c.TLS == nil && !g.site.AllowClearFTP { // A reload may have come since it named its user.
		return refusal("logins in the clear are not allowed", "use AUTH TLS")
	}
	g.protocol = "ftp"
	if c.TLS != nil {
		g.protocol = "ftps"
	}
	return d.serve(ctx, g, &worker.Open{Secure: c.TLS != nil, Protected: login.Protected}, accept)
}

// serve calls opened once a worker has the session, and then relays it to its end. It returns why it did not.
func (d *door) serve(ctx context.Context, g *guest, open *worker.Open, opened func()) (err error) {
	defer func() {
		if err != nil {
			d.metrics.logins.WithLabelValues("busy").Inc()
			d.log.Info("session turned away", "client", g.client.RemoteAddr().String(), "user", g.user, "cause", job.AsError(err).Cause)
		}
	}()
	buckets, err := d.register(g)
	if err != nil {
		return err
	}
	defer d.unregister(g)
	if !g.client.Admitted() {
		return busy("too many clients are logging in")
	}
	l, release, err := d.acquire(ctx, g)
	if err != nil {
		return busy("no worker has room")
	}
	defer release()
	stream, far, err := prefork.Pair()
	if err != nil {
		return busy(err.Error())
	}
	defer stream.Close()
	open.Session, open.View, open.Network, open.Listen = g.id, g.view, g.site.Network, g.site.listen
	open.Secrets = g.site.Secrets
	open.Local, open.Client, open.Buckets = addrPort(g.client.LocalAddr()), addrPort(g.client.RemoteAddr()), len(buckets)
	taken := d.assign(g, l) && l.conn.Send(&worker.Order{Open: open}, append([]syscall.Conn{far}, buckets...)...) == nil
	g.worker.Store(l) // only now, since an End that overtook the Open would be lost
	if far.Close(); !taken {
		return busy("its worker has ended")
	}
	d.metrics.logins.WithLabelValues("accepted").Inc()
	opened()
	d.relay(ctx, g, stream)
	<-g.closed
	return nil
}

func addrPort(address net.Addr) netip.AddrPort {
	at := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

// register counts a session against the limits, and returns the files of the buckets that bound it.
func (d *door) register(g *guest) (buckets []syscall.Conn, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.draining.Load() {
		return nil, worker.ErrShutdown
	}
	if len(d.sessions) >= mostSessions() {
		return nil, busy("it has descriptors for no more sessions")
	}
	own := 0
	for _, other := range d.sessions {
		if other.user == g.user {
			own++
		}
	}
	if most := g.site.Sessions; most > 0 && len(d.sessions) >= most {
		return nil, busy(fmt.Sprintf("it has its limit of %d sessions", most))
	} else if most := g.site.limitsOf(g.user).Sessions; most > 0 && own >= most {
		return nil, busy(fmt.Sprintf("this user has their limit of %d sessions", most))
	}
	for _, name := range []string{g.user, ""} {
		rate := g.site.limitsOf(name).BytesPerSecond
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
	g.id, g.closed = d.lastID, make(chan struct{})
	g.heard.Store(int64(time.Since(d.started)))
	d.sessions[g.id] = g
	return buckets, nil
}

func (d *door) unregister(g *guest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.sessions, g.id)
	if l := g.worker.Load(); l != nil {
		delete(l.guests, g.id)
	}
	d.used = time.Now()
}

// assign reports whether the worker is still there.
func (d *door) assign(g *guest, l *link) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	l.guests[g.id] = g
	return d.workers[l]
}

func (d *door) guests() []*guest {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.sessions))
}

// lastWordsLimit is how long a client may take to read what its worker has left for it.
const lastWordsLimit = 20 * time.Second

// relay joins a client and its worker, until the worker has closed the stream and the client has had all of it.
func (d *door) relay(ctx context.Context, g *guest, stream *net.UnixConn) {
	ctx, stop := context.WithCancel(ctx)
	var beside sync.WaitGroup
	defer beside.Wait()
	defer stop()
	passedOn := make(chan struct{})
	beside.Go(func() {
		defer close(passedOn)
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			g.heard.Store(int64(time.Since(d.started)))
			return stream.Write(p)
		}), g.client)
		_ = stream.CloseWrite()
	})
	beside.Go(func() {
		defer g.client.Close()
		select {
		case <-g.closed:
		case <-ctx.Done():
		}
		for since := time.Now(); ctx.Err() == nil && min(d.silence(g), time.Since(since)) < lastWordsLimit; {
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	})
	if _, err := io.Copy(writerFunc(g.client.Write), stream); err != nil {
		// The client has hung up, and the report that its job succeeded may be still unread.
		_ = stream.CloseRead()
		select {
		case <-passedOn:
		case <-time.After(lastWordsLimit):
		case <-ctx.Done():
		}
	}
	stream.Close()
}

func (d *door) silence(g *guest) time.Duration {
	return time.Since(d.started) - time.Duration(g.heard.Load())
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
