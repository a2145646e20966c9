package wire

import (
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
