package wire

import (
	"encoding/binary"
	"errors"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/pipeline"
)

// A block is its data, then a table of the pieces in it, then a footer. The
// data comes first so that it can be read into place before the table is known.
const (
	// MaxPieces is the most files that share a block.
	MaxPieces = 64

	pieceSize  = 8 + 8 + 4 // file, offset, length
	sumSize    = 16
	footerSize = 8 + 8 + 4 + sumSize // job, sequence number, piece count, checksum
)

// ErrChecksum is a block that did not arrive as it was sent.
var ErrChecksum = errors.New("a block failed its checksum")

// Piece is a run of one file's bytes. File is the id of one attempt to send that file.
type Piece struct {
	File   uint64
	Offset int64
	Length int
	// Zero says that the bytes are all zeros, and are left out of the block.
	Zero bool
}

// zeroFlag is the bit in a piece's length that stands for Zero.
const zeroFlag = 1 << 31

// Carried returns how many bytes the piece takes up in the block.
func (p Piece) Carried() int {
	if p.Zero {
		return 0
	}
	return p.Length
}

// Block describes the data at the start of a slot's body.
type Block struct {
	Job uint64
	// Seq is new for each transmission, even of the same data.
	Seq    uint64
	Pieces []Piece
}

// Seal writes b and the checksum behind the pieces' data in body, and returns
// the length of the whole block.
func (b *Block) Seal(body []byte) int {
	size := 0
	for _, p := range b.Pieces {
		size += p.Carried()
	}
	out := body[:size]
	for _, p := range b.Pieces {
		out = binary.BigEndian.AppendUint64(out, p.File)
		out = binary.BigEndian.AppendUint64(out, uint64(p.Offset))
		length := uint32(p.Length)
		if p.Zero {
			length |= zeroFlag
		}
		out = binary.BigEndian.AppendUint32(out, length)
	}
	out = binary.BigEndian.AppendUint64(out, b.Job)
	out = binary.BigEndian.AppendUint64(out, b.Seq)
	out = binary.BigEndian.AppendUint32(out, uint32(len(b.Pieces)))
	sum := xxh3.Hash128(out).Bytes()
	return len(append(out, sum[:]...))
}

// PlaceOf says where the first piece of a block claims to belong, without checking the block.
func PlaceOf(slot *pipeline.Slot) (place pipeline.Place, known bool) {
	body := slot.Body()[:slot.Len]
	if len(body) < footerSize {
		return place, false
	}
	count := int64(binary.BigEndian.Uint32(body[len(body)-footerSize+16:]))
	table := int64(len(body)-footerSize) - count*pieceSize
	if count == 0 || table < 0 {
		return place, false
	}
	first := decodePiece(body[table:])
	return pipeline.Place{File: first.File, Offset: first.Offset, Length: int64(first.Length)}, first.Offset >= 0
}

func decodePiece(row []byte) Piece {
	length := binary.BigEndian.Uint32(row[16:])
	return Piece{
		File:   binary.BigEndian.Uint64(row),
		Offset: int64(binary.BigEndian.Uint64(row[8:])),
		Length: int(length &^ zeroFlag),
		Zero:   length&zeroFlag != 0,
	}
}

// Open checks a block and reads its description into b, reusing b.Pieces.
func (b *Block) Open(body []byte) error {
	if len(body) < footerSize {
		return ErrChecksum
	}
	summed := len(body) - sumSize
	if xxh3.Hash128(body[:summed]).Bytes() != [sumSize]byte(body[summed:]) {
		return ErrChecksum
	}
	footer := body[len(body)-footerSize:]
	b.Job, b.Seq = binary.BigEndian.Uint64(footer), binary.BigEndian.Uint64(footer[8:])
	count := int64(binary.BigEndian.Uint32(footer[16:]))
	data := int64(len(body)-footerSize) - count*pieceSize
	if count > MaxPieces || data < 0 || data > pipeline.Payload {
		return job.Violation("a block of %d bytes claims %d pieces", len(body), count)
	}
	b.Pieces = b.Pieces[:0]
	for table := body[data : len(body)-footerSize]; len(table) > 0; table = table[pieceSize:] {
		p := decodePiece(table)
		data -= int64(p.Carried())
		if p.Offset < 0 || p.Length == 0 {
			return job.Violation("a piece has offset %d and length %d", p.Offset, p.Length)
		}
		b.Pieces = append(b.Pieces, p)
	}
	if data != 0 {
		return job.Violation("a block's pieces do not add up to its data")
	}
	return nil
}
