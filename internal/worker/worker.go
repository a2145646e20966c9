// Package worker is the process that runs as a user's account, and serves the
// sessions that the front door hands to it. It holds no key or secret of the site's.
package worker

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage/posix"
	"haul/internal/transport/quic"
	"haul/internal/transport/udp"
	"haul/pipeline"
	"haul/prefork"
	"haul/zerocopy"
)

const (
	// warmSlots are resident and registered before the first session.
	warmSlots   = 32
	reportEvery = time.Second
)

// ErrShutdown is what clients are told when the server stops.
var ErrShutdown = &job.Error{
	Code:   job.ErrConnection,
	Cause:  "the server is shutting down",
	Remedy: "run the same command again once it is back, to carry on",
}

type worker struct {
	Setup
	door     *prefork.Conn[Report, Order]
	pool     *pipeline.Pool
	loans    *loans
	rdma     zerocopy.Host
	registry session.Registry
	quic     quic.Shared
	udp      udp.Listener
	lanes    laneBudget
	secrets  posix.Secrets
	draining chan struct{}
	// tasks are all of the worker's goroutines.
	tasks sync.WaitGroup

	mu         sync.Mutex
	sessions   map[uint64]*running
	activities map[uint64]*activity
	lastID     uint64
	// lastUsed is when the last session ended, or zero if memory has been given back since.
	lastUsed time.Time
}

// Run serves until the door says Stop, or is gone. It owns the socket.
func Run(socket *net.UnixConn) (err error) {
	w := &worker{
		door: prefork.NewConn[Report, Order](socket), draining: make(chan struct{}),
		sessions: make(map[uint64]*running), activities: make(map[uint64]*activity),
	}
	defer w.door.Close()
	first, _, err := w.door.Receive()
	if err != nil || first.Setup == nil {
		return errors.Join(errors.New("the worker was not set up"), err)
	}
	w.Setup = *first.Setup
	w.pool, err = pipeline.NewPool(w.Memory)
	if err != nil {
		return err
	}
	defer w.pool.Close()
	defer w.rdma.Close()
	w.rdma.MostSlots = pipeline.Ahead(w.pool.MostShare(int64(w.MostLent.Shares) * w.Memory))
	w.rdma.Warm(w.pool.Warm(warmSlots), w.RDMADevice)

	ctx, stop := context.WithCancelCause(context.Background())
	defer w.tasks.Wait()
	defer stop(ErrShutdown)
	w.loans = &loans{
		share: w.Memory, answers: make(chan int, 1), stopped: ctx.Done(),
		ask: func(shares int) { w.report(Report{Borrow: &Loan{shares}}) },
	}
	w.pool.Lender = w.loans
	w.tasks.Go(func() { w.housekeep(ctx) })
	drain := sync.OnceFunc(func() { close(w.draining) })
	for {
		order, files, err := w.door.Receive()
		switch {
		case err != nil || order.Stop:
			return nil
		case order.Open != nil:
			w.open(ctx, order.Open, files)
		case order.Lane != nil && len(files) == 1:
			w.join(ctx, order.Lane, files[0])
		case order.Renew != nil:
			w.renew(ctx, order.Renew)
		case order.Lent != nil:
			w.loans.answer(order.Lent.Shares)
		case order.Recall:
			w.tasks.Go(w.pool.Recall) // It waits for an answer that this loop receives.
		case order.Drain:
			drain()
		default:
			w.signalSession(order)
		}
	}
}

// signalSession carries out a Proceed or an End.
func (w *worker) signalSession(order *Order) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if a := w.activities[order.Proceed]; a != nil {
		close(a.proceed)
	} else if order.End != nil && w.sessions[order.End.Session] != nil {
		w.sessions[order.End.Session].end(order.End.Why)
	}
}

// report ignores a broken socket, which Receive notices.
func (w *worker) report(r Report, files ...syscall.Conn) {
	r.PID, r.Registrations = os.Getpid(), w.rdma.Registrations()
	_ = w.door.Send(&r, files...)
}

// housekeep tells the door how far the activities are, and gives memory back after a pause.
func (w *worker) housekeep(ctx context.Context) {
	w.report(Report{})
	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if moved := w.moved(); len(moved) > 0 {
			w.report(Report{Moved: moved})
		}
		trimmed := w.trim()
		if trimmed {
			w.report(Report{}) // The door shows what is registered.
		}
	}
}

func (w *worker) trim() (trimmed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.sessions) > 0 || w.lastUsed.IsZero() || time.Since(w.lastUsed) < w.Idle {
		return false
	}
	w.lastUsed = (time.Time{})
	w.pool.Trim(warmSlots, w.rdma.Forget)
	w.rdma.Trim()
	debug.FreeOSMemory()
	return true
}
