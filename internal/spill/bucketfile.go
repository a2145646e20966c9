package spill

const (
	// maxRun is the most of a file that is worked on at a time.
	maxRun = 64 * bucketSize
	// A filter of 1<<filterDepth words tells 99% of new keys from 2 million old ones, and then ever fewer.
	filterDepth = 19
)

// bucketFile is the part of a Table that has left memory.
type bucketFile struct {
	// file holds 1<<depth buckets.
	file  *tempFile
	depth uint
	// filter is a Bloom filter of its digests, with all bits of one in the same word.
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

// mark is a digest's word in a filter, and its bits there.
func (d digest) mark() (word, bits uint64) {
	return d.high >> (64 - filterDepth), 1<<(d.low&63) | 1<<(d.low>>6&63) | 1<<(d.low>>12&63) | 1<<(d.low>>18&63)
}

func (f *bucketFile) get(d digest) (Value, bool, error) {
	if word, bits := d.mark(); f.filter[word]&bits != bits {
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

// absorb takes in 1<<depth buckets. They are in the file's own order, so that is one pass over it.
func (f *bucketFile) absorb(buckets []byte, depth uint) error {
	for start := 0; start < len(buckets); start += bucketSize {
		for rest := used(buckets[start:]); len(rest) > 0; {
			// A bucket's keys lie in one run of the file. If that is long, they are too far apart to share a read.
			slots, runDepth := rest, depth
			if bucketSize<<(f.depth-depth) > maxRun {
				slots, runDepth = rest[:slotSize], f.depth
			}
			fitted, err := f.merge(slots, runDepth)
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

// merge stores slots whose digests share their top runDepth bits, and returns the length of those that fitted.
func (f *bucketFile) merge(slots []byte, runDepth uint) (fitted int, err error) {
	run, offset := f.scratch[:bucketSize<<(f.depth-runDepth)], slot(slots).digest().bucket(runDepth)<<(f.depth-runDepth)
	if err := f.file.read(run, offset); err != nil {
		return 0, err
	}
	for ; fitted < len(slots); fitted += slotSize {
		d := slot(slots[fitted:]).digest()
		place := find(run[d.bucket(f.depth)-offset:], d)
		if place == nil {
			break
		}
		copy(place, slots[fitted:])
		word, bits := d.mark()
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
