package engine

import (
	"context"
	"errors"
	"sync/atomic"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// hasher compares the contents of files with those at the source.
type hasher struct {
	env   *Receiving
	tasks pipeline.Tasks
	// sparse says that the sender knows storage.SparseSum. It is set before the first entry is taken.
	sparse bool
}

func sumFunc(sparse bool) storage.SumFunc {
	if sparse {
		return storage.SparseSum
	}
	return storage.PlainSum
}

// comparison is the two hashes of one file, which both ends compute at once.
type comparison struct {
	file *File
	// touch is passed on to consumer.same.
	touch bool

	own, peer [32]byte
	// sum makes both hashes. It is nil if the files are compared by digests of parts instead.
	sum storage.SumFunc
	// readErr says why the destination's file has no hash.
	readErr error
	// known counts the hashes that have been set. Whoever sets the second one may read both.
	known atomic.Int32
}

// subject returns the file at this end that is compared: the one in an earlier copy if that has been looked up, and else the old version.
func (h *hasher) subject(f *File) (storage.Opener, *storage.Info) {
	if f.earlier != nil {
		return f.earlier.Snapshot, f.earlier.File
	}
	return h.env.Dest, f.Old
}

// begin puts a file into the table until it has been compared, and returns the reply to the sender.
func (h *hasher) begin(f *File, touch bool) reply {
	f.Hashed = true
	h.env.Results.Count(f.expect(f.Entry.Size), 0)
	h.env.table.add(f, nil)
	c := &comparison{file: f, touch: touch}
	if s := h.env.streams; s != nil && s.streaming.Digest != "" {
		s.tasks.Add(func(ctx context.Context) error { return h.compareDigests(ctx, c) })
		return replyLater
	}
	if h.env.Spec.Digests && len(f.Entry.Digest) == len(c.peer) { // The sender's hash has come with the list.
		in, file := h.subject(f)
		c.peer, c.sum = [32]byte(f.Entry.Digest), sha256Sum
		h.tasks.Add(func(ctx context.Context) error {
			c.own, c.readErr = storage.SumFile(ctx, c.sum, in, file)
			return h.conclude(ctx, c, c.own == c.peer)
		})
		return replyLater
	}
	h.hashOwn(c)
	return replyHash
}

// compareDigests spares reading the file at the end that streams. If a digest is lacking, it has the file hashed after all.
func (h *hasher) compareDigests(ctx context.Context, c *comparison) error {
	f := c.file
	in, file := h.subject(f)
	open := func(ctx context.Context) (storage.Reader, error) { return in.Open(ctx, file) }
	found, finished, err := h.env.streams.compareDigests(ctx, f, open)
	if !finished {
		return nil
	}
	if err == nil && found.Unproved && len(found.Wrong) == 0 {
		h.hashOwn(c)
		h.env.answers.Add(wire.Answer{Hash: []uint64{f.ID}})
		return nil
	}
	c.readErr = err
	return h.conclude(ctx, c, len(found.Wrong) == 0)
}

// hashOwn has the destination's file hashed. The caller then asks the sender for its hash.
func (h *hasher) hashOwn(c *comparison) {
	in, file := h.subject(c.file)
	c.sum = sumFunc(h.sparse)
	c.file.comparison.Store(c)
	h.tasks.Add(func(ctx context.Context) error {
		c.own, c.readErr = storage.SumFile(ctx, c.sum, in, file)
		known := c.known.Add(1)
		if known < 2 {
			return nil
		}
		return h.conclude(ctx, c, c.own == c.peer)
	})
}

// receive takes one of the sender's hashes, and does not block. It drops one that nobody waits for.
func (h *hasher) receive(sum wire.Sum) {
	f := h.env.table.get(sum.File)
	if f == nil {
		return
	}
	c := f.comparison.Swap(nil)
	if c == nil {
		return
	}
	c.peer = sum.Hash
	known := c.known.Add(1)
	if known == 2 {
		h.tasks.Add(func(ctx context.Context) error { return h.conclude(ctx, c, c.own == c.peer) })
	}
}

// conclude takes a file out of the table, acts on its comparison, and tells the sender what follows.
func (h *hasher) conclude(ctx context.Context, c *comparison, equal bool) (err error) {
	f, env := c.file, h.env
	if ctx.Err() != nil {
		return nil
	}
	taken := env.table.take(f)
	if !taken {
		return nil
	}
	next, size := replySkip, f.Entry.Size
	unreadable := c.readErr != nil && !errors.Is(c.readErr, storage.ErrChanged)
	switch {
	case storage.IsFatal(c.readErr):
		return c.readErr
	case f.earlier != nil:
		f.noteEarlierCompared(equal && c.readErr == nil)
		next, err = env.different(ctx, f)
	case equal && c.readErr == nil:
		err = env.keep(ctx, f, c.touch)
	case unreadable && env.Spec.Mode == job.Verify: // Any other job replaces a copy that it cannot read.
		err = env.Results.Fail(ctx, f, c.readErr)
	case unreadable:
		f.Entry.Changes |= job.NotCompared
		next, err = h.differentFromOld(ctx, c)
	default:
		f.Entry.Changes |= job.NewContents
		next, err = h.differentFromOld(ctx, c)
	}
	var answer wire.Answer
	next.addTo(&answer, f.ID, size)
	env.answers.Add(answer)
	return err
}

// differentFromOld takes a file whose old version has proved wrong. An earlier copy may still have it, which the sender's hash shows.
func (h *hasher) differentFromOld(ctx context.Context, c *comparison) (reply, error) {
	f := c.file
	if err := h.env.findEarlier(ctx, f); err != nil {
		return replySkip, err
	}
	if f.mustHashEarlier() && c.sum != nil {
		sum, err := storage.SumFile(ctx, c.sum, f.earlier.Snapshot, f.earlier.File)
		f.noteEarlierCompared(err == nil && sum == c.peer)
	}
	return h.env.different(ctx, f)
}
