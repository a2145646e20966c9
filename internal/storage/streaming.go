package storage

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"hash"
	"io"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/ranges"
)

// This file has the contract of a back end whose Caps.Streaming is set.
// All its Readers are Downloaders, and all its Writers are Uploaders.

// Downloader is a Reader that reads long ranges in one request. Its ReadAt takes a request for each call.
type Downloader interface {
	// Download calls take until a range has been read. Take reads the next part from data, and returns the part's length.
	// If data fails in the middle of a part, take returns that error, and may be called for the same offset again.
	// The parts are known to be of the Reader's version only after a later call of Digest.
	Download(ctx context.Context, within ranges.Range, take func(data io.Reader, offset int64) (int, error)) error
	// Digest returns the storage's own hash of a range, or nil if it gives none by that algorithm, which may be empty.
	// Either way it fails with ErrChanged if the file is no longer the Reader's version.
	Digest(ctx context.Context, algorithm string, within ranges.Range) ([]byte, error)
}

// Uploader is a Writer that fetches its data itself, in order. Its WriteAt, Zero, CopyFrom and Open fail.
type Uploader interface {
	// Upload fills a file that is not empty, and reports whether digests have proved it right. It carries on from what
	// a resumed file holds, and after a lost connection. It is called once, and no other method runs meanwhile but Checkpoint.
	Upload(ctx context.Context, from Feed) (proved bool, err error)
}

// Feed is the source's version of one file, for an Uploader. It holds only a bounded part of the file in memory.
// It fails only when its context ends.
type Feed interface {
	// Want chooses the ranges that Next returns, in place of the earlier choice. They may have been returned before.
	// It must not overlap a call of Next.
	Want(ranges.Set)
	// Next lends the next part to use, and returns use's error. It returns io.EOF when no part is left.
	// It is safe for concurrent use.
	Next(ctx context.Context, use func(part []byte, offset int64) error) error
	// Digest hashes a range at the source, by the algorithm in the Uploader's Caps. It is safe for concurrent use.
	Digest(ctx context.Context, within ranges.Range) ([]byte, error)
}

// ErrMismatch is the failure of a file whose digest has proved it wrong twice.
var ErrMismatch = errors.New("the server's checksum or size differs from this host's, also at the second attempt")

// DigestAlgorithms are the names that job.Streaming.Digest may have, best first.
// None is a mere CRC, since digests also decide that data need not be sent.
var DigestAlgorithms = []string{"SHA256", "SHA512", "SHA1", "MD5"}

// QuickDigest is an algorithm that only haul computes. Like the checksum of a block, it costs next to nothing and shows any accidental change.
const QuickDigest = "XXH128"

// NewDigest returns nil for an algorithm that is neither QuickDigest nor one of DigestAlgorithms.
func NewDigest(algorithm string) hash.Hash {
	switch algorithm {
	case QuickDigest:
		return xxh3.New128()
	case "SHA256":
		return sha256.New()
	case "SHA512":
		return sha512.New()
	case "SHA1":
		return sha1.New()
	case "MD5":
		return md5.New()
	}
	return nil
}

// Digest hashes a range where it lies: a Downloader is asked, and any other file is read.
// It returns nil if there is no digest by that algorithm.
func Digest(ctx context.Context, r Reader, algorithm string, within ranges.Range) ([]byte, error) {
	if remote, ok := r.(Downloader); ok {
		return remote.Digest(ctx, algorithm, within)
	}
	digest := NewDigest(algorithm)
	if digest == nil {
		return nil, nil
	}
	err := Stream(ctx, r, within, func(part []byte, _ int64) error {
		_, err := digest.Write(part)
		return err
	})
	return digest.Sum(nil), err
}

// DigestFunc returns the digest of a range of one copy of a file, or nil if there is none.
type DigestFunc func(ctx context.Context, within ranges.Range) ([]byte, error)

// Comparison is what digests say about two copies of a file.
type Comparison struct {
	// Wrong is where they differ.
	Wrong ranges.Set
	// Unproved says that a digest was lacking.
	Unproved bool
}

// DigestPieces cuts a file into the ranges that are hashed side by side. A wrong byte costs one of them.
// Both ends must cut alike, since a sender that sends no data hashes no other ranges.
func DigestPieces(s job.Streaming, size int64) ranges.Set {
	const pieces, shortest, longest = 32, 4 << 20, 256 << 20
	const mostPieces = 1 << 14 // This bounds the memory for a huge sparse file.
	if !s.RangeDigests {
		return ranges.Whole(size)
	}
	return ranges.Whole(size).Split(max(min(size/pieces, longest), shortest, size/mostPieces))
}

// CompareDigests compares the first size bytes of two copies, of which one lies on storage that s describes.
func CompareDigests(ctx context.Context, s job.Streaming, size int64, a, b DigestFunc) (c Comparison, err error) {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(s.Streams)
	for _, piece := range DigestPieces(s, size) {
		group.Go(func() error {
			first, second, err := bothDigests(ctx, piece, a, b)
			mu.Lock()
			defer mu.Unlock()
			if first == nil || second == nil {
				c.Unproved = true
			} else if !bytes.Equal(first, second) {
				c.Wrong.Add(piece)
			}
			return err
		})
	}
	err = group.Wait()
	return c, err
}

// bothDigests has both copies hashed at once.
func bothDigests(ctx context.Context, piece ranges.Range, a, b DigestFunc) (first, second []byte, err error) {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		first, err = a(ctx, piece)
		return err
	})
	both.Go(func() (err error) {
		second, err = b(ctx, piece)
		return err
	})
	err = both.Wait()
	return first, second, err
}

// download is Stream for a Downloader.
func download(ctx context.Context, from Downloader, within ranges.Range, buf []byte, use func(part []byte, offset int64) error) error {
	err := from.Download(ctx, within, func(data io.Reader, offset int64) (int, error) {
		part := buf[:min(int64(len(buf)), within.End-offset)]
		if _, err := io.ReadFull(data, part); err != nil {
			return 0, err
		}
		return len(part), use(part, offset)
	})
	if err == nil {
		_, err = from.Digest(ctx, "", within)
	}
	return err
}

// Originals opens the source's own file of which an entry describes a copy. It returns nil if the source no longer has that version.
type Originals func(ctx context.Context, copied *job.Entry) Reader

// OriginalsUser is a WriteFS on which reading a copy back is slow, and may not be allowed.
type OriginalsUser interface {
	// UseOriginals is called before Begin, if the job's source is in this process. Writer.Contents and Tree then read there what they can.
	UseOriginals(Originals)
}

// OriginalsIn returns the Originals of a source in this process.
func OriginalsIn(source Source) Originals {
	return func(ctx context.Context, copied *job.Entry) Reader {
		file := source.Stat(ctx, copied.Path)
		if file.Kind != job.File || file.Size != copied.Size || file.ModTime.Sec != copied.ModTime.Sec || file.Offline {
			return nil
		}
		reader, err := source.Open(ctx, file)
		if err != nil {
			return nil
		}
		return reader
	}
}
