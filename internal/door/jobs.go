package door

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"

	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/queue/queuerpc"
	"haul/internal/rpc"
	"haul/internal/worker"
)

// Executor carries out a server's detached jobs. It lives in a higher layer than the door, as it is a client of the server.
type Executor interface {
	queue.Executor
	// Accept refuses a submission that it could not or may not run. It sets the submission's Command, Source and Dest.
	Accept(ctx context.Context, s *queue.Submission) error
}

// NewExecutor returns an Executor that reaches the server's own listener at HOST:PORT, and dials no other address unless allowPeer accepts it.
type NewExecutor func(ownAddress string, allowPeer func(context.Context, netip.Addr) bool) Executor

var (
	errNoQueue  = &job.Error{Code: job.ErrRefused, Cause: "this server has no queue, as it cannot write to its state directory", Remedy: "ask its operator"}
	errQueueOff = &job.Error{Code: job.ErrRefused, Cause: "this server takes no detached jobs", Remedy: "ask its operator to set jobs.enabled"}
)

// hostedQueue is a server's queue of detached jobs.
type hostedQueue struct {
	*queue.Queue
	executor Executor
	// stop interrupts the jobs that run, which are resumed at the next start, or by another node. It is set by runQueue.
	stop context.CancelFunc
}

// openQueue returns nil if the server has no directory for jobs that it can write to.
func (d *door) openQueue(newExecutor NewExecutor) *hostedQueue {
	if d.jobsDir == nil {
		return nil
	}
	s := d.site.Load()
	dir := pathOf(d.jobsDir, filepath.Join(s.StateDir, config.JobsDir))
	q, err := queue.Open(filepath.Join(dir, s.Jobs.Queue), queue.Options{
		Settings: queueSettings(s.Jobs), OnChange: d.noteChange,
		OnProblem: func(err error) { d.log.Error("the queue has a problem", "cause", err) },
	})
	if err != nil {
		d.log.Warn("this server takes no detached jobs", "cause", err)
		return nil
	}
	return &hostedQueue{Queue: q, executor: newExecutor(ownAddress(d.listener), d.allowPeer)}
}

// runQueue has the queue's jobs run in the background, until ctx ends.
func (d *door) runQueue(ctx context.Context) {
	ctx, d.queue.stop = context.WithCancel(ctx)
	d.tasks.Go(func() { d.queue.Run(ctx, d.queue.executor) })
}

func queueSettings(j config.Jobs) queue.Settings {
	return queue.Settings{
		Running: j.All.Running, RunningPerUser: j.User.Running, Unfinished: j.All.Unfinished, UnfinishedPerUser: j.User.Unfinished,
		Patience: j.Deadline, History: j.History, Notify: j.Notify,
	}
}

// ownAddress returns the HOST:PORT at which this process reaches a listener. A listener on all addresses takes IPv4 too.
func ownAddress(listener net.Listener) string {
	at := addrPort(listener.Addr())
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), at.Port())
	}
	return at.String()
}

// allowPeer follows reloads.
func (d *door) allowPeer(ctx context.Context, address netip.Addr) bool {
	return d.site.Load().Peers.Allow(ctx, address)
}

// addJobMethods offers a login the jobs that it may see.
func (d *door) addJobMethods(methods *rpc.Mux, cc *clientConn) {
	queuerpc.Register(methods, func() (queue.Service, error) {
		if d.queue == nil {
			return nil, errNoQueue
		}
		scope := scopeOf(cc.identity)
		return &guardedJobs{Service: d.queue.For(cc.user, scope), door: d, scope: scope, asker: cc.auditFields()}, nil
	})
}

// scopeOf confines a token that has less than all of its user's rights to the jobs that it has submitted itself.
// Its paths would not tell which others it may see, since each job has an end at another server too.
func scopeOf(who *identity) string {
	if who.isNarrow() {
		return who.issued.Name
	}
	return ""
}

// addOperatorJobMethods offers the operator all jobs.
func (d *door) addOperatorJobMethods(methods *rpc.Mux) {
	queuerpc.Register(methods, func() (queue.Service, error) {
		if d.queue == nil {
			return nil, errNoQueue
		}
		return &guardedJobs{Service: d.queue.Operator(), door: d, asker: []slog.Attr{ByOperator}}, nil
	})
}

// takesJobs returns why the server takes no further job, or nil.
func (d *door) takesJobs() error {
	switch {
	case d.queue == nil:
		return errNoQueue
	case !d.site.Load().Jobs.Enabled:
		return errQueueOff
	case d.draining.Load():
		return worker.ErrShutdown
	}
	return nil
}
