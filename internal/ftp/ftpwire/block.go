// Package ftpwire has the formats that FTP's two ends share: MODE E blocks
// (GFD.020), ranges and markers, MLSx facts (RFC 3659), and addresses.
package ftpwire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
)

// HeaderLen is the size of a block's header.
const HeaderLen = 17

// Descriptor is the first byte of a header.
type Descriptor byte

// The bits of a descriptor.
const (
	// EODC marks a block without payload, whose offset says how many EODs end the file.
	EODC Descriptor = 0x40
	// EOD says that a connection is done with the file. What follows on it belongs to the next.
	EOD Descriptor = 0x08
	// Closing says that the sender will close the connection. Globus takes it only with EOD.
	Closing Descriptor = 0x04

	endOfRecord Descriptor = 0x80
)

// Header stands before Count bytes of a file, which belong at Offset.
type Header struct {
	Descriptor    Descriptor
	Count, Offset int64
}

// Put writes the header into the first HeaderLen bytes of b.
func (h Header) Put(b []byte) {
	b[0] = byte(h.Descriptor)
	binary.BigEndian.PutUint64(b[1:], uint64(h.Count))
	binary.BigEndian.PutUint64(b[9:], uint64(h.Offset))
}

// WriteEnd ends a file on one of its connections, which count from 0. The first also tells their number.
func WriteEnd(w io.Writer, connection, connections int) error {
	h := Header{Descriptor: EOD}
	if connection == 0 {
		h = Header{Descriptor: EOD | EODC, Offset: int64(connections)}
	}
	var b [HeaderLen]byte
	h.Put(b[:])
	_, err := w.Write(b[:])
	return err
}

// ErrIdleClosed is a connection that ended before its first block of a file. It took no part in that file.
var ErrIdleClosed = errors.New("a data connection was closed between files")

// BlockReader reads one file's blocks from one connection, and nothing beyond its EOD.
type BlockReader struct {
	From io.Reader
	// Expect is the number of EODs, if this connection has told it.
	Expect int64
	// Closing says that the connection is of no use for another file.
	Closing bool

	begun bool
	block Header // what is left of it
	head  [HeaderLen]byte
}

// Next waits for payload, and returns where it belongs and how much the block has left.
// At the EOD it returns io.EOF.
func (r *BlockReader) Next() (offset, count int64, err error) {
	for r.block.Count == 0 {
		if r.block.Descriptor&EOD != 0 {
			return 0, 0, io.EOF
		}
		if err := r.readHeader(); err != nil {
			return 0, 0, err
		}
	}
	return r.block.Offset, r.block.Count, nil
}

// Read fills p, or as much of it as the block has left, and returns where that belongs.
// At the EOD it returns io.EOF. What it returns along with another error is sound.
func (r *BlockReader) Read(p []byte) (n int, offset int64, err error) {
	offset, count, err := r.Next()
	if err != nil {
		return 0, 0, err
	}
	n, err = io.ReadFull(r.From, p[:min(int64(len(p)), count)])
	r.block.Offset += int64(n)
	r.block.Count -= int64(n)
	return n, offset, cut(err)
}

func cut(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (r *BlockReader) readHeader() error {
	if n, err := io.ReadFull(r.From, r.head[:]); n == 0 && !r.begun {
		return fmt.Errorf("%w: %w", ErrIdleClosed, cut(err))
	} else if err != nil {
		return cut(err)
	}
	h := Header{Descriptor(r.head[0]), int64(binary.BigEndian.Uint64(r.head[1:])), int64(binary.BigEndian.Uint64(r.head[9:]))}
	r.Closing = r.Closing || h.Descriptor&Closing != 0
	switch {
	case h.Descriptor&^(EODC|EOD|Closing|endOfRecord) != 0:
		return fmt.Errorf("a block has the descriptor %#02x, so it is not sound MODE E data", byte(h.Descriptor))
	case h.Descriptor&EODC != 0:
		if h.Offset <= 0 || r.Expect != 0 {
			return errors.New("the count of data connections is wrong or repeated")
		}
		r.Expect, h.Count = h.Offset, 0
	case h.Count < 0 || h.Count > 0 && (h.Offset < 0 || h.Offset > math.MaxInt64-h.Count):
		return errors.New("a block lies beyond the largest file")
	}
	r.block = h
	// A sender may announce that it closes an idle connection.
	r.begun = r.begun || h != Header{Descriptor: Closing}
	return nil
}

// Tally counts the EODs of a file that one sender sends. It is safe for concurrent use.
type Tally struct {
	mu           sync.Mutex
	seen, expect int64
}

// Add counts a reader that has returned io.EOF, and reports whether it was the file's last.
func (t *Tally) Add(r *BlockReader) (complete bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Expect != 0 && t.expect != 0 {
		return false, errors.New("two connections told the count of data connections; several sending stripes are not supported")
	}
	t.seen++
	t.expect += r.Expect
	if t.expect != 0 && t.seen > t.expect {
		return false, fmt.Errorf("%d data connections ended the file, but the sender counted %d", t.seen, t.expect)
	}
	return t.seen == t.expect, nil
}
