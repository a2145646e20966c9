package spill

const (
	// maxRun is the most of a file that is worked on at a time.
	maxRun = 64 * bucketSize
	// A Bloom filter of 1<<filterDepth words rejects 99% of new keys while it holds up to 2 million, and fewer beyond
	// that.
	filterDepth = 19
)

// bucketFile is the part of a Table that has left memory.
type bucketFile struct {
	// file holds 1<<depth buckets.
	file  *tempFile
	depth uint
	// filter is a Bloom filter of the file's digests. All bits of one digest lie in the same word.
	filter  []uint64
	scratch []byte
}

func newBucketFile(depth uint) (*bucketFile, error) {
	file, err := newTempFile()
	if err != nil {
		return nil, err
	}
	if err := tempError(file.f.Truncate(bucketSize << depth)); err != nil {
		_ = file.close()
		return nil, err
	}
	return &bucketFile{file: file, depth: depth, filter: make([]uint64, 1<<filterDepth), scratch: make([]byte, maxRun)}, nil
}

// filterBits returns the index of a digest's word in the Bloom filter, and the digest's bits in that word.
func (d digest) filterBits() (word, bits uint64) {
	return d.high >> (64 - filterDepth), 1<<(d.low&63) | 1<<(d.low>>6&63) | 1<<(d.low>>12&63) | 1<<(d.low>>18&63)
}

func (f *bucketFile) get(d digest) (Value, bool, error) {
	if word, bits := d.filterBits(); f.filter[word]&bits != bits {
		return Value{}, false, nil
	}
	if err := f.file.read(f.scratch[:bucketSize], d.bucket(f.depth)); err != nil {
		return Value{}, false, err
	}
	if s := find(f.scratch, d); s.inUse() {
		return s.value(), true, nil
	}
	return Value{}, false, nil
}

// mergeBuckets adds the keys of 1<<depth buckets to the file. Both are in the same order, so this takes one pass.
func (f *bucketFile) mergeBuckets(buckets []byte, depth uint) error {
	var room [bucketSize]byte
	for start := 0; start < len(buckets); start += bucketSize {
		for rest := appendUsed(room[:0], buckets[start:]); len(rest) > 0; {
			// A bucket's keys lie in one run of the file. If that is long, they are too far apart to share a read.
			slots, runDepth := rest, depth
			if bucketSize<<(f.depth-depth) > maxRun {
				slots, runDepth = rest[:slotSize], f.depth
			}
			fitted, err := f.mergeRun(slots, runDepth)
			rest = rest[fitted:]
			if err == nil && fitted < len(slots) {
				err = f.double()
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// mergeRun stores slots whose digests share their top runDepth bits. It stops at the first whose bucket is full, and
// returns how many bytes of slots it stored.
func (f *bucketFile) mergeRun(slots []byte, runDepth uint) (fitted int, err error) {
	run, offset := f.scratch[:bucketSize<<(f.depth-runDepth)], slot(slots).digest().bucket(runDepth)<<(f.depth-runDepth)
	if err := f.file.read(run, offset); err != nil {
		return 0, err
	}
	for ; fitted < len(slots); fitted += slotSize {
		d := slot(slots[fitted:]).digest()
		target := find(run[d.bucket(f.depth)-offset:], d)
		if target == nil {
			break
		}
		copy(target, slots[fitted:])
		word, bits := d.filterBits()
		f.filter[word] |= bits
	}
	return fitted, f.file.write(run, offset)
}

// double splits every bucket. If the new file cannot be made, the old one stays.
func (f *bucketFile) double() error {
	larger, err := newTempFile()
	if err != nil {
		return err
	}
	out := make([]byte, 2*maxRun)
	for offset := int64(0); offset < bucketSize<<f.depth && err == nil; offset += maxRun {
		if err = f.file.read(f.scratch, offset); err == nil {
			clear(out)
			split(out, f.scratch, f.depth)
			err = larger.write(out, 2*offset)
		}
	}
	if err != nil {
		_ = larger.close()
		return err
	}
	old := f.file
	f.file = larger
	f.depth++
	return old.close()
}
