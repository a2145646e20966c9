package engine

import (
	"context"
	"sync"

	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

const (
	pageSize = 4096
	// minBlock is the smallest that is cut to spread the last data over the lanes.
	minBlock = 32 << 10
)

// cutter cuts wanted files into blocks. The sender's mu guards it.
type cutter struct {
	work  sync.Cond
	queue []*outFile
	// uncutBytes is what the files in queue have left.
	uncutBytes int64
	// again holds blocks that are to be read and sent once more. They go first.
	again      []*block
	blockLimit int
	spare      []*block
}

// block is one transmission. It is recycled once it is acknowledged or lost.
type block struct {
	pieces []piece
	flight
}

type piece struct {
	file   *outFile
	offset int64
	length int
}

func (c *cutter) enqueue(f *outFile, wanted ranges.Set) {
	if len(f.uncut) == 0 {
		f.users.Add(1)
		c.queue, f.uncut = append(c.queue, f), wanted
	} else {
		f.uncut = append(f.uncut, wanted...)
	}
	c.uncutBytes += wanted.Len()
	c.work.Signal()
}

func (c *cutter) newBlock() *block {
	if n := len(c.spare); n > 0 {
		b := c.spare[n-1]
		c.spare = c.spare[:n-1]
		return b
	}
	return new(block)
}

func (c *cutter) recycle(b *block) {
	clear(b.pieces)
	*b = block{pieces: b.pieces[:0]}
	c.spare = append(c.spare, b)
}

// nextBlock waits for something to read. Each piece holds its file open.
func (s *sender) nextBlock() (*block, error) {
	lanes := s.Session.Lanes()
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopped && len(s.again) == 0 && len(s.queue) == 0 {
		s.work.Wait()
	}
	if s.stopped {
		return nil, pipeline.ErrStopped
	}
	var b *block
	if len(s.again) > 0 {
		b, s.again = s.again[0], s.again[1:]
		for _, p := range b.pieces {
			p.file.users.Add(1)
		}
	} else {
		b = s.cut(s.blockSize(lanes))
	}
	s.lastSeq++
	b.seq = s.lastSeq
	if len(s.again) > 0 || len(s.queue) > 0 {
		s.work.Signal()
	}
	return b, nil
}

// blockSize shrinks as the work runs out, so that all lanes finish together.
func (s *sender) blockSize(lanes int) int {
	if s.Session.RTT() < nearby {
		return s.blockLimit
	}
	even := s.uncutBytes / int64(2*max(lanes, 1)) / pageSize * pageSize
	return int(min(max(even, minBlock), int64(s.blockLimit)))
}

// cut takes one range of a large file, or as many small files as fit whole.
func (s *sender) cut(size int) *block {
	b := s.newBlock()
	for room := size; len(s.queue) > 0 && len(b.pieces) < wire.MaxPieces; {
		f := s.queue[0]
		if !f.void.Load() {
			next := &f.uncut[0]
			if next.Len() > int64(room) && len(b.pieces) > 0 {
				break
			}
			length := int(min(next.Len(), int64(room)))
			f.users.Add(1)
			b.pieces = append(b.pieces, piece{f, next.Start, length})
			room -= length
			s.uncutBytes -= int64(length)
			if next.Start += int64(length); next.Len() == 0 {
				f.uncut = f.uncut[1:]
			}
			if len(f.uncut) > 0 {
				continue
			}
		}
		s.uncutBytes -= f.uncut.Len()
		if s.queue[0], s.queue, f.uncut = nil, s.queue[1:], nil; f.answered {
			s.forget(f)
		}
		f.release()
	}
	return b
}

// newReader returns one reader's way of filling a slot.
func (s *sender) newReader(ctx context.Context) func(*pipeline.Slot) error {
	description := wire.Block{Job: s.Spec.ID}
	var scratch []byte
	return func(slot *pipeline.Slot) error {
		b, err := s.nextBlock()
		if err != nil {
			return err
		}
		s.onStorage.Add(1)
		defer s.onStorage.Add(-1)
		description.Seq, description.Pieces = b.seq, description.Pieces[:0]
		size := 0
		for _, p := range b.pieces {
			if data := slot.Body()[size : size+p.length]; ctx.Err() == nil && s.read(ctx, p, data) {
				piece := wire.Piece{File: p.file.id, Offset: p.offset, Length: p.length, Zero: p.length >= pageSize && storage.IsZero(data)}
				description.Pieces, size = append(description.Pieces, piece), size+piece.Carried()
			}
			p.file.release()
		}
		if len(description.Pieces) > 0 {
			if slot.Len, slot.Tag = description.Seal(slot.Body()), b.seq; s.compressor != nil {
				s.compressor.compress(slot, &scratch)
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if slot.Len > 0 {
			s.unacked[b.seq] = b
		} else {
			s.recycle(b)
		}
		return nil
	}
}

// read reports whether it filled into. If not, the attempt at that file is over.
func (s *sender) read(ctx context.Context, p piece, into []byte) bool {
	if p.file.void.Load() {
		return false
	}
	reader, err := p.file.open(ctx, s.source)
	if err == nil {
		_, err = reader.ReadAt(into, p.offset)
	}
	if err != nil {
		s.giveUp(p.file, err)
	}
	return err == nil
}

func (f *outFile) open(ctx context.Context, source storage.Source) (_ storage.Reader, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reader == nil {
		f.reader, err = source.Open(ctx, f.item)
	}
	return f.reader, err
}

func (f *outFile) release() {
	if f.users.Add(-1) > 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reader != nil && f.users.Load() == 0 {
		f.reader.Close()
		f.reader = nil
	}
}
