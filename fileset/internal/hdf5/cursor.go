package hdf5

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
)

// undefined is the address of nothing, and an unlimited length, at any stored width.
const undefined = math.MaxUint64

// cursor decodes little-endian fields. Past the end it returns zeros and sets failed, so that one check serves a whole
// structure.
type cursor struct {
	file   *File
	data   []byte
	at     int
	failed bool
}

func (f *File) cursor(b []byte) cursor { return cursor{file: f, data: b} }

func (c *cursor) left() int    { return len(c.data) - c.at }
func (c *cursor) rest() []byte { return c.data[c.at:] }

// require marks the structure as corrupt unless ok.
func (c *cursor) require(ok bool) {
	if !ok {
		c.at, c.failed = len(c.data), true
	}
}

func (c *cursor) check(what string) error {
	if c.failed {
		return corrupt(what)
	}
	return nil
}

func (c *cursor) bytes(n int) []byte {
	if n < 0 || n > len(c.data)-c.at {
		c.at, c.failed = len(c.data), true
		return nil
	}
	c.at += n
	return c.data[c.at-n : c.at]
}

func (c *cursor) skip(n int) { c.bytes(n) }

// sized is bytes for a length that came from the file.
func (c *cursor) sized(n uint64) []byte { return c.bytes(int(min(n, math.MaxInt32))) }

func (c *cursor) u8() int {
	if b := c.bytes(1); len(b) > 0 {
		return int(b[0])
	}
	return 0
}

func (c *cursor) u16() int    { return int(c.uint(2)) }
func (c *cursor) u32() uint64 { return c.uint(4) }

// uint decodes n bytes, of which the library uses no more than the first 8.
func (c *cursor) uint(n int) uint64 {
	b := c.bytes(n)
	if len(b) >= 8 {
		return binary.LittleEndian.Uint64(b)
	}
	var v uint64
	for i := len(b) - 1; i >= 0; i-- {
		v = v<<8 | uint64(b[i])
	}
	return v
}

// limit is uint for a field in which all ones mean undefined.
func (c *cursor) limit(n int) uint64 {
	v := c.uint(n)
	if n < 8 && v == 1<<(8*uint(n))-1 {
		return undefined
	}
	return v
}

func (c *cursor) address() uint64 { return c.limit(c.file.offsetSize) }
func (c *cursor) length() uint64  { return c.uint(c.file.lengthSize) }

// text decodes a string that ends in NUL.
func (c *cursor) text() []byte {
	b := c.bytes(bytes.IndexByte(c.rest(), 0))
	c.skip(1)
	return b
}

// paddedText is text that takes a multiple of 8 bytes.
func (c *cursor) paddedText() []byte {
	b := c.text()
	c.skip(padding(len(b) + 1))
	return b
}

func padding(n int) int { return -n & 7 }

// widthOf returns how many bytes the library uses for numbers up to n.
func widthOf(n uint64) int { return log2(n)/8 + 1 }

func log2(n uint64) int { return max(bits.Len64(n)-1, 0) }

func powerOfTwo(n uint64) bool { return bits.OnesCount64(n) == 1 }

// saturatingMul multiplies, and gives undefined on overflow.
func saturatingMul(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	if high != 0 {
		return undefined
	}
	return low
}

// ceilDiv divides, and rounds up.
func ceilDiv(a, b uint64) uint64 { return a/b + min(a%b, 1) }

func untilNUL(b []byte) []byte {
	b, _, _ = bytes.Cut(b, []byte{0})
	return b
}
