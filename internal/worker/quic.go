package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/transport"
	"haul/internal/transport/quic"
)

// quicPorts are those of the server's range that this worker holds, while it has
// sessions that want them. The kernel sees to it that each has one holder.
type quicPorts struct {
	mu      sync.Mutex
	users   int
	ports   []uint16
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// borrow returns the ports for a session, which calls release when it has ended.
func (q *quicPorts) borrow(o *Open, sessions quic.Sessions) (ports []uint16, release func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.users == 0 {
		all := o.Network.QUICPorts
		listener, err := quic.Listen(o.Listen, all, min(max(all.Count/4, 1), 8))
		if err != nil {
			return nil, nil, noPort("QUIC", all, err)
		}
		var ctx context.Context
		ctx, q.stop = context.WithCancel(context.Background())
		q.ports = listener.Ports()
		q.serving.Go(func() { listener.Serve(ctx, sessions) })
	}
	q.users++
	return q.ports, q.release, nil
}

func (q *quicPorts) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.users--
	if q.users == 0 {
		q.stop()
		q.serving.Wait()
	}
}

// noPort words the failure of a transport to get any of the server's UDP ports.
func noPort(name string, all transport.Ports, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return &job.Error{
			Code: job.ErrConnection, Cause: fmt.Sprintf("the server's %s ports, %v, are all in use", name, all),
			Remedy: "have it started with more --quic-ports, or " + session.AnyTransport, RetryAfter: time.Second,
		}
	}
	return &job.Error{
		Code: job.ErrConnection, Cause: fmt.Sprintf("the server cannot open its %s ports, %v: %s", name, all, session.Reason(err)),
		Remedy: "have it started with other --quic-ports, or " + session.AnyTransport, Permanent: true,
	}
}
