package storage

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/zeebo/blake3"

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

// Sum returns the BLAKE3 hash of the first size bytes. The hash is cryptographic
// because it decides that data need not be sent.
func Sum(ctx context.Context, r Reader, size int64) (sum [32]byte, err error) {
	hash := blake3.New()
	err = Stream(ctx, r, ranges.Range{End: size}, func(part []byte, _ int64) error {
		_, err := hash.Write(part)
		return err
	})
	hash.Sum(sum[:0])
	return sum, err
}

// SumFile is Sum for a file that is not open.
func SumFile(ctx context.Context, from Opener, file *Info) ([32]byte, error) {
	reader, err := from.Open(ctx, file)
	if err != nil {
		return [32]byte{}, err
	}
	defer reader.Close()
	return Sum(ctx, reader, file.Size)
}

// Copy writes a range of one file to the same place in another.
func Copy(ctx context.Context, to Writer, from Reader, within ranges.Range) error {
	return Stream(ctx, from, within, func(part []byte, offset int64) error {
		_, err := to.WriteAt(part, offset)
		return err
	})
}

// Fill copies a whole file and seals the copy. It discards the copy if that fails.
func Fill(ctx context.Context, to Writer, from Reader, size int64) error {
	err := Copy(ctx, to, from, ranges.Range{End: size})
	if err == nil {
		err = to.Seal()
	}
	if err != nil {
		to.Discard()
	}
	return err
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
