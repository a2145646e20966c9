package engine

import (
	"context"
	"sync"

	"haul/internal/async"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// comparison is the two hashes of one file, which both ends compute at once.
type comparison struct {
	file *File
	// touch is passed on to consumer.same.
	touch bool

	// The hasher's lock guards these. If the destination's file cannot be read, readErr is set with own.
	own, peer *[32]byte
	readErr   error
}

// hasher compares the contents of files with those at the source.
type hasher struct {
	dest  storage.FS
	table *fileTable
	waits *pipeline.Gauge
	// queue gets a comparison when it is new, and again if the sender's hash comes last.
	queue *async.Queue[*comparison]

	mu sync.Mutex
	// pending has the comparisons for which the sender's hash has not come.
	pending map[uint64]*comparison
}

// add begins to compare a file that is in the table. The caller then asks the sender for its hash.
func (h *hasher) add(c *comparison) {
	h.mu.Lock()
	h.pending[c.file.ID] = c
	h.mu.Unlock()
	h.queue.Add(c)
}

// cancel stops waiting for the hash of an attempt that the sender has given up.
func (h *hasher) cancel(id uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.pending, id)
}

// receive takes the sender's hashes, and does not block.
func (h *hasher) receive(sums []wire.Sum) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, sum := range sums {
		c := h.pending[sum.File]
		if c == nil {
			continue
		}
		delete(h.pending, sum.File)
		c.peer = &sum.Hash
		if c.own != nil {
			h.queue.Add(c)
		}
	}
}

// run is one worker. When a comparison has both hashes, it takes the file out of the table and gives it to done.
func (h *hasher) run(ctx context.Context, done func(ctx context.Context, c *comparison, equal bool) error) error {
	return h.queue.ServeEach(ctx, func(c *comparison) error {
		h.waits.Begin()
		defer h.waits.End()
		if !h.hashOwn(ctx, c) || ctx.Err() != nil || !h.table.take(c.file) {
			return nil
		}
		return done(ctx, c, c.readErr == nil && *c.own == *c.peer)
	})
}

// hashOwn hashes the destination's file unless that has been done, and reports whether both hashes are there.
func (h *hasher) hashOwn(ctx context.Context, c *comparison) bool {
	h.mu.Lock()
	hashed := c.own != nil
	h.mu.Unlock()
	if hashed {
		return true
	}
	sum, err := storage.SumFile(ctx, h.dest, c.file.Old)
	h.mu.Lock()
	defer h.mu.Unlock()
	c.own, c.readErr = &sum, err
	return c.peer != nil
}
