package hdf5

import (
	"slices"

	"haul/fileset/internal/format"
)

// The kinds of chunk index.
const (
	indexBtree1 = iota
	indexSingle
	indexImplicit
	indexFixedArray
	indexExtensibleArray
	indexBtree2
)

// The flags of a chunked layout.
const (
	edgesUnfiltered  = 0x01
	singleIsFiltered = 0x02
)

// chunkReader assembles a dataset from its chunks.
type chunkReader struct {
	*dataset
	*layout
	pipeline []filter
	// shape and bytes are those of one chunk.
	shape []uint64
	bytes uint64
	// position is that of the current chunk, counted in chunks.
	position []uint64
	out      []byte
}

func (d *dataset) readChunks(l *layout) ([]byte, error) {
	rank := len(d.space.sizes)
	if rank == 0 || len(l.chunk) != rank+1 || slices.Contains(l.chunk, 0) {
		return nil, corrupt("layout")
	}
	r := chunkReader{dataset: d, layout: l, shape: l.chunk[:rank], bytes: d.element.size, position: make([]uint64, rank)}
	for _, size := range r.shape {
		r.bytes = saturatingMul(r.bytes, size)
	}
	if r.bytes > format.MaxValue {
		return nil, tooLarge(r.bytes)
	}
	filters, err := d.file.body(d.filters)
	if filters != nil {
		r.pipeline, err = d.file.decodeFilters(filters)
	}
	if err != nil {
		return nil, err
	}
	r.out, err = d.filled()
	if err != nil {
		return nil, err
	}
	switch l.index {
	case indexBtree1:
		err = r.fromBtree1()
	case indexSingle:
		at := filteredExtent{l.address, r.bytes, l.single.skipped}
		if l.flags&singleIsFiltered != 0 {
			at.size = l.single.size
		}
		err = r.copyChunk(at)
	case indexBtree2:
		err = r.fromBtree2()
	default:
		err = r.fromArray()
	}
	return r.out, err
}

func (r *chunkReader) fromBtree1() error {
	return r.file.btree1(r.address, nodeOfChunks, 8+8*len(r.chunk), anyLevel, nil, func(key []byte, address uint64) error {
		c := r.file.cursor(key)
		at := filteredExtent{address, c.u32(), c.u32()}
		for i, size := range r.shape {
			offset := c.uint(8)
			if offset%size != 0 {
				return corrupt("index of chunks")
			}
			r.position[i] = offset / size
		}
		return r.copyChunk(at)
	})
}

func (r *chunkReader) fromBtree2() error {
	tree, err := r.file.btree2(r.address)
	if err != nil {
		return err
	}
	entrySize := tree.recordSize - 8*len(r.shape)
	if tree.kind != recordChunk && tree.kind != recordFilteredChunk || entrySize < 0 {
		return corrupt("index of chunks")
	}
	return tree.records(nil, func(record []byte) error {
		c := r.file.cursor(record[entrySize:])
		for i := range r.position {
			r.position[i] = c.uint(8)
		}
		return r.copyEntry(record[:entrySize])
	})
}

// fromArray reads the chunks of the indexes that number them: in row-major order of
// the largest shape that the dataset may have, with an unlimited dimension first.
func (r *chunkReader) fromArray() error {
	var entry func(number uint64) ([]byte, error)
	var err error
	switch r.index {
	case indexFixedArray:
		entry, err = r.file.fixedArray(r.address)
	case indexExtensibleArray:
		entry, err = r.file.extensibleArray(r.address)
	}
	slowest := max(slices.Index(r.space.limits, undefined), 0)
	for more := true; more && err == nil; more = r.advance() {
		number := r.position[slowest]
		for i, size := range r.shape {
			if i != slowest {
				number = number*ceilDiv(r.space.limits[i], size) + r.position[i]
			}
		}
		if entry == nil {
			err = r.copyChunk(filteredExtent{address: r.address + number*r.bytes, size: r.bytes})
			continue
		}
		var b []byte
		b, err = entry(number)
		if b != nil {
			err = r.copyEntry(b)
		}
		if err == nil {
			err = r.file.spend(workPerRead)
		}
	}
	return err
}

// advance moves to the next chunk, and reports whether there is one.
func (r *chunkReader) advance() bool {
	for i := len(r.position) - 1; i >= 0; i-- {
		r.position[i]++
		if r.position[i]*r.shape[i] < r.space.sizes[i] {
			return true
		}
		r.position[i] = 0
	}
	return false
}

// copyEntry copies the chunk that an entry of the index describes. An entry is an address, followed by a size and a
// filter mask if the dataset has filters.
func (r *chunkReader) copyEntry(entry []byte) error {
	c := r.file.cursor(entry)
	at := filteredExtent{address: c.address(), size: r.bytes}
	if c.left() > 0 {
		at.size, at.skipped = c.uint(c.left()-4), c.u32()
	}
	if c.failed || at.address == undefined {
		return c.check("index of chunks")
	}
	return r.copyChunk(at)
}

// copyChunk copies the current chunk to its position in the output.
func (r *chunkReader) copyChunk(at filteredExtent) error {
	pipeline := r.pipeline
	for i, size := range r.shape {
		start := saturatingMul(r.position[i], size)
		if start >= r.space.sizes[i] {
			return nil // The dataset has shrunk.
		}
		if r.flags&edgesUnfiltered != 0 && start+size > r.space.sizes[i] {
			pipeline = nil
		}
	}
	data, err := r.file.unfiltered(at, pipeline, r.bytes)
	if err == nil {
		r.copyRows(r.out, data, 0)
	}
	return err
}

func (r *chunkReader) copyRows(to, from []byte, dimension int) {
	size, whole := r.shape[dimension], r.space.sizes[dimension]
	toStride, fromStride := uint64(len(to))/whole, uint64(len(from))/size
	start := r.position[dimension] * size
	to = to[start*toStride:]
	if dimension == len(r.shape)-1 {
		copy(to, from)
		return
	}
	for i := range min(size, whole-start) {
		r.copyRows(to[i*toStride:][:toStride], from[i*fromStride:][:fromStride], dimension+1)
	}
}
