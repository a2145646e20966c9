package engine

import (
	"context"
	"errors"
	"sync/atomic"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/store"
)

// Carrier moves and compares the files of a job with a server that runs no haul.
// Such a server streams a file in order and hashes in its own way, so blocks do not suit it.
type Carrier interface {
	// Parallelism is how many files it takes at once.
	Parallelism() int
	// Carry fills a staged file. It returns store.ErrChanged if the source is no longer what was listed.
	Carry(context.Context, *Load) error
	// Same compares a source's file with the destination's, which has its size.
	Same(ctx context.Context, item, have *store.Item) (bool, error)
}

// Bridge joins a sender and a receiver in one process. They list, compare,
// publish and report as ever, and file data takes the carrier instead of the lanes.
type Bridge struct {
	carrier Carrier
	sender  atomic.Pointer[sender]
	waiting *mailbox[*inFile]
}

// NewBridge returns what both ends of one job must be given.
func NewBridge(c Carrier) *Bridge { return &Bridge{carrier: c, waiting: newMailbox[*inFile]()} }

// Load is one file for a carrier. Its methods are safe for concurrent use.
type Load struct {
	Item   *store.Item
	Staged store.Staged
	// Resumed says that a job which was cut has left Staged.
	Resumed bool
	// BlockSize is the most that may move between two calls of Moved.
	BlockSize int

	file     *inFile
	sender   *sender
	receiver *receiver
}

// Moved counts bytes that have crossed the network, and waits as the job's cap requires.
func (l *Load) Moved(ctx context.Context, bytes int) {
	l.count(int64(bytes), int64(bytes))
	l.sender.throttle(ctx, bytes)
}

// Found counts what need not cross.
func (l *Load) Found(kept ranges.Set) { l.count(kept.Len(), 0) }

func (l *Load) count(done, sent int64) {
	r, f := l.receiver, l.file
	r.mu.Lock()
	defer r.mu.Unlock()
	done = min(done, f.entry.Size-f.arrived) // some may cross twice
	f.arrived += done
	r.progress.Bytes += done
	r.summary.BytesSent += sent
}

func (b *Bridge) attach(s *sender) {
	if b != nil {
		b.sender.Store(s)
	}
}

// takes queues a file that is in the receiver's table, if there is a bridge.
func (b *Bridge) takes(f *inFile) bool {
	if b != nil {
		b.waiting.add(f)
	}
	return b != nil
}

func (b *Bridge) start(ctx context.Context, r *receiver) {
	if b == nil {
		return
	}
	r.all.start(b.carrier.Parallelism(), func() error {
		return b.waiting.serve(ctx, 1, func(batch []*inFile) error { return b.cross(ctx, r, batch[0]) })
	})
}

// cross leaves a file in the table if the job ends, so that what has arrived of it is kept.
func (b *Bridge) cross(ctx context.Context, r *receiver, f *inFile) (err error) {
	s := b.sender.Load()
	s.mu.Lock()
	out := s.files[f.id]
	s.mu.Unlock()
	c, same := f.comparison, false
	if c != nil {
		same, err = b.carrier.Same(ctx, out.item, c.have)
	} else {
		err = b.carry(ctx, &Load{Item: out.item, BlockSize: s.blockLimit, file: f, sender: s, receiver: r})
	}
	switch {
	case ctx.Err() != nil:
		return nil
	case store.Fatal(err):
		return err
	case errors.Is(err, store.ErrChanged):
		s.giveUp(out, err)
		return nil
	case err != nil && (c == nil || r.Spec.Mode == job.Verify):
		return r.abort(f, err)
	}
	if !r.take(f) {
		return nil // a checkpoint has failed it
	}
	late := answer{file: f.id}
	switch {
	case c == nil:
		f.suspect = r.sets != nil
		err = r.seal(f)
	case same && err == nil:
		err = r.keep(f, c.have, c.restamp)
	default:
		late.reply, err = r.renew(f, c.have)
	}
	r.answers.add(late)
	return err
}

func (b *Bridge) carry(ctx context.Context, l *Load) (err error) {
	f, dest := l.file, l.receiver.dest
	if staged, _ := dest.Resume(&f.entry); staged != nil {
		f.mu.Lock()
		f.staged, l.Resumed = staged, true
		f.mu.Unlock()
	}
	if l.Staged, err = f.stage(dest); err != nil {
		return err
	}
	return b.carrier.Carry(ctx, l)
}

// SetTree is a destination as the readers of its sets see it.
type SetTree interface {
	fileset.Tree
	// Look describes a name without following it.
	Look(path string) (*store.Item, error)
	Close()
}

// treeOf takes a destination that is a setStorage: a server's, or else this host's.
func treeOf(dest Destination) SetTree {
	if foreign, ok := dest.(interface{ SetTree() SetTree }); ok {
		return foreign.SetTree()
	}
	return dest.(interface{ Tree() store.Tree }).Tree()
}
