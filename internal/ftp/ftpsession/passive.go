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

	"haul/internal/async"
	"haul/internal/transport/tcp"
)

// maxUnresumed is how many transfers in a row may fail for want of resumption before the session ends.
// A client that has lost its ticket, as Go's does when it abandons a handshake, gets another only by logging in again.
const maxUnresumed = 3

var errUnresumed = &reply{425, "The data connection did not resume the TLS session of the control connection; turn on session reuse " +
	"in the client, or have the server started with --allow-unresumed-ftps (at a site, ftp.allow_unresumed)"}

var errNoSecondTry = &reply{425, "TLS failed on the data connection, and no other came"}

// earlyAccept accepts the TLS connection of a transfer in MODE S before the transfer is asked for. That saves a round
// trip. Also, curl reads no reply until its handshake is answered or a timer ends.
type earlyAccept struct {
	group  errgroup.Group
	cancel context.CancelFunc
	// asked is closed once the transfer has been asked for.
	asked chan struct{}
}

func (d *dataConns) acceptEarly(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	e := &earlyAccept{cancel: cancel, asked: make(chan struct{})}
	e.group.Go(func() error { return d.acceptOne(ctx, e.asked) })
	d.earlyAccept = e
}

// wait returns when the transfer has its connection, or will get none. It is called once.
func (e *earlyAccept) wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, e.cancel)()
	close(e.asked)
	return e.group.Wait()
}

func (e *earlyAccept) close() {
	e.cancel()
	_ = e.group.Wait() // No transfer needs its outcome.
}

// acceptOne accepts the one connection of a transfer in MODE S.
func (d *dataConns) acceptOne(ctx context.Context, asked <-chan struct{}) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var taken atomic.Bool
	return d.accept(ctx, asked, func(conn SecureConn) {
		wasTaken := taken.Swap(true)
		if wasTaken {
			conn.Close()
		} else {
			d.add(conn, 0)
		}
		stop()
	})
}

// accept calls use for each connection to the passive port, in a goroutine of its own. It returns when ctx has ended and
// those calls have returned. It closes a connection that comes from another host or fails at TLS. If all connections fail
// at TLS, it gives up, but not before asked is closed. Asked may be nil.
func (d *dataConns) accept(ctx context.Context, asked <-chan struct{}, use func(SecureConn)) error {
	listener := d.passive
	_ = listener.SetDeadline(time.Time{}) // If the listener is closed, Accept fails.
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	pending := &handshakes{failed: make(chan struct{})}
	failed := make(chan error, 1)
	group.Go(func() {
		failed <- d.awaitFailure(ctx, asked, pending)
		_ = listener.SetDeadline(time.Now())
	})
	for {
		socket, err := listener.AcceptTCP()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return <-failed
		} else if err != nil {
			return replyf(425, "Cannot accept a data connection: %v", err)
		}
		host := hostOf(socket.RemoteAddr())
		if !d.allowed(ctx, host) {
			d.noteRefusal(host.String() + " was turned away, as it is neither the client nor a --peer")
			socket.Close()
			continue
		}
		tcp.Tune(socket)
		handshakeCtx, done := pending.begin(ctx)
		group.Go(func() {
			conn, err := d.secure(handshakeCtx, socket)
			done()
			if err == nil {
				use(conn)
				return
			}
			d.noteRefusal("TLS failed on a data connection: " + err.Error())
			if errors.Is(err, ErrUnresumed) {
				pending.fail(errUnresumed)
			} else if d.isClient(host) {
				pending.fail(errNoSecondTry)
			}
		})
	}
}

// awaitFailure waits until it is clear that a transfer will get no connection, and returns why. It returns nil when ctx
// ends.
func (d *dataConns) awaitFailure(ctx context.Context, asked <-chan struct{}, pending *handshakes) error {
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
	for async.Sleep(ctx, d.session.timing.secondTry) == nil {
		if failure := pending.outcome(); failure != nil && len(d.open()) == 0 {
			return failure
		}
	}
	return nil
}

// handshakes tracks the TLS handshakes on a passive port. It is safe for concurrent use.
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
