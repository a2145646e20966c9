package storage

import (
	"context"
	"encoding/binary"

	"github.com/zeebo/blake3"

	"haul/internal/ranges"
)

// SumFunc returns a hash by which two files are compared. It is cryptographic, because it decides that data need not be sent.
type SumFunc func(ctx context.Context, r Reader, file *Info) ([32]byte, error)

// SumFile applies a SumFunc to a file that is not open.
func SumFile(ctx context.Context, sum SumFunc, from Opener, file *Info) ([32]byte, error) {
	reader, err := from.Open(ctx, file)
	if err != nil {
		return [32]byte{}, err
	}
	defer reader.Close()
	return sum(ctx, reader, file)
}

// PlainSum is the BLAKE3 hash of all of a file's bytes. It is for a peer that does not know SparseSum.
func PlainSum(ctx context.Context, r Reader, file *Info) (sum [32]byte, err error) {
	hash := blake3.New()
	err = Stream(ctx, r, ranges.Range{End: file.Size}, func(part []byte, _ int64) error {
		_, err := hash.Write(part)
		return err
	})
	hash.Sum(sum[:0])
	return sum, err
}

// SparseSum is a hash that leaves out pages of zeros, and so need not read holes. It depends on the
// contents alone: a page of zeros counts the same whether it has been read or skipped. docs/dev/protocol.md defines it.
func SparseSum(ctx context.Context, r Reader, file *Info) ([32]byte, error) {
	data, err := DataOf(r, &file.Entry)
	if err != nil {
		return [32]byte{}, err
	}
	hash := sparseHash{pages: blake3.NewDeriveKey(sparseSumContext)}
	for _, extent := range data.Cover(ranges.Range{End: file.Size}, sumPage) {
		if err := Stream(ctx, r, extent, hash.add); err != nil {
			return [32]byte{}, err
		}
	}
	return hash.sum(file.Size), nil
}

// These are part of the wire protocol.
const (
	sumPage          = 4096
	sparseSumContext = "haul sparse sum 1"
)

// sparseHash takes the pages of one file in order. The pages that it is not given count as zeros.
type sparseHash struct {
	// pages has been given those that are not all zeros, the last of which has ended at end.
	pages *blake3.Hasher
	end   int64
	// gaps is a chain of hashes over the runs of zeros between them, which says where they belong.
	gaps [32]byte
}

// add takes a part that begins at a page, and ends at one or with the file.
func (h *sparseHash) add(part []byte, offset int64) error {
	for pages, at := range NonZeroRuns(part, offset, sumPage) {
		h.addData(pages, at)
	}
	return nil
}

func (h *sparseHash) addData(pages []byte, offset int64) {
	if offset > h.end {
		link := binary.BigEndian.AppendUint64(h.gaps[:], uint64(h.end))
		link = binary.BigEndian.AppendUint64(link, uint64(offset))
		h.gaps = blake3.Sum256(link)
	}
	_, _ = h.pages.Write(pages) // A hash's Write never fails.
	h.end = offset + int64(len(pages))
}

func (h *sparseHash) sum(size int64) (sum [32]byte) {
	_, _ = h.pages.Write(binary.BigEndian.AppendUint64(h.gaps[:], uint64(size)))
	h.pages.Sum(sum[:0])
	return sum
}
