// Package door is the unprivileged process that faces the network: it holds TLS, checks
// logins, and hands each session to a worker of its user, whom its parent starts.
package door

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"haul/internal/access"
	"haul/internal/async"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/ftp/ftpd"
	"haul/internal/wire"
	"haul/internal/worker"
	"haul/prefork"
)

const (
	// stopLimit is how long workers have to put their jobs away.
	stopLimit = 10 * time.Second
	// housekeepEvery applies while there are sessions, and idleHousekeepEvery while there are none.
	housekeepEvery, idleHousekeepEvery = 250 * time.Millisecond, 10 * time.Second
)

// Instruction is a message from the door's parent.
type Instruction struct {
	// Settings come in the first message, and again at each reload. Files gives the purpose of each file that comes with them.
	Settings *config.Settings
	Files    []File
	// Users answers a Request to LookUp, or tells of a change that the parent has found by itself.
	Users *UserUpdate
	// Status comes with a socket, to which a Status is written.
	Status bool
	// Operator comes with a socket, on which the operator makes management requests.
	Operator bool
	// Drain lets jobs finish, for up to the settings' time. Without it, the end of the connection stops the door.
	Drain bool
}

// File is the purpose of a file that a door is handed.
type File uint8

// These are the purposes. All but the audit log come only with the first settings.
const (
	Listener File = iota
	MetricsListener
	TokenStore
	AuditLog
	// JobsDir is a directory that belongs to the door's account.
	JobsDir
	// DerivedTokens is such a directory too. It comes after the TokenStore.
	DerivedTokens
	// LocalListener is the socket on which the host's accounts manage their tokens.
	LocalListener
)

// Request is a message to the door's parent.
type Request struct {
	// Worker, unless empty, is the user to start one for. It comes with the worker's socket.
	Worker string
	// LookUp, unless nil, has users whose accounts are to be looked up.
	LookUp *config.Question
	// Revoke, unless empty, is the name of a record in the TokenStore. It comes with a socket, which the parent closes when it is done.
	Revoke string
	// Answer follows the Settings of a start or a reload.
	Answer *Answer
}

// Answer says whether the door has applied new settings.
type Answer struct {
	// Failure, unless empty, is why it keeps the old ones.
	Failure string
	// KeepsWithdrawn says that some tokens which new settings have withdrawn could not be removed.
	KeepsWithdrawn bool
}

type door struct {
	parent     *prefork.Conn[Request, Instruction]
	log        *slog.Logger
	audit      atomic.Pointer[auditLog]
	site       atomic.Pointer[site]
	listener   *net.TCPListener
	metrics    *metrics
	tokenStore auth.TokenStore
	// derivedStore and localListener are nil if the parent has none.
	derivedStore  *derived.Store
	localListener net.Listener
	// jobsDir is nil if the parent could not make it.
	jobsDir *os.File
	// queue is nil if there is no place for it.
	queue     *hostedQueue
	passwords *auth.Passwords
	failures  failures
	lookups   *lookups
	// retries spaces out the clients that are told to come back.
	retries  *rate.Limiter
	pool     *prefork.Pool[*workerConn]
	started  time.Time
	draining atomic.Bool
	// wake ends a rest, when a session or a drain begins.
	wake async.Signal
	// workerReaders are the goroutines that read from workers, and tasks are all others.
	workerReaders, tasks sync.WaitGroup

	mu      sync.Mutex
	workers map[*workerConn]bool
	// sessions have workers or wait for them, and managers are the management sessions.
	sessions, managers map[uint64]*clientConn
	lastID             uint64
	rendezvous         map[wire.SessionID]*rendezvous
	// earlyLanes has a cancel function for each lane that waits for its login, the oldest first.
	earlyLanes list.List
	// buckets are those of the users who have sessions, with the server's under the empty name.
	buckets map[string]*access.Bucket
	// lastUsed is when the last session ended, or zero if memory has been given back since.
	lastUsed time.Time
}

// NewLogger returns the log that a server's processes share.
func NewLogger(to io.Writer, json bool) *slog.Logger {
	if json {
		return slog.New(slog.NewJSONHandler(to, nil))
	}
	return slog.New(slog.NewTextHandler(to, nil))
}

// Run serves until it has drained, or its parent closes the socket. It owns the socket.
func Run(socket *net.UnixConn, log io.Writer, newExecutor NewExecutor) error {
	d := &door{
		parent: prefork.NewConn[Request, Instruction](socket), passwords: auth.NewPasswords(), started: time.Now(),
		lookups: newLookups(), wake: async.NewSignal(), retries: rate.NewLimiter(retriesPerSecond, 1),
		workers: make(map[*workerConn]bool), sessions: make(map[uint64]*clientConn), rendezvous: make(map[wire.SessionID]*rendezvous), buckets: make(map[string]*access.Bucket),
		managers: make(map[uint64]*clientConn),
	}
	defer d.release()
	first, files, err := d.parent.Receive()
	if err != nil {
		return err
	}
	d.log, d.pool, d.metrics = NewLogger(log, first.Settings.JSONLog), prefork.NewPool(prefork.Sizes{}, d.startWorker), newMetrics(d)
	answer, err := d.apply(first, files)
	if err != nil {
		return err
	}
	d.queue = d.openQueue(newExecutor) // The server counts as started once it has the answer.
	if err := d.parent.Send(&Request{Answer: answer}); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer d.tasks.Wait()
	defer d.parent.Close()
	defer stop()
	running, finish := context.WithCancel(ctx)
	if d.queue != nil {
		d.runQueue(running)
	}
	d.tasks.Go(func() { d.readParent(running); finish() })
	d.tasks.Go(func() { d.housekeep(running, finish) })
	if first.Settings.FromFile {
		d.tasks.Go(func() { d.followAccounts(running) })
	}
	d.tasks.Go(func() { d.metrics.serve(ctx) })
	d.tasks.Go(func() { d.serveLocal(running) })
	d.tasks.Go(func() { d.sweepDerived(running) })
	d.tasks.Go(func() {
		d.pool.Maintain(running)
		d.stopWorkers() // This precedes the end of the connections, so that clients learn why.
		stop()
	})
	front := &ftpd.Door{Listener: d.listener, TLS: d.frontTLS(), Handler: d, Logger: d.log, AllowClear: d.allowClear}
	return front.Serve(ctx)
}

