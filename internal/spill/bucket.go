package spill

import (
	"encoding/binary"
	"slices"
)

// A slot is a digest and a Value. A bucket is a run of slots. The top bits of a digest choose its bucket, and when one is full,
// all are split. Other bits choose the slot at which a search begins, so that it seldom reads more than a line of the processor's cache.
const (
	slotSize       = 32
	slotsPerBucket = 64
	bucketSize     = slotsPerBucket * slotSize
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

// find returns the slot that holds d, or else the free one that it would take, in the first of buckets. It returns nil if that
// bucket is full of other keys.
func find(buckets []byte, d digest) slot {
	for step := range uint64(slotsPerBucket) {
		s := slot(buckets[(d.high+step)%slotsPerBucket*slotSize:][:slotSize])
		if low := le.Uint64(s); low == 0 || low == d.low && s.digest() == d {
			return s
		}
	}
	return nil
}

// appendUsed appends the slots of the first of buckets that hold keys.
func appendUsed(slots, buckets []byte) []byte {
	for s := range slices.Chunk(buckets[:bucketSize], slotSize) {
		if slot(s).inUse() {
			slots = append(slots, s...)
		}
	}
	return slots
}

// split distributes each bucket of src over two zeroed buckets of dst. The table that src is part of has 1<<depth
// buckets.
func split(dst, src []byte, depth uint) {
	for at := 0; at < len(src); at += slotSize {
		s := slot(src[at:][:slotSize])
		if s.inUse() {
			half := int(s.digest().high >> (63 - depth) & 1)
			copy(find(dst[(at/bucketSize*2+half)*bucketSize:], s.digest()), s)
		}
	}
}
