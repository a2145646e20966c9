package spill

import (
	"errors"
	"slices"
)

const (
	// maxRun is the most of a file that is worked on at a time.
	maxRun   = bucketSize << minDepth
	minDepth = 6
	// A Bloom filter of 1<<filterDepth words rejects 99% of new keys while it holds up to 2 million, and fewer beyond
	// that.
	filterDepth = 19
	// Layers are merged when there are maxLayers, or when searching them has taken maxLayerReads, which costs about as much as a merge.
	maxLayers     = 16
	maxLayerReads = 1 << 15
)

// bucketFile is the part of a Table that has left memory.
type bucketFile struct {
	// file holds 1<<depth buckets.
	file  *tempFile
	depth uint
	// layers has copies of the table's memory, each of 1<<layerDepth buckets, which override the file and those before them.
	// They wait there because a merge rewrites the whole file, however few keys it adds.
	layers                 *tempFile
	layerDepth             uint
	layerCount, layerReads int
	// filter is a Bloom filter of all those digests. All bits of one digest lie in the same word.
	filter  []uint64
	scratch []byte
}

// newBucketFile takes the depth of the buckets that add will be given.
func newBucketFile(depth uint) (*bucketFile, error) {
	file, err := newTempFile()
	if err != nil {
		return nil, err
	}
	f := &bucketFile{file: file, depth: max(depth, minDepth), layerDepth: depth, filter: make([]uint64, 1<<filterDepth), scratch: make([]byte, maxRun)}
	f.layers, err = newTempFile()
	if err == nil {
		err = tempError(file.f.Truncate(bucketSize << f.depth))
	}
	if err != nil {
		_ = f.close()
		return nil, err
	}
	return f, nil
}

// filterBits returns the index of a digest's word in the Bloom filter, and the digest's bits in that word.
func (d digest) filterBits() (word, bits uint64) {
	return d.high >> (64 - filterDepth), 1<<(d.low&63) | 1<<(d.low>>6&63) | 1<<(d.low>>12&63) | 1<<(d.low>>18&63)
}

func (f *bucketFile) close() error { return errors.Join(f.file.close(), f.layers.close()) }

// add takes over the keys of a layer's worth of buckets.
func (f *bucketFile) add(buckets []byte) error {
	if f.layerCount == maxLayers {
		if err := f.mergeLayers(); err != nil {
			return err
		}
	}
	if err := f.layers.write(buckets, f.layerStart(f.layerCount)); err != nil {
		return err
	}
	f.layerCount++
	for s := range slices.Chunk(buckets, slotSize) {
		if slot(s).inUse() {
			word, bits := slot(s).digest().filterBits()
			f.filter[word] |= bits
		}
	}
	return nil
}

func (f *bucketFile) layerStart(layer int) int64 { return int64(layer) * bucketSize << f.layerDepth }

func (f *bucketFile) get(d digest) (Value, bool, error) {
	if word, bits := d.filterBits(); f.filter[word]&bits != bits {
		return Value{}, false, nil
	}
	if f.layerReads >= maxLayerReads {
		if err := f.mergeLayers(); err != nil {
			return Value{}, false, err
		}
	}
	for layer := f.layerCount - 1; layer >= 0; layer-- {
		f.layerReads++
		if v, found, err := f.getFrom(f.layers, f.layerStart(layer)+d.bucket(f.layerDepth), d); found || err != nil {
			return v, found, err
		}
	}
	return f.getFrom(f.file, d.bucket(f.depth), d)
}

// getFrom searches the bucket at an offset.
func (f *bucketFile) getFrom(file *tempFile, offset int64, d digest) (Value, bool, error) {
	if err := file.read(f.scratch[:bucketSize], offset); err != nil {
		return Value{}, false, err
	}
	if s := find(f.scratch, d); s.inUse() {
		return s.value(), true, nil
	}
	return Value{}, false, nil
}

// mergeLayers moves the keys of all layers to the file. All are in the same order, so this takes one pass. No key is lost if it fails.
func (f *bucketFile) mergeLayers() error {
	var slots []byte
	for offset := int64(0); offset < bucketSize<<f.layerDepth; offset += bucketSize {
		slots = slots[:0]
		for layer := range f.layerCount {
			if err := f.layers.read(f.scratch[:bucketSize], f.layerStart(layer)+offset); err != nil {
				return err
			}
			slots = appendUsed(slots, f.scratch)
		}
		if err := f.mergeSlots(slots); err != nil {
			return err
		}
	}
	f.layerCount, f.layerReads = 0, 0
	return nil
}

// mergeSlots stores slots that have the same bucket in a layer. A later one overrides an earlier one.
func (f *bucketFile) mergeSlots(rest []byte) error {
	for len(rest) > 0 {
		// Their keys lie in one run of the file. If that is long, they are too far apart to share a read.
		slots, runDepth := rest, f.layerDepth
		if bucketSize<<(f.depth-f.layerDepth) > maxRun {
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
