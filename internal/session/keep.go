package session

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"haul/internal/auth"
	"haul/internal/wire"
)

const (
	// keepLimit is the age from which a login gets no further session, so that its client proves its identity again.
	keepLimit = time.Hour
	// windDown, beyond some round trips, is how long a server may take to finish with a session.
	windDown = 5 * time.Second
)

// Keeper holds a client's logins open between sessions. The zero value is ready. It
// is safe for concurrent use, and must be closed after its sessions.
type Keeper struct {
	mu   sync.Mutex
	idle map[keptKey]*keptLogin
}

type keptKey struct {
	login  *auth.Login
	server string
}

// keptLogin has the dialer of its first session, for what that found out about the way.
type keptLogin struct {
	*line
	first  *dialer
	routes []Route
}

// Close hangs up.
func (k *Keeper) Close() {
	for _, kept := range k.idle {
		kept.close()
	}
	k.idle = nil
}

func (k *Keeper) swap(o *DialOptions, kept *keptLogin) (earlier *keptLogin) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.idle == nil {
		k.idle = make(map[keptKey]*keptLogin)
	}
	key := keptKey{o.Login, o.Server}
	if earlier, k.idle[key] = k.idle[key], kept; kept == nil {
		delete(k.idle, key)
	}
	return earlier
}

// lend returns the stream of a session, and takes the login back when that is closed.
func (k *Keeper) lend(kept *keptLogin) net.Conn {
	return kept.next(func() {
		kept.end()
		if other := k.swap(&kept.first.DialOptions, kept); other != nil {
			other.close()
		}
	})
}

// adopt takes over the connection of a session that has sent its login.
func (k *Keeper) adopt(s *Session) error {
	if err := s.client.awaitSwitch(); err != nil {
		return err
	}
	s.stream = k.lend(&keptLogin{newLine(s.stream), s.client, s.client.Routes})
	return nil
}

// take returns a login that is ready for a further session, or nil.
func (k *Keeper) take(ctx context.Context, o *DialOptions) *keptLogin {
	if k == nil {
		return nil
	}
	kept := k.swap(o, nil)
	if kept == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, windDown+3*kept.first.hello.RTT)
	defer cancel()
	if kept.awaitEnd(ctx) {
		select {
		case <-kept.arrived: // the server has hung up
		default:
			return kept
		}
	}
	kept.close()
	return nil
}

// resume is Dial on a kept login. Lanes find it by its id, and a new secret keeps those of earlier sessions out.
func (k *Keeper) resume(ctx context.Context, o DialOptions, kept *keptLogin) (*Session, error) {
	first := kept.first
	o.Routes = kept.routes
	d, s, err := newDialer(o, k.lend(kept), first.hello.RTT)
	d.resumed = true
	if d.sameHost, d.hello.Session = first.sameHost, first.hello.Session; err == nil {
		err = d.offer(s, s.LocalAddr())
	}
	if err != nil {
		s.stream.Close()
		return nil, err
	}
	_ = s.Send(&wire.Message{Hello: &d.hello}) // it is far below a frame's limit
	d.openTCP(ctx, s)
	return s, nil
}

// Resumed reports whether a client's session is on a kept login, which may have died unnoticed.
func (s *Session) Resumed() bool { return s.client.resumed }

// ServeKept calls serve for a login's first session, and if the client asked for that, for each further
// one until ctx ends or draining is closed. Serve returns why it did not accept the session.
func ServeKept(ctx context.Context, draining <-chan struct{}, conn net.Conn, first *wire.Hello, serve func(net.Conn, *wire.Hello) error) {
	session := func(stream net.Conn, hello *wire.Hello) {
		if err := serve(stream, hello); err != nil {
			Refuse(stream, err)
		}
		stream.Close()
	}
	if !first.Keep {
		session(conn, first)
		return
	}
	l := newLine(conn)
	defer l.close()
	ctx, cancel := context.WithTimeout(ctx, keepLimit)
	defer cancel()
	// What the front door has checked stays as it was.
	for hello := first; hello != nil && hello.Session == first.Session && hello.Clear == first.Clear; hello = l.awaitHello(ctx, draining) {
		session(l.next(func() {}), hello)
	}
}

// awaitHello returns nil if there is to be no further session.
func (l *line) awaitHello(ctx context.Context, draining <-chan struct{}) *wire.Hello {
	select {
	case <-ctx.Done():
		return nil
	case <-draining:
		return nil
	default:
	}
	l.end()
	ending, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	if !l.awaitEnd(ending) {
		return nil
	}
	select {
	case frame := <-l.arrived:
		hello, _ := ReadHello(bytes.NewReader(frame))
		return hello
	case <-ctx.Done():
	case <-draining:
	}
	return nil
}
