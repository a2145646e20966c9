package engine

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// repeatReaders is how many workers the read stage has beside a downloader. Each holds a slot while it waits
// for a block to repeat, so they must be fewer than the slots that a ring is sure of.
const repeatReaders = pipeline.ReservedSlots / 2

// leastShare is the least of a file that is worth a stream of its own.
const leastShare = 8 << 20

// downloader takes the cutter's place for a source that streams. There a request costs round trips, so each
// goroutine reads one long range, straight into slots. The read stage then reads only the blocks that are repeated.
type downloader struct {
	sender *sender
	parts  *async.Queue[part]
	// running counts the parts that are being read.
	running atomic.Int64
}

// run is one worker. It spreads a large part over the streams that the other workers leave free.
func (d *downloader) run(ctx context.Context) error {
	return d.parts.ServeEach(ctx, func(p part) error {
		running := d.running.Add(1)
		defer d.running.Add(-1)
		p.file.retain()
		defer p.file.release()
		streaming := d.sender.source.Caps().Streaming
		shares := ranges.Set{{End: p.ranges[len(p.ranges)-1].End}}
		if streaming.RangeReads {
			count := max(min(p.ranges.Len()/leastShare, int64(streaming.Streams)/running), 1)
			shares = p.ranges.Split((p.ranges.Len()/count/pipeline.Payload + 1) * pipeline.Payload)
		}
		async.Each(len(shares), streaming.Streams, func(i int) {
			d.sender.reads.Busy.Begin()
			defer d.sender.reads.Busy.End()
			d.sender.offers.read(ctx, p.file, func(from storage.Reader) error { return d.download(ctx, from, p.file, shares[i]) })
		})
		return nil
	})
}

var errCancelled = errors.New("no more of the file is to be sent")

// download holds the last block back until the transfer has ended well. So a file cannot become complete at the receiver, and then fail here.
func (d *downloader) download(ctx context.Context, from storage.Reader, f *outFile, within ranges.Range) error {
	s := d.sender
	table := wire.Block{Job: s.job.Spec.ID, Pieces: make([]wire.Piece, 1)}
	var scratch []byte
	var slot *pipeline.Slot
	var read piece
	send := func() {
		table.Seq, table.Pieces[0] = s.cutter.newSeq(), wire.Piece{File: f.id, Offset: read.offset, Length: read.length}
		slot.Len, slot.Tag = table.Seal(slot.Body()), table.Seq
		s.flights.Add(table.Seq, []piece{read}, nil)
		s.reads.Put(&scratch, slot)
		slot = nil
	}
	err := from.(storage.Downloader).Download(ctx, within, func(data io.Reader, offset int64) (_ int, err error) {
		read = piece{f, offset, int(min(within.End-offset, int64(s.cutter.maxBlock)))}
		slot, err = d.fillSlot(read, data)
		if err != nil {
			return 0, err
		}
		if offset+int64(read.length) < within.End {
			send()
		}
		return read.length, nil
	})
	if err == nil {
		send()
	} else if slot != nil {
		slot.Release()
	}
	return err
}

// fillSlot reads a piece into a new slot.
func (d *downloader) fillSlot(p piece, data io.Reader) (*pipeline.Slot, error) {
	if p.file.cancelled.Load() {
		return nil, errCancelled
	}
	slot, err := d.sender.ring.Take()
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(data, slot.Body()[:p.length]); err != nil {
		slot.Release()
		return nil, err
	}
	return slot, nil
}

// receiveStreams starts on the ranges that the receiver wants of streamed files. It returns those that are the cutter's.
func (s *sender) receiveStreams(wants []wire.Want) (toCut []part, err error) {
	for _, want := range wants {
		f := s.offers.find(want.File)
		if f == nil {
			continue
		}
		// Only a destination that streams asks for less than all of a stream, and needs its zeros sent.
		f.streamed.Store(!slices.Equal(want.Ranges, ranges.Set{{End: wire.MaxUnsized}}))
		if s.pump != nil {
			if err := s.pump.want(f, want.Ranges); err != nil {
				return nil, err
			}
			continue
		}
		// A download is asked for at most twice. An upload may be asked for any number of times, but only a window at a time.
		f.streamRequests++
		tooMuch := s.downloader != nil && f.streamRequests > 2 || s.cutter.uncutRanges(f) > wire.MaxGaps
		if !s.job.Spec.Writes() || len(want.Ranges) == 0 || !want.Ranges.Within(f.item.Size) || tooMuch {
			return nil, job.Violation("it asked for data that %q does not offer", f.item.Path)
		}
		if s.downloader != nil {
			s.downloader.parts.Add(part{f, want.Ranges})
		} else {
			s.offers.keepOpen(f)
			toCut = append(toCut, part{f, want.Ranges})
		}
	}
	return toCut, nil
}
