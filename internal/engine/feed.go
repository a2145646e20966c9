package engine

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/ranges"
	"haul/pipeline"
)

const (
	// bufferSize is the unit in which a feed holds data. Each buffer covers one aligned range of its file.
	bufferSize = pipeline.Payload
	// A job's feeds together ask for what feedRate brings in two round trips, within these bounds.
	minFeedBudget, maxFeedBudget = 16 << 20, 256 << 20
	feedRate                     = 1250e6
	// minFeedWindow is what one feed may ask for, however small its share of the budget.
	minFeedWindow = 64 << 10
)

var feedBuffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// feedBudget shares among a job's feeds the bytes that they may ask for ahead of their readers.
type feedBudget struct {
	bytes int64
	// flowing counts the feeds that are being read.
	flowing atomic.Int64
}

// set takes the round trip to the sender, and the job's cap in bytes a second, or 0.
func (b *feedBudget) set(rtt time.Duration, limit int64) {
	b.bytes = min(max(int64(2*rtt.Seconds()*feedRate), minFeedBudget), maxFeedBudget)
	if limit > 0 {
		// The sender serves requests in turn. Under a cap, long ones would leave the other streams idle until the server ends them.
		b.bytes = min(b.bytes, int64((2*rtt+time.Second/4).Seconds()*float64(limit)))
	}
}

// window is how far a feed may ask ahead. One that is not being read yet gets just enough to begin with.
func (b *feedBudget) window(flowing bool) int64 {
	share := max(b.bytes/max(b.flowing.Load(), 1), minFeedWindow)
	if !flowing || share < bufferSize {
		return min(share, bufferSize)
	}
	return share / bufferSize * bufferSize
}

// feed puts the blocks of one file back in order. It asks the sender only for a window ahead of its reader,
// so it always has room for what arrives, and no lane ever waits for one file's turn.
type feed struct {
	budget *feedBudget
	// request asks the sender for ranges, and does not block.
	request func(ranges.Set)
	// readable wakes one caller of next, which wakes the following one.
	readable async.Signal

	mu sync.Mutex
	// unread is what next has yet to return. Each byte of it is in one of the three other sets.
	unread, unasked, arrived ranges.Set
	// awaited has been asked for. It may go beyond unread, if it was asked for under an earlier call of want.
	awaited ranges.Set
	// buffers are keyed by the offset at which they begin.
	buffers map[int64]*feedBuffer
	flowing bool
}

type feedBuffer struct {
	data *[bufferSize]byte
	// lent counts the callers of next that are using a part of it.
	lent int
}

func newFeed(budget *feedBudget, request func(ranges.Set)) *feed {
	return &feed{budget: budget, request: request, readable: async.NewSignal(), buffers: make(map[int64]*feedBuffer)}
}

// want is storage.Feed's Want. With no ranges, it gives back all that the feed holds.
func (f *feed) want(wanted ranges.Set) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unread, f.unasked, f.arrived = wanted.Clone(), wanted.Clone(), nil
	for _, r := range f.awaited {
		f.unasked.Remove(r)
	}
	for start := range f.buffers {
		f.free(start)
	}
	f.setFlowing(false)
	f.ask()
}

// setFlowing counts the feed in its budget, or out. The caller holds mu.
func (f *feed) setFlowing(flowing bool) {
	if flowing && !f.flowing {
		f.budget.flowing.Add(1)
	} else if !flowing && f.flowing {
		f.budget.flowing.Add(-1)
	}
	f.flowing = flowing
}

// ask requests what the window has room for, once that is a quarter of it or all that is left. The caller holds mu.
func (f *feed) ask() {
	if len(f.unasked) == 0 {
		return
	}
	window := f.budget.window(f.flowing)
	horizon := f.unread[0].Start + window
	if horizon-f.unasked[0].Start < window/4 && horizon < f.unasked[len(f.unasked)-1].End {
		return
	}
	next := f.unasked.Intersect(ranges.Range{End: horizon})
	for _, r := range next {
		f.unasked.Remove(r)
		f.awaited.Add(r)
	}
	f.request(next)
}

// put copies in what is awaited of a piece that has arrived, and does not wait for the reader.
func (f *feed) put(data []byte, offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fresh := range f.awaited.Intersect(ranges.Range{Start: offset, End: offset + int64(len(data))}) {
		f.awaited.Remove(fresh)
		for _, r := range f.unread.Intersect(fresh) {
			f.store(data[r.Start-offset:r.End-offset], r.Start)
			f.arrived.Add(r)
		}
	}
	f.readable.Raise()
}

// store copies data into the buffers. The caller holds mu.
func (f *feed) store(data []byte, offset int64) {
	for len(data) > 0 {
		start := offset / bufferSize * bufferSize
		if f.buffers[start] == nil {
			f.buffers[start] = &feedBuffer{data: feedBuffers.Get().(*[bufferSize]byte)}
		}
		n := copy(f.buffers[start].data[offset-start:], data)
		data, offset = data[n:], offset+int64(n)
	}
}

// free returns a buffer to the pool, unless it is in use or holds unread data. The caller holds mu.
func (f *feed) free(start int64) {
	buffer := f.buffers[start]
	if buffer.lent == 0 && !f.arrived.Overlaps(ranges.Range{Start: start, End: start + bufferSize}) {
		delete(f.buffers, start)
		feedBuffers.Put(buffer.data)
	}
}

// next is storage.Feed's Next.
func (f *feed) next(ctx context.Context, use func(part []byte, offset int64) error) error {
	part, offset, err := f.borrow()
	for part == nil && err == nil {
		err = f.readable.Wait(ctx)
		if err == nil {
			part, offset, err = f.borrow()
		}
	}
	f.readable.Raise()
	if err != nil {
		return err
	}
	defer f.giveBack(offset)
	return use(part, offset)
}

// borrow returns nil if the next part has not arrived.
func (f *feed) borrow() (part []byte, offset int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setFlowing(len(f.unread) > 0)
	if len(f.unread) == 0 {
		return nil, 0, io.EOF
	}
	defer f.ask()
	offset = f.unread[0].Start
	if len(f.arrived) == 0 || f.arrived[0].Start != offset {
		return nil, 0, nil
	}
	start := offset / bufferSize * bufferSize
	taken := ranges.Range{Start: offset, End: min(f.arrived[0].End, start+bufferSize)}
	f.unread.Remove(taken)
	f.arrived.Remove(taken)
	f.buffers[start].lent++
	return f.buffers[start].data[offset-start : taken.End-start], offset, nil
}

func (f *feed) giveBack(offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	start := offset / bufferSize * bufferSize
	f.buffers[start].lent--
	f.free(start)
}
