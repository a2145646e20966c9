package engine

import (
	"context"
	"errors"
	"sync/atomic"

	"haul/internal/async"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// Carrier moves and compares the files of a job with a server that runs no haul.
// Such a server streams a file in order and hashes in its own way, so blocks do not suit it.
type Carrier interface {
	// Parallelism is how many files it takes at once.
	Parallelism() int
	// Carry fills a staged file. It returns storage.ErrChanged if the source is no longer what was listed.
	Carry(context.Context, *Load) error
	// Same compares a source's file with the destination's, which has its size.
	Same(ctx context.Context, item, have *storage.Info) (bool, error)
}

// Bridge joins a sender and a receiver in one process. They list, compare,
// publish and report as ever, and file data takes the carrier instead of the lanes.
type Bridge struct {
	carrier Carrier
	sender  atomic.Pointer[sender]
	waiting *async.Queue[crossing]
}

// NewBridge returns what both ends of one job must be given.
func NewBridge(c Carrier) *Bridge { return &Bridge{carrier: c, waiting: async.NewQueue[crossing]()} }

// Load is one file for a carrier. Its methods are safe for concurrent use.
type Load struct {
	Item   *storage.Info
	Staged storage.Writer
	// Resumed says that a job which was cut has left Staged.
	Resumed bool
	// BlockSize is the most that may move between two calls of Moved.
	BlockSize int

	file   *File
	sender *sender
	table  *fileTable
}

// Moved counts bytes that have crossed the network, and waits as the job's cap requires.
func (l *Load) Moved(ctx context.Context, bytes int) {
	l.count(int64(bytes), int64(bytes))
	_ = l.sender.sends.Throttle.Wait(ctx, bytes) // The carrier notices for itself that ctx has ended.
}

// Found counts what need not cross.
func (l *Load) Found(kept ranges.Set) { l.count(kept.Len(), 0) }

func (l *Load) count(done, sent int64) {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	done = min(done, l.file.Entry.Size-l.file.arrived) // Some bytes may cross twice.
	l.file.arrived += done
	l.table.results.countBytes(done, sent)
}

func (b *Bridge) attach(s *sender) {
	if b != nil {
		b.sender.Store(s)
	}
}

// crossing is a file in the receiver's table that is to be carried, or else compared.
type crossing struct {
	file       *File
	comparison *comparison
}

func (b *Bridge) start(ctx context.Context, r *receiver, compare *comparer) {
	if b == nil {
		return
	}
	r.all.start(b.carrier.Parallelism(), func() error {
		return b.waiting.ServeEach(ctx, func(c crossing) error { return b.cross(ctx, r, compare, c) })
	})
}

// cross leaves a file in the table if the job ends, so that what has arrived of it is kept.
func (b *Bridge) cross(ctx context.Context, r *receiver, compare *comparer, next crossing) (err error) {
	f, s := next.file, b.sender.Load()
	out := s.offers.find(f.ID)
	same := false
	if next.comparison != nil {
		same, err = b.carrier.Same(ctx, out.item, f.Old)
	} else {
		err = b.carry(ctx, compare.env, &Load{Item: out.item, BlockSize: s.cutter.maxBlock, file: f, sender: s, table: r.table})
	}
	switch {
	case ctx.Err() != nil:
		return nil
	case storage.IsFatal(err):
		return err
	case errors.Is(err, storage.ErrChanged):
		s.offers.abandon(out, err)
		return nil
	case err != nil && next.comparison == nil:
		return r.writer.abort(ctx, f, err)
	}
	if !r.table.take(f) {
		return nil // A checkpoint has failed it.
	}
	if next.comparison != nil {
		next.comparison.readErr = err
		return compare.hashed(ctx, next.comparison, same && err == nil)
	}
	f.Pieced = true
	defer r.answers.Add(answer{file: f.ID, reply: replySkip})
	return r.writer.seal(ctx, f)
}

func (b *Bridge) carry(ctx context.Context, env *Receiving, l *Load) (err error) {
	if env.Resumer != nil {
		resumed, _ := env.Resumer.Resume(ctx, &l.file.Entry)
		l.file.setWriter(resumed)
		l.Resumed = resumed != nil
	}
	l.Staged, err = l.file.create(ctx, env.Dest)
	if err != nil {
		return err
	}
	return b.carrier.Carry(ctx, l)
}
