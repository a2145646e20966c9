// Package reorder puts the blocks of a file back in order, for storage that takes a file only as a stream.
// It asks for data only a window ahead of the reader, so its memory is bounded and no lane waits for one file's turn.
package reorder

import (
	"context"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/ranges"
	"haul/pipeline"
)

const (
	// segmentSize is the unit in which a Buffer holds data. Each segment covers one aligned range of its file.
	segmentSize = pipeline.Payload
	// A job's Buffers together ask for what assumedRate brings in two round trips, within these bounds.
	minBudget, maxBudget = 16 << 20, 256 << 20
	assumedRate          = 1250e6
	// minWindow is what one Buffer may ask for, however small its share of the budget.
	minWindow = 64 << 10
)

var zeros [segmentSize]byte

var segmentPool = sync.Pool{New: func() any { return new([segmentSize]byte) }}

// Budget shares among a job's Buffers the bytes that they may ask for ahead of their readers.
type Budget struct {
	bytes int64
	// flowing counts the Buffers that are being read.
	flowing atomic.Int64
}

// NewBudget takes the round trip to the sender, and the job's cap in bytes a second, or 0.
func NewBudget(rtt time.Duration, limit int64) *Budget {
	b := &Budget{bytes: min(max(int64(2*rtt.Seconds()*assumedRate), minBudget), maxBudget)}
	if limit > 0 {
		// The sender serves requests in turn. Under a cap, long ones would leave the other streams idle until the server ends them.
		b.bytes = min(b.bytes, int64((2*rtt+time.Second/4).Seconds()*float64(limit)))
	}
	return b
}

// window is how far a Buffer may ask ahead. One that is not being read yet gets just enough to begin with.
func (b *Budget) window(flowing bool) int64 {
	share := max(b.bytes/max(b.flowing.Load(), 1), minWindow)
	if !flowing || share < segmentSize {
		return min(share, segmentSize)
	}
	return share / segmentSize * segmentSize
}

// Buffer holds what has arrived of one file and has not been read. It is safe for concurrent use.
type Buffer struct {
	budget  *Budget
	request func(ranges.Set)
	// readable wakes one caller of Next, which wakes the following one.
	readable async.Signal

	mu sync.Mutex
	// unread is what Next has yet to return. Each byte of it is in one of the three other sets.
	unread, unasked, arrived ranges.Set
	// awaited has been asked for. It may go beyond unread, if it was asked for under an earlier call of Want.
	awaited ranges.Set
	// segments are keyed by the offset at which they begin.
	segments map[int64]*segment
	flowing  bool
}

type segment struct {
	data *[segmentSize]byte
	// lent counts the callers of Next that are using a part of it.
	lent int
}

// NewBuffer takes a function that asks the sender for ranges. That is called under the Buffer's lock, and must not block.
func NewBuffer(budget *Budget, request func(ranges.Set)) *Buffer {
	return &Buffer{budget: budget, request: request, readable: async.NewSignal(), segments: make(map[int64]*segment)}
}

// Want chooses the ranges that Next returns, in place of the earlier choice. It must not overlap a call of Next.
// With no ranges, it gives back all that the Buffer holds.
func (b *Buffer) Want(wanted ranges.Set) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unread, b.unasked, b.arrived = wanted.Clone(), wanted.Clone(), nil
	for _, r := range b.awaited {
		b.unasked.Remove(r)
	}
	for start := range b.segments {
		b.free(start)
	}
	b.setFlowing(false)
	b.ask()
}

// setFlowing counts the Buffer in its budget, or out. The caller holds mu.
func (b *Buffer) setFlowing(flowing bool) {
	if flowing && !b.flowing {
		b.budget.flowing.Add(1)
	} else if !flowing && b.flowing {
		b.budget.flowing.Add(-1)
	}
	b.flowing = flowing
}

