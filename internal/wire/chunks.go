package wire

import (
	"bytes"
	"sync"

	"github.com/zeebo/blake3"

	"haul/internal/ranges"
)

const (
	// ChunkSize is the unit in which two versions of a file are compared, from the start of a Check.
	ChunkSize     = 256 << 10
	ChunkHashSize = 32
	// MaxCheck is the most bytes in one Check.
	MaxCheck = 16 << 20
	// CheckWindow is the bytes whose hashes may be on their way, in all.
	CheckWindow = 1 << 30
	// MaxGaps bounds the ranges that a file may lack, and so the memory that a peer can claim by misbehaving.
	MaxGaps = 1 << 16
)

// Check asks for the hashes of a range's chunks.
type Check struct {
	_     struct{} `cbor:",toarray"`
	File  uint64
	Range ranges.Range
}

// Chunks answers a Check. It has no hashes if the sender has given up that attempt at the file.
type Chunks struct {
	_      struct{} `cbor:",toarray"`
	File   uint64
	Range  ranges.Range
	Hashes []byte
}

// AppendChunkHash uses BLAKE3, since the hash decides that data need not be sent.
func AppendChunkHash(hashes, chunk []byte) []byte {
	sum := blake3.Sum256(chunk)
	return append(hashes, sum[:]...)
}

var zeroChunkHash = sync.OnceValue(func() []byte { return AppendChunkHash(nil, make([]byte, ChunkSize)) })

// ZeroChunks returns the hashes that a range would have if all its chunks were whole and held only zeros.
func ZeroChunks(file uint64, within ranges.Range) *Chunks {
	count := (within.Len() + ChunkSize - 1) / ChunkSize
	return &Chunks{File: file, Range: within, Hashes: bytes.Repeat(zeroChunkHash(), int(count))}
}

// Set gives the chunk at an offset its hash.
func (c *Chunks) Set(chunk []byte, offset int64) { copy(c.from(offset), AppendChunkHash(nil, chunk)) }

// Matches reports whether the chunk at an offset has these contents.
func (c *Chunks) Matches(chunk []byte, offset int64) bool {
	return bytes.HasPrefix(c.from(offset), AppendChunkHash(nil, chunk))
}

// Zeros returns the whole chunks that hold only zeros.
func (c *Chunks) Zeros() (zeros ranges.Set) {
	for offset := c.Range.Start; c.Range.End-offset >= ChunkSize; offset += ChunkSize {
		if bytes.HasPrefix(c.from(offset), zeroChunkHash()) {
			zeros.Add(ranges.Range{Start: offset, End: offset + ChunkSize})
		}
	}
	return zeros
}

// from returns the hashes from that of the chunk at an offset on. A peer may have sent too few.
func (c *Chunks) from(offset int64) []byte {
	place := (offset - c.Range.Start) / ChunkSize * ChunkHashSize
	return c.Hashes[min(place, int64(len(c.Hashes))):]
}
