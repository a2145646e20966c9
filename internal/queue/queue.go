package queue

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
)

// The values of Settings that are left at zero.
const (
	DefaultRunning           = 16
	DefaultRunningPerUser    = 4
	DefaultUnfinished        = 20000
	DefaultUnfinishedPerUser = 1000
	DefaultPatience          = 72 * time.Hour
	DefaultHistory           = 30 * 24 * time.Hour
	DefaultNotifyTimeout     = time.Minute
	DefaultRenewEvery        = time.Hour
)

// Settings are the options that can change while a queue runs. A field that is zero has its default.
type Settings struct {
	// Running and RunningPerUser limit the jobs that run at once, on all nodes together.
	Running, RunningPerUser int
	// Unfinished and UnfinishedPerUser limit the jobs that have not ended. Further ones are refused.
	Unfinished, UnfinishedPerUser int
	// Patience is how long a new job may make no progress.
	Patience time.Duration
	// History is how long a job is kept after its end.
	History time.Duration
	// Notify is a program and its arguments. It gets the Object of each job that ends on its standard input,
	// and is killed after NotifyTimeout.
	Notify        []string
	NotifyTimeout time.Duration
	// RenewEvery is the time between two calls of Executor.Renew for a job.
	RenewEvery time.Duration
}

// Options configure a Queue.
type Options struct {
	Settings
	// Node names this host. The default is the host's name.
	Node string
	// IsPersonal says that the queue runs as the only user who submits to it. Only then may a Submission name a program, or exceed Patience.
	IsPersonal bool
	// OnChange, unless nil, is told of each change of state that this Queue has stored. It must be safe for concurrent use.
	OnChange func(Change)
	// OnProblem, unless nil, is told of files that cannot be read or written. It must be safe for concurrent use.
	OnProblem func(error)
}

// Change is a job's change of state.
type Change struct {
	Record Record
	// From is empty for a new job.
	From State
	// ByOperator says that the operator has cancelled or retried the job.
	ByOperator bool
}

// Queue is a directory of jobs. Any number of processes, on any number of hosts, may have the same directory open.
// A Queue is safe for concurrent use, and holds nothing that needs closing.
type Queue struct {
	store   store
	options Options
	// host is the part of a runner's name that tells which host it is on.
	host     string
	settings atomic.Pointer[Settings]
	// wake spares this process's own runner the wait for its next look at the directory.
	wake async.Signal
	// admitting is held from counting the unfinished jobs to adding one.
	admitting sync.Mutex
	// uploads maps a user to the semaphore of awaitUpload.
	uploads sync.Map
}

// Open makes the directory if it is missing.
func Open(dir string, o Options) (*Queue, error) {
	if o.Node == "" {
		name, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("cannot learn this host's name: %w", err)
		}
		o.Node = name
	}
	q := &Queue{store: store{dir}, options: o, host: hostKey(o.Node), wake: async.NewSignal()}
	q.Configure(o.Settings)
	if err := q.store.prepare(); err != nil {
		return nil, fmt.Errorf("cannot make the directory for jobs: %w", err)
	}
	return q, nil
}

// Configure replaces the settings. Jobs that exceed a lower limit are left to finish.
func (q *Queue) Configure(s Settings) {
	s.Running = cmp.Or(s.Running, DefaultRunning)
	s.RunningPerUser = cmp.Or(s.RunningPerUser, DefaultRunningPerUser)
	s.Unfinished = cmp.Or(s.Unfinished, DefaultUnfinished)
	s.UnfinishedPerUser = cmp.Or(s.UnfinishedPerUser, DefaultUnfinishedPerUser)
	s.Patience = cmp.Or(s.Patience, DefaultPatience)
	s.History = cmp.Or(s.History, DefaultHistory)
	s.NotifyTimeout = cmp.Or(s.NotifyTimeout, DefaultNotifyTimeout)
	s.RenewEvery = cmp.Or(s.RenewEvery, DefaultRenewEvery)
	q.settings.Store(&s)
	q.wake.Raise()
}

// Node returns the name under which this host appears in records.
func (q *Queue) Node() string { return q.options.Node }

// As returns the queue as one user sees it.
func (q *Queue) As(user string) Service { return view{queue: q, user: user} }

// For is like As, for a login that has only some of the user's rights. It sees only the jobs that were submitted with the same scope,
// and has names of its own. The empty scope sees all of the user's jobs.
func (q *Queue) For(user, scope string) Service { return view{queue: q, user: user, scope: scope} }

// Operator returns a view of every user's jobs. It cannot submit.
func (q *Queue) Operator() Service { return view{queue: q, isOperator: true} }

// Counts returns how many jobs are Queued, Running and Waiting, on all nodes. It reads one directory, and no job's file.
func (q *Queue) Counts() (map[State]int, error) {
	heads, err := q.store.heads(activeDir)
	counts := map[State]int{}
	for _, head := range heads {
		if !head.state.HasEnded() {
			counts[head.state]++
		}
	}
	return counts, err
}

func (q *Queue) problem(err error) {
	if err != nil && q.options.OnProblem != nil {
		q.options.OnProblem(err)
	}
}

// update changes a job as store.update does, and announces a change of state.
func (q *Queue) update(id string, change func(*stored) error) (*stored, error) {
	var from State
	s, err := q.store.update(id, func(s *stored) error {
		from = s.Record.State
		return change(s)
	})
	if err == nil && s.Record.State != from {
		q.announce(s, from)
	}
	return s, err
}

func (q *Queue) announce(s *stored, from State) {
	q.wake.Raise()
	if q.options.OnChange != nil {
		isByHand := s.Record.State == Cancelled || from != "" && from.HasEnded()
		q.options.OnChange(Change{Record: s.Record, From: from, ByOperator: isByHand && s.ByOperator})
	}
}
