package engine

import (
	"sync"

	"haul/internal/ranges"
	"haul/internal/wire"
	"haul/pipeline"
)

// minBlock is the smallest block that is cut to spread the last data over the lanes.
const minBlock = 32 << 10

// cutter cuts the wanted ranges into blocks, in the order in which the receiver asked for them.
type cutter struct {
	maxBlock int

	mu      sync.Mutex
	stopped bool
	hasWork sync.Cond
	queue   []*outFile
	// uncutBytes is what the files in queue have left.
	uncutBytes int64
	// repeats are the blocks that were lost or are overdue. They go first.
	repeats []*pipeline.Repeat[piece]
	lastSeq uint64
}

// part is some ranges of one file.
type part struct {
	file   *outFile
	ranges ranges.Set
}

// piece is one file's share of a block.
type piece struct {
	file   *outFile
	offset int64
	length int
}

// block is what a reader is to put into one slot. Each reader uses its one block over and over.
type block struct {
	seq    uint64
	pieces []piece
	// origin is nil unless the block is a repeat.
	origin *pipeline.Repeat[piece]
	// finished are the files that have nothing left to cut after this block, and never will.
	finished []*outFile
}

func newCutter(maxBlock int) *cutter {
	c := &cutter{maxBlock: maxBlock}
	c.hasWork.L = &c.mu
	return c
}

// add queues ranges for sending.
func (c *cutter) add(parts ...part) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range parts {
		f := p.file
		if len(f.uncut) == 0 {
			f.retain()
			c.queue, f.uncut = append(c.queue, f), p.ranges
		} else {
			f.uncut = append(f.uncut, p.ranges...)
		}
		c.uncutBytes += p.ranges.Len()
	}
	c.wakeReader()
}

func (c *cutter) repeat(r *pipeline.Repeat[piece]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.repeats = append(c.repeats, r)
	c.wakeReader()
}

// next waits for something to read, and describes it in b. The caller must release the file of each piece.
// Unless lanes is 0, blocks shrink as the work runs out, so that that many lanes finish together.
func (c *cutter) next(b *block, lanes int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.stopped && len(c.repeats) == 0 && len(c.queue) == 0 {
		c.hasWork.Wait()
	}
	if c.stopped {
		return pipeline.ErrStopped
	}
	c.lastSeq++
	*b = block{seq: c.lastSeq, pieces: b.pieces[:0], finished: b.finished[:0]}
	if len(c.repeats) > 0 {
		b.origin, c.repeats = c.repeats[0], c.repeats[1:]
		b.pieces = append(b.pieces, b.origin.Pieces...)
		for _, p := range b.pieces {
			p.file.retain()
		}
	} else {
		c.cut(b, c.blockSize(lanes))
	}
	c.wakeReader()
	return nil
}

// wakeReader wakes one reader if there is work, and that one wakes the next. The caller holds mu.
func (c *cutter) wakeReader() {
	if len(c.repeats) > 0 || len(c.queue) > 0 {
		c.hasWork.Signal()
	}
}

func (c *cutter) blockSize(lanes int) int {
	if lanes == 0 {
		return c.maxBlock
	}
	even := c.uncutBytes / int64(2*lanes) / pipeline.PageSize * pipeline.PageSize
	return int(min(max(even, minBlock), int64(c.maxBlock)))
}

// cut takes one range of a large file, or as many small files as fit whole.
func (c *cutter) cut(b *block, room int) {
	for len(c.queue) > 0 && len(b.pieces) < wire.MaxPieces {
		f := c.queue[0]
		if !f.cancelled.Load() {
			next := &f.uncut[0]
			if next.Len() > int64(room) && len(b.pieces) > 0 {
				return
			}
			length := int(min(next.Len(), int64(room)))
			f.retain()
			b.pieces = append(b.pieces, piece{f, next.Start, length})
			room -= length
			c.uncutBytes -= int64(length)
			next.Start += int64(length)
			if next.Len() == 0 {
				f.uncut = f.uncut[1:]
			}
			if len(f.uncut) > 0 {
				continue
			}
		}
		c.uncutBytes -= f.uncut.Len()
		f.uncut = nil
		c.queue[0] = nil
		c.queue = c.queue[1:]
		if f.answered.Load() {
			b.finished = append(b.finished, f)
		}
		f.release()
	}
}

// newSeq numbers a block that the cutter has not cut.
func (c *cutter) newSeq() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastSeq++
	return c.lastSeq
}

func (c *cutter) uncutRanges(f *outFile) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(f.uncut)
}

func (c *cutter) hasUncut() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queue) > 0
}

func (c *cutter) isEmpty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.repeats) == 0 && len(c.queue) == 0
}

func (c *cutter) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	c.hasWork.Broadcast()
}

// close closes the files that a cut job has left in the queue. All stages must have ended.
func (c *cutter) close() {
	for _, f := range c.queue {
		f.release()
	}
}
