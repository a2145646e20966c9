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
	// A connection that is older than keepLimit gets no further session, so that its client has to prove its identity again.
	keepLimit = time.Hour
	// windDown, plus some round trips, is how long a server may take to finish with a session.
	windDown = 5 * time.Second
)

// ConnCache keeps a client's control connections open between sessions, which saves logging in again.
// The zero value is ready. It is safe for concurrent use, and must be closed after its sessions.
type ConnCache struct {
	mu   sync.Mutex
	idle map[cacheKey]*cachedConn
}

type cacheKey struct {
	login  *auth.Login
	server string
}

// cachedConn is a cached connection. Later sessions reuse what its first session found out about the path.
type cachedConn struct {
	*keptConn
	first  *Client
	routes []Route
}

// Close closes the idle connections.
func (cache *ConnCache) Close() {
	for _, kept := range cache.idle {
		kept.close()
	}
	cache.idle = nil
}

// swap replaces the idle connection for a login and server, and returns the earlier one. Either may be nil.
func (cache *ConnCache) swap(o *DialOptions, kept *cachedConn) (earlier *cachedConn) {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.idle == nil {
		cache.idle = make(map[cacheKey]*cachedConn)
	}
	key := cacheKey{o.Login, o.Server}
	earlier = cache.idle[key]
	delete(cache.idle, key)
	if kept != nil {
		cache.idle[key] = kept
	}
	return earlier
}

// adopt takes over the connection of a client that has sent its login.
func (cache *ConnCache) adopt(c *Client) error {
	if err := c.skipReplies(); err != nil {
		return err
	}
	c.stream = cache.lend(&cachedConn{newKeptConn(c.stream), c, c.options.Routes})
	return nil
}

// lend returns the stream for a session. Closing that stream puts the connection back in the cache.
func (cache *ConnCache) lend(kept *cachedConn) net.Conn {
	return kept.next(func() {
		kept.end()
		if other := cache.swap(&kept.first.options, kept); other != nil {
			other.close()
		}
	})
}

// take removes and returns a connection that is ready for a further session, or nil.
func (cache *ConnCache) take(ctx context.Context, o *DialOptions) *cachedConn {
	if cache == nil {
		return nil
	}
	kept := cache.swap(o, nil)
	if kept == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, windDown+3*kept.first.hello.RTT)
	defer cancel()
	ended := kept.awaitEnd(ctx)
	if ended {
		select {
		case <-kept.arrived: // The server has hung up.
		default:
			return kept
		}
	}
	kept.close()
	return nil
}

// resume is Dial on a cached connection. The session keeps the id of the first, since the server routes lanes by that.
// It gets a new secret, which keeps the lanes of earlier sessions out.
func (cache *ConnCache) resume(ctx context.Context, o DialOptions, kept *cachedConn) (*Client, error) {
	first := kept.first
	o.Routes = kept.routes
	c, err := newClient(o, cache.lend(kept), first.hello.RTT)
	if err != nil {
		c.stream.Close()
		return nil, err
	}
	c.resumed, c.sameHost, c.hello.Session = true, first.sameHost, first.hello.Session
	if err := c.sendHello(); err != nil {
		return nil, err
	}
	c.openTCP(ctx)
	return c, nil
}

// ServeKept calls serve for the first session on a connection. If the client has asked to keep the connection, it also does so
// for each further session, until ctx ends or stopping is closed. serve returns an error if it does not accept the session.
func ServeKept(ctx context.Context, stopping <-chan struct{}, conn net.Conn, first *wire.Hello, serve func(net.Conn, *wire.Hello) error) {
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
	c := newKeptConn(conn)
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, keepLimit)
	defer cancel()
	// A further session may not change what the front door checked at the login.
	for hello := first; hello != nil && hello.Session == first.Session && hello.Clear == first.Clear; hello = c.awaitHello(ctx, stopping) {
		session(c.next(func() {}), hello)
	}
}

// awaitHello ends the latest session and returns the next one's Hello, or nil if there is to be none.
func (c *keptConn) awaitHello(ctx context.Context, stopping <-chan struct{}) *wire.Hello {
	select {
	case <-ctx.Done():
		return nil
	case <-stopping:
		return nil
	default:
	}
	c.end()
	ending, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	ended := c.awaitEnd(ending)
	if !ended {
		return nil
	}
	select {
	case frame := <-c.arrived:
		hello, _ := ReadHello(bytes.NewReader(frame))
		return hello
	case <-ctx.Done():
	case <-stopping:
	}
	return nil
}
