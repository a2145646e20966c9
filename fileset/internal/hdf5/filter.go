package hdf5

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"haul/fileset/internal/format"
)

const (
	filterDeflate  = 1
	filterShuffle  = 2
	filterFletcher = 3
	// firstNamedFilter is the first that is not the library's own.
	firstNamedFilter = 256
	maxFilters       = 32
	// inflateWork is what it costs to start a decompressor, however little it gives.
	inflateWork = 2048
)

type filter struct {
	id int
	// parameter is the first, which for shuffle is the size of an element.
	parameter uint64
}

// filteredExtent locates bytes that went through filters.
type filteredExtent struct {
	address, size uint64
	// skipped has a bit for each filter that was not applied.
	skipped uint64
}

func (f *File) decodeFilters(data []byte) ([]filter, error) {
	c := f.cursor(data)
	version, count := c.u8(), c.u8()
	c.require((version == 1 || version == 2) && count <= maxFilters)
	if version == 1 {
		c.skip(6)
	}
	filters := make([]filter, count)
	for i := range filters {
		id, nameSize := c.u16(), 0
		if version == 1 || id >= firstNamedFilter {
			nameSize = c.u16()
		}
		c.skip(2)
		parameters := c.u16()
		c.skip(nameSize)
		if version == 1 {
			parameters += parameters % 2
		}
		values := f.cursor(c.bytes(4 * parameters))
		filters[i] = filter{id, values.u32()}
	}
	return filters, c.check("filter pipeline")
}

// unfiltered reads stored bytes and undoes their filters, which must give size bytes.
func (f *File) unfiltered(at filteredExtent, filters []filter, size uint64) ([]byte, error) {
	data, err := f.read(at.address, at.size)
	for i := len(filters) - 1; i >= 0 && err == nil; i-- {
		if at.skipped>>i&1 != 0 {
			continue
		}
		if err := f.reserve(max(size, uint64(len(data)))); err != nil {
			return nil, err
		}
		switch filters[i].id {
		case filterDeflate:
			// The filters before this one may have added a little.
			data, err = f.inflate(data, size+uint64(i)*(64+size/1024))
		case filterShuffle:
			data = unshuffle(data, filters[i].parameter)
		case filterFletcher:
			data, err = stripFletcher(data)
		default:
			err = unsupported("filter", filters[i].id)
		}
	}
	if err == nil && uint64(len(data)) != size {
		err = corrupt("chunk")
	}
	return data, err
}

func (f *File) inflate(data []byte, most uint64) ([]byte, error) {
	// Deflate shrinks nothing by more than this.
	const bestRatio = 1032
	if err := f.spend(inflateWork); err != nil {
		return nil, err
	}
	var err error
	if f.inflater == nil {
		f.inflater, err = zlib.NewReader(bytes.NewReader(data))
	} else {
		err = f.inflater.(zlib.Resetter).Reset(bytes.NewReader(data), nil)
	}
	out := make([]byte, min(most, bestRatio*uint64(len(data)))+1)
	for n := 0; err == nil && n < len(out); {
		var got int
		got, err = f.inflater.Read(out[n:])
		n += got
		if errors.Is(err, io.EOF) {
			return out[:n], nil
		}
	}
	if err == nil {
		return nil, format.Bad("an HDF5 chunk in it expands past its stated size")
	}
	return nil, format.Bad("an HDF5 chunk in it is corrupt: %v", err)
}

func unshuffle(data []byte, elementSize uint64) []byte {
	if elementSize < 2 || elementSize > uint64(len(data)) {
		return data
	}
	width := int(elementSize)
	count := len(data) / width
	out := make([]byte, len(data))
	for place := range width {
		for i, b := range data[place*count : (place+1)*count] {
			out[i*width+place] = b
		}
	}
	copy(out[count*width:], data[count*width:])
	return out
}

func stripFletcher(data []byte) ([]byte, error) {
	n := len(data) - checksumSize
	if n < 0 {
		return nil, corrupt("chunk")
	}
	// Libraries before 1.6.3 swapped the bytes of each half.
	sum, recorded := fletcher32(data[:n]), binary.LittleEndian.Uint32(data[n:])
	if recorded != sum && recorded != bits.RotateLeft32(bits.ReverseBytes32(sum), 16) {
		return nil, badChecksum("chunk")
	}
	return data[:n], nil
}
