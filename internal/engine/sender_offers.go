package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// offers is the table of the files that have been listed, and that await an answer or are being cut
// into blocks. It is also the sender's side of the list window, which bounds the memory at both ends.
type offers struct {
	source storage.Source
	// window returns how much the files in the table may cost, by wire.Cost.
	window func() int64
	// abandoned holds the attempts that the lister is to replace.
	abandoned *async.Queue[failedAttempt]

	mu      sync.Mutex
	stopped bool
	files   idMap[outFile]
	// held is the cost of files. listed is that of all entries so far, which the receiver's credit limits.
	held, listed, credit int64
	hasRoom              sync.Cond
	// keptOpen counts the files that keepOpen has retained.
	keptOpen int
}

type failedAttempt struct {
	file  *outFile
	cause error
	at    time.Time
}

func newOffers(source storage.Source, window func() int64) *offers {
	o := &offers{source: source, window: window, abandoned: async.NewQueue[failedAttempt](), credit: wire.InitialListCredit}
	o.hasRoom.L = &o.mu
	return o
}

// awaitRoom waits until both ends have room for more entries.
func (o *offers) awaitRoom() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.stopped && (o.listed >= o.credit || o.held >= o.window()) {
		o.hasRoom.Wait()
	}
	if o.stopped {
		return pipeline.ErrStopped
	}
	return nil
}

// add notes entries that are about to be listed, whose ids count up from firstID.
func (o *offers) add(firstID uint64, items []*storage.Info, attempt int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, item := range items {
		id, cost := firstID+uint64(i), itemCost(item)
		o.listed += cost
		if item.HasData() {
			o.files.put(id, &outFile{id: id, item: item, cost: cost, attempt: attempt})
			o.held += cost
		}
	}
}

// find returns nil for a file that is no longer in the table.
func (o *offers) find(id uint64) *outFile {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.files.get(id)
}

// remove takes files out of the table, unless they have left it already.
func (o *offers) remove(files ...*outFile) {
	if len(files) == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, f := range files {
		if o.files.get(f.id) != f {
			continue
		}
		o.files.remove(f.id)
		o.held -= f.cost
		if f.keptOpen {
			o.keptOpen--
			f.release()
		}
	}
	o.hasRoom.Signal()
}

// keepOpen retains a file until it leaves the table, unless too many are retained so. A file
// that is asked for a window at a time would otherwise be opened anew for each, and lose its read-ahead.
func (o *offers) keepOpen(f *outFile) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.files.get(f.id) == f && !f.keptOpen && o.keptOpen < farTasks {
		o.keptOpen++
		f.keptOpen = true
		f.retain()
	}
}

// close closes the files that a cut job has kept open. All stages must have ended.
func (o *offers) close() { o.remove(slices.Collect(o.files.values)...) }

// read lends a file's Reader to use, and reports whether all went well. If not, the attempt at the file is over.
func (o *offers) read(ctx context.Context, f *outFile, use func(storage.Reader) error) bool {
	if ctx.Err() != nil || f.cancelled.Load() {
		return false
	}
	f.retain()
	defer f.release()
	reader, err := f.open(ctx, o.source)
	if err == nil {
		err = use(reader)
	}
	if err != nil && !errors.Is(err, storage.ErrReleased) { // A block of a stream may have arrived while its repeat waited.
		o.abandon(f, err)
	}
	return err == nil
}

// abandon cancels an attempt that has failed, and has the lister replace it.
func (o *offers) abandon(f *outFile, cause error) {
	wasCancelled := f.cancelled.Swap(true)
	if !wasCancelled {
		o.remove(f)
		o.abandoned.Add(failedAttempt{f, cause, time.Now()})
	}
}

// grant takes the receiver's list credit, which never shrinks.
func (o *offers) grant(credit int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.credit = max(o.credit, credit)
	o.hasRoom.Signal()
}

func (o *offers) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopped = true
	o.hasRoom.Broadcast()
}

// outFile is one attempt at sending a file.
type outFile struct {
	id      uint64
	item    *storage.Info
	attempt int
	// cost is its share of the list window.
	cost int64
	// cancelled is set once no more of this attempt is to be sent, and answered once the receiver will want no more.
	cancelled, answered atomic.Bool
	// streamed says that the receiver has asked for it with Answer.Stream, so that its zeros must be sent.
	streamed atomic.Bool
	// keptOpen is guarded by the mutex of the offers.
	keptOpen bool

	// These say what the receiver has asked for. They belong to the goroutine that reads its messages.
	hashed               bool
	wanted, wantedRanges int64
	streamRequests       int
	// uncut are the wanted ranges that are in no block yet. The cutter's mutex guards them.
	uncut ranges.Set

	// users keep reader open: the cutter's queue, each unread piece, and each inspection.
	users  atomic.Int32
	mu     sync.Mutex
	reader storage.Reader
	// data is nil until findData has been called.
	data ranges.Set
}

// findData searches the file for holes only once, since each search may pass over all of its data.
func (f *outFile) findData(from storage.Reader) (ranges.Set, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.data != nil {
		return f.data, nil
	}
	data, err := storage.DataOf(from, &f.item.Entry)
	if err == nil {
		f.data = data
	}
	return data, err
}

// noteWanted counts ranges that the receiver wants, and reports whether it may ask for them.
func (f *outFile) noteWanted(wanted ranges.Set, isLast bool) bool {
	f.wanted += wanted.Len()
	f.wantedRanges += int64(len(wanted))
	wasAnswered := f.answered.Swap(isLast)
	size := f.item.Size
	return !wasAnswered && len(wanted) > 0 && wanted.Within(size) && f.wanted <= size && f.wantedRanges <= maxWantedRanges(size)
}

// maxWantedRanges keeps a receiver from claiming memory and time with a flood of tiny ranges. It needs one range for each chunk
// that differs, some around the holes of the version that it has, which are few and no shorter than a page, and some around its samples.
func maxWantedRanges(size int64) int64 {
	const aroundSamples = 64
	return size/wire.ChunkSize + min(size/pipeline.PageSize, wire.MaxGaps/2) + aroundSamples
}

// retain keeps the file open, once it has been opened, until the matching release.
func (f *outFile) retain() { f.users.Add(1) }

// open returns the one Reader that the file's users share. The caller has retained the file.
func (f *outFile) open(ctx context.Context, source storage.Source) (_ storage.Reader, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reader == nil {
		f.reader, err = source.Open(ctx, f.item)
	}
	return f.reader, err
}

func (f *outFile) release() {
	others := f.users.Add(-1)
	if others > 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reader != nil && f.users.Load() == 0 {
		f.reader.Close()
		f.reader = nil
	}
}
