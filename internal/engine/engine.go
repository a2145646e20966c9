// Package engine is a job's one sender and one receiver.
//
//	sender:    scan → list ──────────────→ plan ─→ compare     :receiver
//	              ↑    ←──── answers ──────┘ │
//	         retry ← read → ring → lanes ══ lanes → ring → write → publish → finish
//	                  ←──── credits and acknowledgements ────┘
//
// Every stage runs in goroutines of its own. The one that reads the control
// connection only queues what it reads, so no stage can block another's news.
package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/session"
	"haul/internal/store"
	"haul/internal/wire"
	"haul/pipeline"
)

// Source is what a sender reads. The methods are those of store.Source.
type Source interface {
	Origins() []job.Origin
	Scan(emit func(*store.Item) error) error
	Stat(path string) *store.Item
	Open(*store.Item) (store.Reader, error)
	Parallelism() int
}

// Destination is what a receiver compares and writes. The methods are those of store.Dest.
type Destination interface {
	Begin(origins []job.Origin, notice func(path, text string)) error
	Parallelism() int
	MetadataParallelism() int

	Stat(path string) (*store.Item, error)
	Open(*store.Item) (store.Reader, error)
	Names(path string, each func(name string) error) (readErr, eachErr error)
	SameName(dir, a, b string) (bool, error)
	TimeResolution(*store.Item) time.Duration

	MakeDir(e *job.Entry, have *store.Item) (made bool, err error)
	Stage(*job.Entry) (store.Staged, error)
	Sweep(dir string)
	Resume(*job.Entry) (store.Staged, ranges.Set)
	Forget(*job.Entry)
	DropLeftovers(covers func(dir string) bool)
	Publish([]store.Staged) []error
	Adjust(e *job.Entry, have *store.Item, restamp bool) error
	Link(*job.Entry) error
	Remove(path string, kind job.Kind) error
	FinishDir(*job.Entry) error

	FlushDir(path string) error
	Flush() error
	Durable() bool
}

// Job is what both ends of a job need. Its session must be running.
type Job struct {
	Spec    *job.Spec
	Session *session.Session
	Pool    *pipeline.Pool
	// OnEvent is nil at the end that does not face the user. It must be safe
	// for concurrent use.
	OnEvent func(job.Event)
	// BlockSize, unless 0, is the most data that the sender puts into a block.
	BlockSize int
	// Throttle, unless nil, waits until so many bytes may be sent or taken in.
	Throttle func(ctx context.Context, bytes int) error
	// Bridge is nil unless one end is a foreign server.
	Bridge *Bridge
	// WriteOnly is for a receiver whose sender may not read the destination. It takes a file whole
	// where it would compare contents, since the outcome would confirm a guess about them.
	WriteOnly bool
}

const (
	// maxListWindow is the wire.Cost of the entries that a job has in hand,
	// about 30,000 files. listBudget is that of all a process's jobs together.
	maxListWindow = 12 << 20
	listBudget    = 4 * maxListWindow

	// nearby is a round trip below which the link needs no looking after.
	nearby = 2 * time.Millisecond
)

func (j *Job) listWindow() int64 {
	return min(max(j.Pool.Share(listBudget), wire.InitialListCredit/4), maxListWindow)
}

// awaitShare waits for Throttle, and is counted among those who do.
func (j *Job) awaitShare(ctx context.Context, bytes int, waiting *atomic.Int32) error {
	if j.Throttle == nil {
		return nil
	}
	waiting.Add(1)
	defer waiting.Add(-1)
	return j.Throttle(ctx, bytes)
}

// marks are the same at both ends. Nearby, the processors are the limit, and a
// short ring stays in their cache. Far away, a long one rides out slow storage.
func (j *Job) marks() pipeline.Marks {
	if j.Session.RTT() < nearby {
		return pipeline.Marks{Low: 4, High: 8}
	}
	return pipeline.Marks{Low: 32, High: 64}
}

// stages owns a job's goroutines. The first error ends the session, and with it the others.
type stages struct {
	group   errgroup.Group
	session *session.Session
}

func (s *stages) start(goroutines int, stage func() error) {
	for range goroutines {
		s.group.Go(func() error {
			err := stage()
			if err != nil {
				s.session.End(err)
			}
			return err
		})
	}
}

// wait leaves the outcome to the session, which knows what went wrong first.
func (s *stages) wait() { _ = s.group.Wait() }

// signal wakes one goroutine, and remembers to if that is busy.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) wait(ctx context.Context) error {
	select {
	case <-s:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// mailbox is a queue that never blocks its producers. The list window bounds it.
type mailbox[T any] struct {
	arrived signal
	mu      sync.Mutex
	items   []T
}

func newMailbox[T any]() *mailbox[T] { return &mailbox[T]{arrived: newSignal()} }

func (m *mailbox[T]) add(item T) {
	m.mu.Lock()
	m.items = append(m.items, item)
	m.mu.Unlock()
	m.arrived.raise()
}

// poll returns up to limit items, oldest first.
func (m *mailbox[T]) poll(limit int) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := min(limit, len(m.items))
	taken := append([]T(nil), m.items[:n]...)
	clear(m.items[:n])
	if m.items = m.items[n:]; len(m.items) > 0 {
		m.arrived.raise()
	}
	return taken
}

// serve hands batches of items to handle until ctx ends or handle fails.
func (m *mailbox[T]) serve(ctx context.Context, limit int, handle func([]T) error) error {
	for ctx.Err() == nil {
		var err error
		if batch := m.poll(limit); len(batch) > 0 {
			err = handle(batch)
		} else {
			err = m.arrived.wait(ctx)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
