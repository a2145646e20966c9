package spill

import "encoding/binary"

// A slot is a digest and a Value. A bucket is a run of slots, filled from the front.
// The top bits of a digest choose its bucket, and when one is full, all are split.
const (
	slotSize   = 32
	bucketSize = 64 * slotSize
)

var le = binary.LittleEndian

// digest stands for a key. Its low half is never zero, which marks a free slot.
type digest struct{ low, high uint64 }

// bucket is the offset of a digest's bucket among 1<<depth.
func (d digest) bucket(depth uint) int64 { return int64(d.high>>(64-depth)) * bucketSize }

type slot []byte

func (s slot) inUse() bool    { return s != nil && le.Uint64(s) != 0 }
func (s slot) digest() digest { return digest{le.Uint64(s), le.Uint64(s[8:])} }
func (s slot) value() Value   { return Value{le.Uint64(s[16:]), le.Uint64(s[24:])} }

func (s slot) set(d digest, v Value) {
	for i, word := range [...]uint64{d.low, d.high, v[0], v[1]} {
		le.PutUint64(s[8*i:], word)
	}
}

// find returns the slot that holds d, or else the first free one, in the first of buckets. It returns nil if that
// bucket is full of other keys.
func find(buckets []byte, d digest) slot {
	for i := 0; i < bucketSize; i += slotSize {
		s := slot(buckets[i : i+slotSize])
		if low := le.Uint64(s); low == 0 || low == d.low && s.digest() == d {
			return s
		}
	}
	return nil
}

// used is the part of the first of buckets that holds keys.
func used(buckets []byte) []byte {
	n := 0
	for n < bucketSize && slot(buckets[n:]).inUse() {
		n += slotSize
	}
	return buckets[:n]
}

// split distributes each bucket of src over two zeroed buckets of dst. The table that src is part of has 1<<depth
// buckets.
func split(dst, src []byte, depth uint) {
	for start := 0; start < len(src); start += bucketSize {
		free := [2]int{2 * start, 2*start + bucketSize}
		for rest := used(src[start:]); len(rest) > 0; rest = rest[slotSize:] {
			half := slot(rest).digest().high >> (63 - depth) & 1
			free[half] += copy(dst[free[half]:], rest[:slotSize])
		}
	}
}
