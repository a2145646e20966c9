package wire

import (
	"encoding/binary"
	"math"
	"slices"
)

// This file reads and writes single CBOR items (RFC 8949), for the messages that are coded by hand.

// majorType is the top three bits of an item's first byte.
type majorType byte

const (
	unsignedType majorType = 0 << 5
	negativeType majorType = 1 << 5
	bytesType    majorType = 2 << 5
	arrayType    majorType = 4 << 5
	mapType      majorType = 5 << 5
)

const (
	// argumentBits are the other five. They hold an argument below oneByte, or else say that 1, 2, 4 or 8 bytes of it follow.
	argumentBits = 1<<5 - 1
	oneByte      = 24
	eightBytes   = 27

	trueItem = 0xf5
	nullItem = 0xf6
)

// appendHead appends a type with its argument, which is a value or a length, in the shortest form.
func appendHead(b []byte, major majorType, argument uint64) []byte {
	first := byte(major)
	switch {
	case argument < oneByte:
		return append(b, first|byte(argument))
	case argument <= math.MaxUint8:
		return append(b, first|oneByte, byte(argument))
	case argument <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(b, first|(oneByte+1)), uint16(argument))
	case argument <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(b, first|(oneByte+2)), uint32(argument))
	}
	return binary.BigEndian.AppendUint64(append(b, first|eightBytes), argument)
}

// itemWriter appends items to a buffer.
type itemWriter struct{ buf []byte }

func (w *itemWriter) head(major majorType, argument int) {
	w.buf = appendHead(w.buf, major, uint64(argument))
}

func (w *itemWriter) unsigned(n uint64) { w.buf = appendHead(w.buf, unsignedType, n) }

func (w *itemWriter) signed(n int64) {
	if n < 0 {
		w.buf = appendHead(w.buf, negativeType, uint64(^n))
	} else {
		w.unsigned(uint64(n))
	}
}

func (w *itemWriter) text(s string) {
	w.head(bytesType, len(s))
	w.buf = append(w.buf, s...)
}

// pair writes an array of two numbers.
func (w *itemWriter) pair(first, second int64) {
	w.head(arrayType, 2)
	w.signed(first)
	w.signed(second)
}

// mapWriter writes a map with integer keys. Its methods for fields leave out a value that is zero.
type mapWriter struct {
	items *itemWriter
	// start is where its head lies in the buffer.
	start, pairs int
}

func (w *itemWriter) beginMap() mapWriter {
	w.head(mapType, 0)
	return mapWriter{items: w, start: len(w.buf) - 1}
}

// end corrects the head, now that the pairs have been counted.
func (m *mapWriter) end() {
	if m.pairs < oneByte {
		m.items.buf[m.start] |= byte(m.pairs)
		return
	}
	m.items.buf = slices.Replace(m.items.buf, m.start, m.start+1, appendHead(nil, mapType, uint64(m.pairs))...)
}

// key begins a pair. The caller writes its value.
func (m *mapWriter) key(key uint64) *itemWriter {
	m.pairs++
	m.items.unsigned(key)
	return m.items
}

func (m *mapWriter) unsigned(key, n uint64) {
	if n != 0 {
		m.key(key).unsigned(n)
	}
}

func (m *mapWriter) signed(key uint64, n int64) {
	if n != 0 {
		m.key(key).signed(n)
	}
}

func (m *mapWriter) text(key uint64, s string) {
	if s != "" {
		m.key(key).text(s)
	}
}

func (m *mapWriter) flag(key uint64, isSet bool) {
	if isSet {
		w := m.key(key)
		w.buf = append(w.buf, trueItem)
	}
}

// itemReader takes items from the front of a frame. When it meets one that it was not told to expect,
// it gives up for good, and all its methods return zero.
type itemReader struct {
	rest   []byte
	gaveUp bool
}

func (r *itemReader) giveUp() { r.rest, r.gaveUp = nil, true }

// head returns the argument of an item that has a type, and whose argument is no more than limit.
func (r *itemReader) head(major majorType, limit uint64) uint64 {
	if len(r.rest) == 0 || majorType(r.rest[0]&^argumentBits) != major {
		r.giveUp()
		return 0
	}
	low := r.rest[0] & argumentBits
	argument, size := uint64(low), 1
	if low >= oneByte {
		argument, size = 0, 1+1<<(low-oneByte)
	}
	if low > eightBytes || size > len(r.rest) {
		r.giveUp()
		return 0
	}
	for _, b := range r.rest[1:size] {
		argument = argument<<8 | uint64(b)
	}
	if argument > limit {
		r.giveUp()
		return 0
	}
	r.rest = r.rest[size:]
	return argument
}

func (r *itemReader) unsigned(limit uint64) uint64 { return r.head(unsignedType, limit) }

func (r *itemReader) signed() int64 {
	if len(r.rest) > 0 && majorType(r.rest[0]&^argumentBits) == negativeType {
		return ^int64(r.head(negativeType, math.MaxInt64))
	}
	return int64(r.unsigned(math.MaxInt64))
}

// length returns that of an item with at most so many parts. Each part takes a byte at least,
// so a length cannot claim memory for more parts than the frame holds.
func (r *itemReader) length(major majorType, limit int) int {
	n := int(r.head(major, uint64(limit)))
	if n > len(r.rest) {
		r.giveUp()
		return 0
	}
	return n
}

// bytes returns a part of the frame, which the caller must copy.
func (r *itemReader) bytes() []byte {
	n := r.length(bytesType, MaxFrame)
	value := r.rest[:n]
	r.rest = r.rest[n:]
	return value
}

// flag reads true. A flag that is false is not sent.
func (r *itemReader) flag() bool {
	if len(r.rest) == 0 || r.rest[0] != trueItem {
		r.giveUp()
		return false
	}
	r.rest = r.rest[1:]
	return true
}

// expect reads the head of an array or a map that has exactly that length.
func (r *itemReader) expect(major majorType, length int) {
	if r.length(major, length) != length {
		r.giveUp()
	}
}

func (r *itemReader) pair() (first, second int64) {
	r.expect(arrayType, 2)
	return r.signed(), r.signed()
}

// keys yields the keys of a map, and the caller reads each value. It gives up at a key that comes twice.
func (r *itemReader) keys(yield func(key uint64) bool) {
	var seen [256]bool
	for range r.length(mapType, maxMapPairs) {
		key := r.unsigned(uint64(len(seen) - 1))
		if seen[key] {
			r.giveUp()
		}
		seen[key] = true
		if r.gaveUp || !yield(key) {
			return
		}
	}
}
