package spill

import (
	"encoding/binary"
	"hash/maphash"
)

const (
	// A slot is a digest and a Value. A bucket is a run of slots, filled from
	// the front, and the unit in which the file is read.
	slotSize   = 32
	bucketSize = 64 * slotSize
	// tableMemory is the size of the largest table that stays in memory.
	tableMemory = 4 << 20
	// splitRun is how much of a table is split at a time as it doubles.
	splitRun = 16 * bucketSize
)

// Value is what a Table holds for a key.
type Value [2]uint64

// Table maps keys to values. It keeps only a 128-bit hash of each key, seeded
// at random so that a peer cannot choose names that collide.
//
// The top bits of the hash choose a bucket. When one bucket is full, all are
// split in one sequential pass. So a call on a spilled table costs one read and
// at most one write, however many keys there are.
type Table struct {
	seeds [2]maphash.Seed
	// There are 1<<depth buckets, in memory or else in file.
	depth  uint
	memory []byte
	file   *tempFile
	// scratch holds the bucket last read from the file.
	scratch []byte
}

// digest stands for a key. Its low half is never zero, which marks a free slot.
type digest struct{ low, high uint64 }

// slot is where a digest is, or else where it would go.
type slot struct {
	offset int64
	// bytes is nil if the digest is absent and its bucket is full.
	bytes []byte
	found bool
}

var le = binary.LittleEndian

func (s slot) value() Value {
	if !s.found {
		return Value{}
	}
	return Value{le.Uint64(s.bytes[16:]), le.Uint64(s.bytes[24:])}
}

// Get returns the value of key, and whether it has one.
func (t *Table) Get(key string) (Value, bool, error) {
	if t.empty() {
		return Value{}, false, nil
	}
	s, err := t.find(t.digest(key))
	return s.value(), s.found, err
}

// Put sets the value of key.
func (t *Table) Put(key string, v Value) error {
	d, s, err := t.reserve(key)
	if err != nil {
		return err
	}
	return t.store(s, d, v)
}

// Add sets the value of key unless it has one, which it then returns.
func (t *Table) Add(key string, v Value) (existing Value, found bool, err error) {
	d, s, err := t.reserve(key)
	if err != nil || s.found {
		return s.value(), s.found, err
	}
	return Value{}, false, t.store(s, d, v)
}

// Close frees the table's memory and its file, and leaves it empty.
func (t *Table) Close() error {
	file := t.file
	*t = Table{}
	return file.close()
}

func (t *Table) empty() bool { return t.memory == nil && t.file == nil }

func (t *Table) digest(key string) digest {
	return digest{max(maphash.String(t.seeds[0], key), 1), maphash.String(t.seeds[1], key)}
}

// reserve finds the slot of key, making room for it if need be.
func (t *Table) reserve(key string) (digest, slot, error) {
	if t.empty() {
		t.seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
		t.memory = make([]byte, bucketSize)
	}
	d := t.digest(key)
	for {
		s, err := t.find(d)
		if err != nil || s.bytes != nil {
			return d, s, err
		}
		if err := t.double(); err != nil {
			return d, slot{}, err
		}
	}
}

func (t *Table) find(d digest) (slot, error) {
	offset := int64(d.high>>(64-t.depth)) * bucketSize
	bucket, err := t.view(offset, bucketSize, t.scratch)
	if err != nil {
		return slot{}, err
	}
	for i := 0; i < bucketSize; i += slotSize {
		b := bucket[i : i+slotSize]
		if low := le.Uint64(b); low == 0 || low == d.low && le.Uint64(b[8:]) == d.high {
			return slot{offset: offset + int64(i), bytes: b, found: low != 0}, nil
		}
	}
	return slot{}, nil
}

// view returns part of the table: in place if it is in memory, or else in buf.
func (t *Table) view(offset, size int64, buf []byte) ([]byte, error) {
	if t.file == nil {
		return t.memory[offset : offset+size], nil
	}
	return buf[:size], t.file.read(buf[:size], offset)
}

func (t *Table) store(s slot, d digest, v Value) error {
	for i, word := range [...]uint64{d.low, d.high, v[0], v[1]} {
		le.PutUint64(s.bytes[8*i:], word)
	}
	if t.file == nil {
		return nil
	}
	return t.file.write(s.bytes, s.offset)
}

// double splits every bucket. If the new table cannot be made, the old one stays.
func (t *Table) double() error {
	if t.file == nil && 2*len(t.memory) <= tableMemory {
		larger := make([]byte, 2*len(t.memory))
		t.split(larger, t.memory)
		t.memory = larger
		t.depth++
		return nil
	}
	larger, err := newTempFile()
	if err != nil {
		return err
	}
	if err := t.splitInto(larger); err != nil {
		_ = larger.close()
		return err
	}
	old := t.file
	t.file, t.memory, t.scratch = larger, nil, make([]byte, bucketSize)
	t.depth++
	return old.close()
}

func (t *Table) splitInto(larger *tempFile) error {
	in, out := make([]byte, splitRun), make([]byte, 2*splitRun)
	for offset := int64(0); offset < bucketSize<<t.depth; offset += splitRun {
		run, err := t.view(offset, splitRun, in)
		if err != nil {
			return err
		}
		clear(out)
		t.split(out, run)
		if err := larger.write(out, 2*offset); err != nil {
			return err
		}
	}
	return nil
}

// split deals each bucket of src into two zeroed buckets of dst, by the next
// bit of the hash.
func (t *Table) split(dst, src []byte) {
	for start := 0; start < len(src); start += bucketSize {
		free := [2]int{2 * start, 2*start + bucketSize}
		for i := start; i < start+bucketSize && le.Uint64(src[i:]) != 0; i += slotSize {
			half := le.Uint64(src[i+8:]) >> (63 - t.depth) & 1
			free[half] += copy(dst[free[half]:], src[i:i+slotSize])
		}
	}
}
