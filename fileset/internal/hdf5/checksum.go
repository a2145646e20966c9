package hdf5

import (
	"encoding/binary"
	"math/bits"
)

const checksumSize = 4

// checksummed reports whether b ends in the checksum of what is before that.
func checksummed(b []byte) bool {
	n := len(b) - checksumSize
	return n >= 0 && lookup3(b[:n]) == binary.LittleEndian.Uint32(b[n:])
}

// lookup3 is Bob Jenkins's hashlittle, which HDF5 uses for metadata and for names.
func lookup3(data []byte) uint32 {
	a := 0xdeadbeef + uint32(len(data))
	b, c := a, a
	if len(data) == 0 {
		return c
	}
	for ; len(data) > 12; data = data[12:] {
		a += binary.LittleEndian.Uint32(data)
		b += binary.LittleEndian.Uint32(data[4:])
		c += binary.LittleEndian.Uint32(data[8:])
		a, c = (a-c)^bits.RotateLeft32(c, 4), c+b
		b, a = (b-a)^bits.RotateLeft32(a, 6), a+c
		c, b = (c-b)^bits.RotateLeft32(b, 8), b+a
		a, c = (a-c)^bits.RotateLeft32(c, 16), c+b
		b, a = (b-a)^bits.RotateLeft32(a, 19), a+c
		c, b = (c-b)^bits.RotateLeft32(b, 4), b+a
	}
	var last [12]byte
	copy(last[:], data)
	a += binary.LittleEndian.Uint32(last[:])
	b += binary.LittleEndian.Uint32(last[4:])
	c += binary.LittleEndian.Uint32(last[8:])
	c = (c ^ b) - bits.RotateLeft32(b, 14)
	a = (a ^ c) - bits.RotateLeft32(c, 11)
	b = (b ^ a) - bits.RotateLeft32(a, 25)
	c = (c ^ b) - bits.RotateLeft32(b, 16)
	a = (a ^ c) - bits.RotateLeft32(c, 4)
	b = (b ^ a) - bits.RotateLeft32(a, 14)
	return (c ^ b) - bits.RotateLeft32(b, 24)
}

// fletcher32 is the checksum of the filter of that name, over big-endian words.
func fletcher32(data []byte) uint32 {
	fold := func(sum uint32) uint32 { return sum&0xffff + sum>>16 }
	var low, high uint32
	for ; len(data) > 0; data = data[min(2, len(data)):] {
		word := uint32(data[0]) << 8
		if len(data) > 1 {
			word |= uint32(data[1])
		}
		low = fold(low + word)
		high = fold(high + low)
	}
	return high<<16 | low
}