// ask requests what the window has room for, once that is a quarter of it or all that is left. The caller holds mu.
func (b *Buffer) ask() {
	if len(b.unasked) == 0 {
		return
	}
	window := b.budget.window(b.flowing)
	horizon := b.unread[0].Start + window
	if horizon-b.unasked[0].Start < window/4 && horizon < b.unasked[len(b.unasked)-1].End {
		return
	}
	next := b.unasked.Intersect(ranges.Range{End: horizon})
	for _, r := range next {
		b.unasked.Remove(r)
		b.awaited.Add(r)
	}
	b.request(next)
}

// Put copies in what is awaited of a piece that has arrived, and does not wait for the reader.
func (b *Buffer) Put(data []byte, offset int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, fresh := range b.awaited.Intersect(ranges.Range{Start: offset, End: offset + int64(len(data))}) {
		b.awaited.Remove(fresh)
		for _, r := range b.unread.Intersect(fresh) {
			b.store(data[r.Start-offset:r.End-offset], r.Start)
			b.arrived.Add(r)
		}
	}
	b.readable.Raise()
}

// PutZeros is Put for a range of zeros.
func (b *Buffer) PutZeros(within ranges.Range) {
	b.mu.Lock()
	awaited := b.awaited.Intersect(within)
	b.mu.Unlock()
	for _, r := range awaited.Split(segmentSize) {
		b.Put(zeros[:r.Len()], r.Start)
	}
}

// Truncate says that the file ends at a size, although more of it was wanted.
func (b *Buffer) Truncate(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, set := range []*ranges.Set{&b.unread, &b.unasked, &b.awaited, &b.arrived} {
		set.Remove(ranges.Range{Start: size, End: math.MaxInt64})
	}
	b.readable.Raise()
}

// store copies data into the segments. The caller holds mu.
func (b *Buffer) store(data []byte, offset int64) {
	for len(data) > 0 {
		start := offset / segmentSize * segmentSize
		if b.segments[start] == nil {
			b.segments[start] = &segment{data: segmentPool.Get().(*[segmentSize]byte)}
		}
		n := copy(b.segments[start].data[offset-start:], data)
		data, offset = data[n:], offset+int64(n)
	}
}

// free returns a segment to the pool, unless it is in use or holds unread data. The caller holds mu.
func (b *Buffer) free(start int64) {
	seg := b.segments[start]
	if seg.lent == 0 && !b.arrived.Overlaps(ranges.Range{Start: start, End: start + segmentSize}) {
		delete(b.segments, start)
		segmentPool.Put(seg.data)
	}
}

// Next waits for the next part and lends it to use. It returns use's error, or io.EOF when no part is left.
func (b *Buffer) Next(ctx context.Context, use func(part []byte, offset int64) error) error {
	part, offset, err := b.borrow()
	for part == nil && err == nil {
		err = b.readable.Wait(ctx)
		if err == nil {
			part, offset, err = b.borrow()
		}
	}
	b.readable.Raise()
	if err != nil {
		return err
	}
	defer b.giveBack(offset)
	return use(part, offset)
}

// borrow returns nil if the next part has not arrived.
func (b *Buffer) borrow() (part []byte, offset int64, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.setFlowing(len(b.unread) > 0)
	if len(b.unread) == 0 {
		return nil, 0, io.EOF
	}
	defer b.ask()
	offset = b.unread[0].Start
	if len(b.arrived) == 0 || b.arrived[0].Start != offset {
		return nil, 0, nil
	}
	start := offset / segmentSize * segmentSize
	taken := ranges.Range{Start: offset, End: min(b.arrived[0].End, start+segmentSize)}
	b.unread.Remove(taken)
	b.arrived.Remove(taken)
	b.segments[start].lent++
	return b.segments[start].data[offset-start : taken.End-start], offset, nil
}

func (b *Buffer) giveBack(offset int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	start := offset / segmentSize * segmentSize
	b.segments[start].lent--
	b.free(start)
}
