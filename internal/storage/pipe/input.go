// Package pipe lets a stream of bytes be one end of a job. An Input is a source that reads an io.Reader, and an Output
// is a destination that writes to an io.Writer. Either job has one file, which crosses like any other.
package pipe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/pipeline"
)

const (
	// segmentSize is the unit in which an Input reads and holds its stream. One segment fills one block.
	segmentSize = pipeline.Payload
	// readAhead is how far an Input reads beyond what the sender has taken. Then the stream's producer has to wait.
	readAhead = 8 << 20
	// maxHeld bounds the memory that a receiver can claim by never acknowledging. It is enough for 80 Gb/s at 100 ms.
	maxHeld = 1 << 30
	// batchSize keeps neighbouring blocks on one lane, so that the receiver can write them in one request.
	batchSize = 1 << 20
)

type segment = [segmentSize]byte

// Input is a storage.Source whose one file is a stream. It reads nothing before the receiver has asked
// for data, so a job that is refused leaves the stream untouched. It outlasts the attempts of its job.
type Input struct {
	from io.Reader
	name string
	mode uint32

	begin sync.Once
	// grown wakes Await, and roomMade the goroutine that reads the stream. Stop closes stopped.
	grown, roomMade async.Signal
	stopped         chan struct{}

	mu sync.Mutex
	// segments are keyed by the offset at which they begin. spare are those to use again.
	segments map[int64]*segment
	spare    []*segment
	// length is how much has been read, and taken is the furthest that ReadAt has got.
	length, taken int64
	released      ranges.Set
	// end is nil until the stream has ended, and then io.EOF or the failure. toldEnd says that Await has returned it.
	end     error
	toldEnd bool
}

// NewInput returns the source of a file with that name and mode. The caller must call Stop.
func NewInput(from io.Reader, name string, mode uint32) *Input {
	return &Input{
		from: from, name: name, mode: mode, segments: make(map[int64]*segment),
		grown: async.NewSignal(), roomMade: async.NewSignal(), stopped: make(chan struct{}),
	}
}

// Stop ends the reading. A Read that is under way cannot be cancelled, so Stop does not wait for it. No further one begins.
func (in *Input) Stop() { close(in.stopped) }

// Progress reports whether a part of the stream has been delivered and forgotten, and whether the receiver may have been told of its end.
func (in *Input) Progress() (forgotten, ended bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.released) > 0, in.toldEnd
}

// readAll is the goroutine that reads the stream.
func (in *Input) readAll() {
	for end := error(nil); end == nil; {
		into := in.awaitSegment()
		if into == nil {
			return
		}
		var n int
		n, end = in.fill(into)
		in.add(into, n, end)
	}
}

// fill differs from io.ReadFull in that the reader's own io.ErrUnexpectedEOF, as from a truncated archive, stays a failure.
func (in *Input) fill(into *segment) (filled int, err error) {
	for filled < len(into) && err == nil {
		select {
		case <-in.stopped:
			return filled, context.Canceled
		default:
		}
		var n int
		n, err = in.from.Read(into[filled:])
		filled += n
	}
	return filled, err
}

// awaitSegment waits until more may be read, and returns memory for that. It returns nil after Stop.
func (in *Input) awaitSegment() *segment {
	for {
		if free := in.takeSegment(); free != nil {
			return free
		}
		select {
		case <-in.roomMade:
		case <-in.stopped:
			return nil
		}
	}
}

func (in *Input) takeSegment() *segment {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.length-in.taken >= readAhead || len(in.segments) >= maxHeld/segmentSize {
		return nil
	}
	last := len(in.spare) - 1
	if last < 0 {
		return new(segment)
	}
	free := in.spare[last]
	in.spare = in.spare[:last]
	return free
}

func (in *Input) add(filled *segment, n int, end error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.segments[in.length] = filled
	in.length += int64(n)
	in.end = end
	if end != nil && end != io.EOF { //nolint:errorlint // An error that wraps io.EOF is a failure, as for io.Copy.
		in.end = &ReadError{Cause: end}
	}
	in.grown.Raise()
}

// ReadError is the failure of an Input's reader.
type ReadError struct{ Cause error }

func (e *ReadError) Error() string {
	return fmt.Sprintf("no file was written, as the stream could not be read: %v", e.Cause)
}

func (e *ReadError) Unwrap() error { return e.Cause }

// Await implements storage.Unsized.
func (in *Input) Await(ctx context.Context, known int64) (int64, error) {
	in.begin.Do(func() { go in.readAll() })
	for {
		length, err := in.state(known)
		if length > known || err != nil {
			return length, err
		}
		if err := in.grown.Wait(ctx); err != nil {
			return length, err
		}
	}
}

// state returns the end of the stream only to a caller that knows all of it, but a failure at once.
func (in *Input) state(known int64) (length int64, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, failed := errors.AsType[*ReadError](in.end); failed {
		return in.length, in.end
	}
	if in.end == nil || in.length > known {
		return in.length, nil
	}
	in.toldEnd = true
	return in.length, io.EOF
}

// Release implements storage.Unsized. It frees each segment on its own, so a block that is late holds back no others.
func (in *Input) Release(delivered ranges.Range) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.released.Add(delivered)
	for start := delivered.Start / segmentSize * segmentSize; start < delivered.End; start += segmentSize {
		held := in.segments[start]
		if held != nil && in.released.Intersect(ranges.Range{Start: start, End: start + segmentSize}).Len() == segmentSize {
			delete(in.segments, start)
			in.spare = append(in.spare, held)
		}
	}
	in.roomMade.Raise()
}

// ReadAt reads what Await has announced.
func (in *Input) ReadAt(p []byte, offset int64) (n int, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for n < len(p) {
		at := offset + int64(n)
		held := in.segments[at-at%segmentSize]
		if held == nil {
			return n, storage.ErrReleased
		}
		n += copy(p[n:], held[at%segmentSize:])
	}
	in.taken = max(in.taken, offset+int64(n))
	in.roomMade.Raise()
	return n, nil
}

// Stat describes the file as one that a program has just made.
func (in *Input) Stat(context.Context, string) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: in.name, Kind: job.File, Mode: in.mode, ModTime: job.Time{Sec: time.Now().Unix()}, Unsized: true}}
}

// Scan lists the one file.
func (in *Input) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return emit(in.Stat(ctx, in.name))
}

// Open returns the Input's one Reader.
func (in *Input) Open(context.Context, *storage.Info) (storage.Reader, error) {
	return inputReader{in}, nil
}

// The other methods of storage.Source have nothing to do.

func (in *Input) Caps() storage.Caps               { return storage.Caps{IO: 2, Metadata: 1, Request: batchSize} }
func (in *Input) Optional() storage.SourceOptional { return storage.SourceOptional{Unsized: in} }
func (in *Input) Origins() []job.Origin            { return []job.Origin{{}} }
func (in *Input) Close()                           {}

type inputReader struct{ io.ReaderAt }

func (inputReader) DataIn(r ranges.Range) (ranges.Set, error) { return ranges.Set{r}, nil }
func (inputReader) Close() error                              { return nil }
