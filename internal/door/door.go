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
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/ftp/ftpd"
	"haul/internal/wire"
	"haul/internal/worker"
	"haul/prefork"
)

const (
	// stopLimit is how long workers have to put their jobs away.
	stopLimit  = 10 * time.Second
	patrolEach = 250 * time.Millisecond
)

// Instruction is a message from the door's parent.
type Instruction struct {
	// Settings come first, and again at each reload. Files says what the files with them are.
	Settings *config.Settings
	Files    []File
	// Rechecked answers a Request to Recheck. It comes with Settings, and no files, only if accounts have changed.
	Rechecked bool
	// Status comes with a socket, to which a Status is written.
	Status bool
	// Drain lets jobs finish, for up to the settings' time. Without it, the end of the connection stops the door.
	Drain bool
}

// File is the purpose of a file that a door is handed.
type File uint8

// The purposes. The listeners and the ledger come once.
const (
	Listener File = iota
	MetricsListener
	Ledger
	AuditLog
)

// Request is a message to the door's parent.
type Request struct {
	// Worker, unless empty, is the user to start one for. It comes with the worker's socket.
	Worker string
	// Recheck, unless nil, has users whose accounts are to be looked up again.
	Recheck []string
	// Answer follows the Settings of a start or a reload.
	Answer *Answer
}

// Answer says whether the door goes by new settings.
type Answer struct {
	// Failure, unless empty, is why it keeps the old ones.
	Failure string
}

type door struct {
	parent    *prefork.Conn[Request, Instruction]
	log       *slog.Logger
	audit     atomic.Pointer[auditLog]
	site      atomic.Pointer[site]
	listener  *net.TCPListener
	metrics   *metrics
	ledger    auth.Ledger
	passwords *auth.Passwords
	failures  failures
	accounts  *accountChecks
	// returns spaces out the clients that are told to come back.
	returns  *rate.Limiter
	pool     *prefork.Pool[*link]
	started  time.Time
	draining atomic.Bool
	// links are the goroutines that listen to workers, and tasks all others.
	links, tasks sync.WaitGroup

	mu       sync.Mutex
	workers  map[*link]bool
	sessions map[uint64]*guest
	lastID   uint64
	meetings map[wire.SessionID]*meeting
	// early has a function that drops it for each lane that waits for its login, the oldest first.
	early list.List
	// buckets are by user, with the server's under the empty name.
	buckets map[string]*access.Bucket
	// used is when the last session ended, or zero if memory has been given back since.
	used time.Time
}

// NewLogger returns the log that a server's processes share.
func NewLogger(to io.Writer, json bool) *slog.Logger {
	if json {
		return slog.New(slog.NewJSONHandler(to, nil))
	}
	return slog.New(slog.NewTextHandler(to, nil))
}

// Run serves until its parent has it drain, or closes the socket. It owns that.
func Run(socket *net.UnixConn, log io.Writer) error {
	d := &door{
		parent: prefork.NewConn[Request, Instruction](socket), passwords: auth.NewPasswords(), started: time.Now(),
		accounts: newAccountChecks(), returns: rate.NewLimiter(returnsPerSecond, 1),
		workers: make(map[*link]bool), sessions: make(map[uint64]*guest), meetings: make(map[wire.SessionID]*meeting), buckets: make(map[string]*access.Bucket),
	}
	defer d.release()
	first, files, err := d.parent.Receive()
	if err != nil {
		return err
	}
	d.log, d.pool, d.metrics = NewLogger(log, first.Settings.JSONLog), prefork.NewPool(prefork.Sizes{}, d.startWorker), newMetrics(d)
	if err := d.apply(first, files); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer d.tasks.Wait()
	defer d.parent.Close()
	defer stop()
	running, finish := context.WithCancel(ctx)
	d.tasks.Go(func() { d.obey(running); finish() })
	d.tasks.Go(func() { d.patrol(running, finish) })
	if first.Settings.FromFile {
		d.tasks.Go(func() { d.followAccounts(running) })
	}
	d.tasks.Go(func() { d.metrics.serve(ctx) })
	d.tasks.Go(func() {
		d.pool.Tend(running)
		d.stopWorkers() // ahead of the connections, so that clients hear why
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
	d.ledger.Dir.Close()
	d.audit.Load().close()
	for _, bucket := range d.buckets {
		bucket.Close()
	}
}

// apply owns the files.
func (d *door) apply(in *Instruction, files prefork.Files) (err error) {
	if len(files) != len(in.Files) {
		files.Close()
		return errors.New("the front door is out of descriptors")
	}
	var audit *auditLog
	for i, purpose := range in.Files {
		switch purpose {
		case Listener:
			var l net.Listener
			if l, err = listenerOf(files[i]); err == nil {
				d.listener = l.(*net.TCPListener)
			}
		case MetricsListener:
			d.metrics.listener, err = listenerOf(files[i])
		case Ledger:
			d.ledger.Dir = files[i]
		case AuditLog:
			audit = &auditLog{files[i], NewLogger(files[i], true)}
		}
		if err != nil {
			return err
		}
	}
	if err := d.adopt(in.Settings); err != nil {
		audit.close()
		return err
	}
	d.audit.Swap(audit).close()
	return d.parent.Send(&Request{Answer: &Answer{}})
}

// adopt puts settings in force for new logins. The patrol brings them to the sessions that run.
func (d *door) adopt(settings *config.Settings) error {
	s, err := newSite(settings, d.listener.Addr().(*net.TCPAddr), d.site.Load())
	if err != nil {
		return err
	}
	d.site.Store(s)
	d.pool.Resize(s.Workers)
	d.mu.Lock()
	for name, bucket := range d.buckets {
		bucket.SetRate(s.limitsOf(name).BytesPerSecond)
	}
	d.mu.Unlock()
	return nil
}

func listenerOf(file *os.File) (net.Listener, error) {
	defer file.Close()
	return net.FileListener(file)
}

// obey returns when the parent has closed the socket, or the door has.
func (d *door) obey(ctx context.Context) {
	for {
		in, files, err := d.parent.Receive()
		switch {
		case err != nil:
			return
		case in.Rechecked:
			if in.Settings != nil {
				_ = d.adopt(in.Settings) // Only the users differ from settings that it has adopted.
			}
			signal(d.accounts.answered)
		case in.Settings != nil:
			if err := d.apply(in, files); err != nil {
				_ = d.parent.Send(&Request{Answer: &Answer{Failure: err.Error()}}) // Receive notices a broken socket
			}
		case in.Status && len(files) == 1:
			d.tasks.Go(func() { d.tellStatus(ctx, files[0]) })
		case in.Drain && !d.draining.Swap(true):
			d.tellAll(&worker.Order{Drain: true})
		}
	}
}

// patrol does what is due from time to time, and calls finish when a drain is over.
func (d *door) patrol(ctx context.Context, finish func()) {
	ticker := time.NewTicker(patrolEach)
	defer ticker.Stop()
	var drainEnds time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		d.review()
		d.failures.forget()
		d.mu.Lock()
		idle := len(d.sessions) == 0
		trim := idle && !d.used.IsZero() && time.Since(d.used) >= d.site.Load().Workers.Idle
		if trim {
			d.used = time.Time{}
		}
		if d.mu.Unlock(); trim {
			debug.FreeOSMemory()
		}
		if !d.draining.Load() {
			continue
		}
		if drainEnds = cmp.Or(drainEnds, time.Now().Add(d.site.Load().Drain)); idle || !time.Now().Before(drainEnds) {
			finish()
		}
	}
}
