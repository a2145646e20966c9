package ftpsession

import (
	"container/list"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/transport/tcp"
)

// maxUnresumed is how many transfers in a row may fail for want of resumption before the session ends.
// A client that has lost its ticket, as Go's does when it abandons a handshake, gets another only by logging in again.
const maxUnresumed = 3

var errUnresumed = &reply{425, "The data connection did not resume the TLS session of the control connection; turn on session reuse " +
	"in the client, or have the server started with --allow-unresumed-ftps (at a site, ftp.allow_unresumed)"}

var errNoSecondTry = &reply{425, "TLS failed on the data connection, and no other came"}

// greeter takes a protected stream's connection while its transfer is still being asked for.
// That saves a round trip, and curl reads no reply until its handshake is answered or a timer ends.
type greeter struct {
	group  errgroup.Group
	cancel context.CancelFunc
	// asked is closed once the transfer has been asked for.
	asked chan struct{}
}

func (c *conversation) greetEarly(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	g := &greeter{cancel: cancel, asked: make(chan struct{})}
	g.group.Go(func() error { return c.acceptOne(ctx, g.asked) })
	c.data.greeter = g
}

// wait returns when the transfer has its connection, or will get none. It is called once.
func (g *greeter) wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, g.cancel)()
	close(g.asked)
	return g.group.Wait()
}

func (g *greeter) close() {
	g.cancel()
	_ = g.group.Wait() // No transfer needs its outcome.
}

// acceptOne takes a stream's connection.
func (c *conversation) acceptOne(ctx context.Context, asked <-chan struct{}) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var taken atomic.Bool
	return c.accept(ctx, asked, func(conn SecureConn) {
		if taken.Swap(true) {
			conn.Close()
		} else {
			c.data.add(conn, 0)
		}
		stop()
	})
}

// accept hands over the connections to the passive port, each in a goroutine of its own, until ctx
// ends and they have returned. One from another host is closed, and so is one that has failed at TLS.
// It gives up if only such failures come, but not before asked is closed, unless that is nil.
func (c *conversation) accept(ctx context.Context, asked <-chan struct{}, use func(SecureConn)) error {
	listener := c.data.passive
	_ = listener.SetDeadline(time.Time{}) // if it is closed, Accept says so
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	pending := &handshakes{failed: make(chan struct{})}
	hopeless := make(chan error, 1)
	group.Go(func() {
		hopeless <- c.awaitHopeless(ctx, asked, pending)
		_ = listener.SetDeadline(time.Now())
	})
	for {
		socket, err := listener.AcceptTCP()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return <-hopeless
		} else if err != nil {
			return replyf(425, "Cannot accept a data connection: %v", err)
		}
		host := hostOf(socket.RemoteAddr())
		if !c.allowed(ctx, host) {
			c.meter.turnAway(host.String() + " was turned away, as it is neither the client nor a --peer")
			socket.Close()
			continue
		}
		tcp.Tune(socket)
		shaking, done := pending.begin(ctx)
		group.Go(func() {
			conn, err := c.secure(shaking, socket)
			done()
			if err == nil {
				use(conn)
				return
			}
			c.meter.turnAway("TLS failed on a data connection: " + err.Error())
			if errors.Is(err, ErrUnresumed) {
				pending.fail(errUnresumed)
			} else if c.isClient(host) {
				pending.fail(errNoSecondTry)
			}
		})
	}
}

// awaitHopeless returns why a transfer will get no connection, or nil when ctx ends.
func (c *conversation) awaitHopeless(ctx context.Context, asked <-chan struct{}, pending *handshakes) error {
	for _, event := range []<-chan struct{}{asked, pending.failed} {
		if event == nil {
			continue
		}
		select {
		case <-event:
		case <-ctx.Done():
			return nil
		}
	}
	for {
		select {
		case <-time.After(c.timing.secondTry):
		case <-ctx.Done():
			return nil
		}
		if failure := pending.outcome(); failure != nil && len(c.data.open()) == 0 {
			return failure
		}
	}
}

// handshakes tracks TLS on a passive port. It is safe for concurrent use.
type handshakes struct {
	// failed is closed at the first failure.
	failed chan struct{}

	mu      sync.Mutex
	running list.List // of context.CancelFunc, oldest first
	failure *reply
}

// begin notes a handshake. If there are too many it ends the oldest, so that silent connections cannot lock the client out.
func (h *handshakes) begin(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running.Len() == maxLinks {
		cancelOldest := h.running.Remove(h.running.Front()).(context.CancelFunc)
		cancelOldest()
	}
	own := h.running.PushBack(cancel)
	return ctx, func() {
		cancel()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.running.Remove(own)
	}
}

// fail notes a failure. Of several, errUnresumed is kept, since it names a remedy.
func (h *handshakes) fail(why *reply) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure == nil {
		close(h.failed)
	}
	if h.failure != errUnresumed {
		h.failure = why
	}
}

// outcome returns the failure, or nil while a handshake runs that may yet succeed.
func (h *handshakes) outcome() *reply {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running.Len() > 0 {
		return nil
	}
	return h.failure
}

// countUnresumed takes a transfer's last reply, and returns the one to send.
func (c *conversation) countUnresumed(answer *reply) *reply {
	if answer != errUnresumed {
		c.unresumed = 0
		return answer
	}
	c.unresumed++
	if c.unresumed == maxUnresumed {
		return &reply{421, answer.text}
	}
	return answer
}
