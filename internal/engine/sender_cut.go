package engine

import (
	"slices"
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
	// request is the size and the alignment of the reads that suit the source.
	request int64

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

// block is what a reader is to put into one slot.
type block struct {
	seq    uint64
	pieces []piece
	// origin is nil unless the block is a repeat.
	origin *pipeline.Repeat[piece]
}

// batch is blocks whose first pieces are neighbours in one file. Each reader uses its one batch over and over.
type batch struct {
	blocks []block
	// finished are the files that have nothing left to cut after this batch, and never will.
	finished []*outFile
}

// addBlock appends an empty block, and reuses the memory of an earlier one.
func (b *batch) addBlock(seq uint64) *block {
	b.blocks = slices.Grow(b.blocks, 1)[:len(b.blocks)+1]
	added := &b.blocks[len(b.blocks)-1]
	*added = block{seq: seq, pieces: added.pieces[:0]}
	return added
}

func newCutter(maxBlock, request int) *cutter {
	c := &cutter{maxBlock: maxBlock, request: int64(max(request, pipeline.Payload))}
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
// It calls extend before it adds a further block, as pipeline.Reader describes.
func (c *cutter) next(b *batch, lanes int, extend func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.stopped && len(c.repeats) == 0 && len(c.queue) == 0 {
		c.hasWork.Wait()
	}
	if c.stopped {
		return pipeline.ErrStopped
	}
	defer c.wakeReader()
	b.blocks, b.finished = b.blocks[:0], b.finished[:0]
	if len(c.repeats) > 0 {
		c.takeRepeat(b)
		return nil
	}
	last := c.cut(b, c.blockSize(lanes))
	for c.continues(last) && extend() {
		last = c.cutNeighbour(b, c.blockSize(lanes))
	}
	return nil
}

func (c *cutter) takeRepeat(b *batch) {
	repeated := b.addBlock(c.nextSeq())
	repeated.origin, c.repeats = c.repeats[0], c.repeats[1:]
	repeated.pieces = append(repeated.pieces, repeated.origin.Pieces...)
	for _, p := range repeated.pieces {
		p.file.retain()
	}
}

// continues reports whether the next bytes to be cut follow a block directly, and belong to the same request.
func (c *cutter) continues(last *block) bool {
	if len(last.pieces) != 1 || len(c.queue) == 0 {
		return false
	}
	p := last.pieces[0]
	end := p.offset + int64(p.length)
	return c.queue[0] == p.file && p.file.uncut[0].Start == end && end%pipeline.Payload == 0 && end%c.request != 0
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
func (c *cutter) cut(b *batch, room int) *block {
	into := b.addBlock(c.nextSeq())
	for len(c.queue) > 0 && len(into.pieces) < wire.MaxPieces {
		f := c.queue[0]
		if f.cancelled.Load() {
			c.dequeue(b)
			continue
		}
		if f.uncut[0].Len() > int64(room) && len(into.pieces) > 0 {
			break
		}
		isWhole := f.uncut[0].Len() <= int64(room)
		room -= c.cutPiece(b, into, room)
		if !isWhole {
			break
		}
	}
	return into
}

// cutNeighbour adds a block for which continues has held. It has one piece, even if the file has been cancelled since.
func (c *cutter) cutNeighbour(b *batch, room int) *block {
	into := b.addBlock(c.nextSeq())
	c.cutPiece(b, into, room)
	return into
}

// cutPiece adds the start of the first range in the queue to a block, and returns its length.
func (c *cutter) cutPiece(b *batch, into *block, room int) int {
	f := c.queue[0]
	next := &f.uncut[0]
	length := next.Len()
	if length > int64(room) { // Wherever a range starts, its later blocks are aligned.
		length = min(int64(room), pipeline.Payload-next.Start%pipeline.Payload)
	}
	f.retain()
	into.pieces = append(into.pieces, piece{f, next.Start, int(length)})
	c.uncutBytes -= length
	next.Start += length
	if next.Len() == 0 {
		f.uncut = f.uncut[1:]
	}
	if len(f.uncut) == 0 {
		c.dequeue(b)
	}
	return int(length)
}

// dequeue drops the first file of the queue, with any ranges that it has left.
func (c *cutter) dequeue(b *batch) {
	f := c.queue[0]
	c.uncutBytes -= f.uncut.Len()
	f.uncut = nil
	c.queue[0] = nil
	c.queue = c.queue[1:]
	if f.answered.Load() {
		b.finished = append(b.finished, f)
	}
	f.release()
}

// newSeq numbers a block that the cutter has not cut.
func (c *cutter) newSeq() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nextSeq()
}

// nextSeq numbers a block. The caller holds mu.
func (c *cutter) nextSeq() uint64 {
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
