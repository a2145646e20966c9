package storage

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"sync"

	"haul/internal/job"
	"haul/internal/ranges"
)

// StreamPart is the size of the parts that Stream reads.
const StreamPart = 256 << 10

var streamBuffers = sync.Pool{New: func() any { return new([StreamPart]byte) }}

// QuickReader is a Reader for which checking the version costs a round trip, and which can put that off.
type QuickReader interface {
	// ReadQuickly is ReadAt, except that a change may show only in the next ReadAt.
	ReadQuickly(p []byte, offset int64) (int, error)
}

// HoleGuesser is a Reader whose storage says where the holes are, but may be wrong about it.
type HoleGuesser interface {
	// GuessDataIn is DataIn for a caller that loses only time if data is taken for a hole.
	GuessDataIn(ranges.Range) ranges.Set
}

// Stream lends a range of a file to use, in order. The parts are known to be of one version only once Stream has returned nil.
func Stream(ctx context.Context, r Reader, within ranges.Range, use func(part []byte, offset int64) error) error {
	buf := streamBuffers.Get().(*[StreamPart]byte)
	defer streamBuffers.Put(buf)
	if remote, ok := r.(Downloader); ok {
		return download(ctx, remote, within, buf[:], use)
	}
	quick, _ := r.(QuickReader)
	for offset := within.Start; offset < within.End; offset += StreamPart {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		part := buf[:min(StreamPart, within.End-offset)]
		var err error
		if quick != nil && offset+StreamPart < within.End {
			_, err = quick.ReadQuickly(part, offset)
		} else {
			_, err = r.ReadAt(part, offset)
		}
		if err != nil {
			return err
		}
		if err := use(part, offset); err != nil {
			return err
		}
	}
	return nil
}

// DataOf returns the parts of a file that must be read to know all of it. The rest are holes.
// The last byte is always among them, since a back end makes its final checks of the version when that is read.
func DataOf(r Reader, file *job.Entry) (ranges.Set, error) {
	if !file.Sparse || file.Size == 0 {
		return ranges.Whole(file.Size), nil
	}
	data, err := r.DataIn(ranges.Range{End: file.Size})
	data.Add(ranges.Range{Start: file.Size - 1, End: file.Size})
	return data, err
}

// Copy writes a range of one file to the same place in another.
func Copy(ctx context.Context, to Writer, from Reader, within ranges.Range) error {
	return Stream(ctx, from, within, func(part []byte, offset int64) error {
		_, err := to.WriteAt(part, offset)
		return err
	})
}

// Fill copies a whole file without reading its holes, and seals the copy. It discards the copy if that fails.
func Fill(ctx context.Context, to Writer, from Reader, file *job.Entry) error {
	err := CopyWhole(ctx, to, from, file)
	if err == nil {
		err = to.Seal()
	}
	if err != nil {
		to.Discard()
	}
	return err
}

// CopyWhole writes all of a file to another, without reading its holes.
func CopyWhole(ctx context.Context, to Writer, from Reader, file *job.Entry) error {
	data, err := DataOf(from, file)
	if err != nil {
		return err
	}
	for _, hole := range data.Complement(file.Size) {
		if err := to.Zero(hole); err != nil {
			return err
		}
	}
	for _, extent := range data {
		if err := Copy(ctx, to, from, extent); err != nil {
			return err
		}
	}
	return nil
}

var zeros [64 << 10]byte

// IsZero reports whether p holds only zeros.
func IsZero(p []byte) bool {
	for part := range slices.Chunk(p, len(zeros)) {
		if !bytes.Equal(part, zeros[:len(part)]) {
			return false
		}
	}
	return true
}

// NonZeroRuns divides p, which lies at an offset, into pages. It yields each run of those that are not all zeros, with its offset.
func NonZeroRuns(p []byte, offset int64, pageSize int) iter.Seq2[[]byte, int64] {
	return func(yield func([]byte, int64) bool) {
		pageEnd := func(start int) int { return min(start+pageSize, len(p)) }
		for start := 0; start < len(p); {
			end := start
			for end < len(p) && !IsZero(p[end:pageEnd(end)]) {
				end = pageEnd(end)
			}
			if end > start && !yield(p[start:end], offset+int64(start)) {
				return
			}
			start = pageEnd(end) // This passes the page of zeros that has ended the run.
		}
	}
}
