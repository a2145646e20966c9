package engine

import (
	"context"
	"io"
	"sync/atomic"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// pump is the sender's part for a source that is a stream of unknown size. The receiver asks for bytes that may not exist
// yet. The pump hands them to the cutter as the stream brings them, and tells the receiver where the stream has ended.
type pump struct {
	sender *sender
	stream storage.Unsized

	// file is nil until the receiver has asked for data. wanted is the offset up to which it has, and asked says that it has moved.
	file   atomic.Pointer[outFile]
	wanted atomic.Int64
	asked  async.Signal
	// waiting counts the wait for the stream's producer. ended says that the stream has no more.
	waiting pipeline.Gauge
	ended   atomic.Bool
}

// want takes the ranges that the receiver asks for. A stream is read once, so each must begin where the last has ended.
func (p *pump) want(f *outFile, wanted ranges.Set) error {
	if len(wanted) != 1 || !wanted.Within(wire.MaxUnsized) || wanted[0].Start != p.wanted.Load() || !p.sender.job.Spec.Writes() {
		return job.Violation("it asked for a stream out of order")
	}
	p.file.Store(f)
	p.wanted.Store(wanted[0].End)
	p.asked.Raise()
	return nil
}

// run returns when the receiver has been told the size.
func (p *pump) run(ctx context.Context) error {
	var queued int64
	for {
		for p.wanted.Load() <= queued {
			if err := p.asked.Wait(ctx); err != nil {
				return err
			}
		}
		p.waiting.Begin()
		length, err := p.stream.Await(ctx, queued)
		p.waiting.End()
		f := p.file.Load()
		if err == io.EOF { //nolint:errorlint // An error that wraps io.EOF is a failure of the stream.
			p.ended.Store(true)
			return p.sender.job.Session.Send(&wire.Message{End: &wire.End{File: f.id, Size: length}})
		}
		if err != nil {
			return err
		}
		fresh := ranges.Range{Start: queued, End: min(length, p.wanted.Load())}
		p.sender.cutter.add(part{f, ranges.Set{fresh}})
		queued = fresh.End
	}
}

// release lets the stream forget the pieces of a block that the receiver has acknowledged.
func (p *pump) release(pieces []piece) {
	for _, delivered := range pieces {
		p.stream.Release(ranges.Range{Start: delivered.offset, End: delivered.offset + int64(delivered.length)})
	}
}

// hasMore reports whether the stream may bring more data. It is false for a nil pump.
func (p *pump) hasMore() bool { return p != nil && !p.ended.Load() }

// isWaiting reports whether the job waits for the stream's producer. It is false for a nil pump.
func (p *pump) isWaiting() bool { return p != nil && p.waiting.Any() }