func (d *door) release() {
	d.parent.Close()
	if d.listener != nil {
		d.listener.Close()
	}
	if d.localListener != nil {
		d.localListener.Close()
	}
	d.derivedStore.Close()
	d.tokenStore.Dir.Close()
	d.jobsDir.Close()
	d.audit.Load().close()
	for _, bucket := range d.buckets {
		bucket.Close()
	}
}

// apply takes over the settings and the files of an instruction, and returns the answer for the parent.
func (d *door) apply(in *Instruction, files prefork.Files) (_ *Answer, err error) {
	if len(files) != len(in.Files) {
		files.Close()
		return nil, errors.New("the front door is out of descriptors")
	}
	var audit *auditLog
	for i, purpose := range in.Files {
		switch purpose {
		case Listener:
			var l net.Listener
			l, err = listenerOf(files[i])
			if err == nil {
				d.listener = l.(*net.TCPListener)
			}
		case MetricsListener:
			d.metrics.listener, err = listenerOf(files[i])
		case TokenStore:
			d.tokenStore.Dir = files[i]
		case JobsDir:
			d.jobsDir = files[i]
		case DerivedTokens:
			err = d.openDerived(files[i], in.Settings.StateDir)
		case LocalListener:
			d.localListener, err = listenerOf(files[i])
		case AuditLog:
			audit = &auditLog{files[i], NewLogger(files[i], true)}
		}
		if err != nil {
			return nil, err
		}
	}
	old := d.site.Load()
	if err := d.adopt(in.Settings); err != nil {
		audit.close()
		return nil, err
	}
	d.audit.Swap(audit).close()
	allRevoked := d.revokeWithdrawn(old, d.site.Load())
	return &Answer{KeepsWithdrawn: !allRevoked}, nil
}

// adopt puts settings in force for new logins. housekeep then applies them to the sessions that are running.
func (d *door) adopt(settings *config.Settings) error {
	s, err := newSite(settings, d.listener.Addr().(*net.TCPAddr), d.site.Load())
	if err != nil {
		return err
	}
	d.site.Store(s)
	d.applyLimits(s)
	if d.queue != nil {
		d.queue.Configure(queueSettings(s.Jobs))
	}
	return nil
}

// applyLimits fits the pool and the buckets to a site and its users.
func (d *door) applyLimits(s *site) {
	d.pool.Resize(s.poolSizes())
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, bucket := range d.buckets {
		bucket.SetRate(s.limitsOf(name).BytesPerSecond)
	}
}

func listenerOf(file *os.File) (net.Listener, error) {
	defer file.Close()
	return net.FileListener(file)
}

// readParent carries out the parent's instructions, until either end closes the socket.
func (d *door) readParent(ctx context.Context) {
	for {
		in, files, err := d.parent.Receive()
		switch {
		case err != nil:
			return
		case in.Users != nil:
			d.updateUsers(in.Users)
		case in.Settings != nil:
			answer, err := d.apply(in, files)
			if err != nil {
				answer = &Answer{Failure: err.Error()}
			}
			_ = d.parent.Send(&Request{Answer: answer}) // If the socket is broken, Receive fails next.
		case in.Status && len(files) == 1:
			d.tasks.Go(func() { d.sendStatus(ctx, files[0]) })
		case in.Operator && len(files) == 1:
			d.tasks.Go(func() { d.serveOperator(ctx, files[0]) })
		case in.Drain && !d.draining.Load():
			if d.queue != nil {
				d.queue.stop()
			}
			d.draining.Store(true)
			d.wake.Raise()
			d.sendToAll(&worker.Order{Drain: true})
		}
	}
}

// housekeep reviews the sessions and frees memory at intervals. It calls finish when a drain is over.
func (d *door) housekeep(ctx context.Context, finish func()) {
	var drainEnds time.Time
	for async.Sleep(ctx, housekeepEvery) == nil {
		d.review()
		d.failures.forget()
		d.mu.Lock()
		idle, managed := len(d.sessions) == 0, len(d.managers) > 0
		trim := idle && !d.lastUsed.IsZero() && time.Since(d.lastUsed) >= d.site.Load().Workers.Idle
		if trim {
			d.lastUsed = time.Time{}
		}
		d.mu.Unlock()
		if trim {
			debug.FreeOSMemory()
		}
		if d.draining.Load() {
			drainEnds = cmp.Or(drainEnds, time.Now().Add(d.site.Load().Drain))
			if idle || !time.Now().Before(drainEnds) {
				finish()
			}
		} else if idle && !managed {
			d.rest(ctx)
		}
	}
}

// rest waits until a door without sessions may have something to do.
func (d *door) rest(ctx context.Context) {
	pause := idleHousekeepEvery
	d.mu.Lock()
	if !d.lastUsed.IsZero() {
		pause = min(pause, d.site.Load().Workers.Idle-time.Since(d.lastUsed))
	}
	d.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-d.wake:
	case <-time.After(pause):
	}
}
