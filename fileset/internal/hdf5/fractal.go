package hdf5

import (
	"cmp"
	"encoding/binary"
	"slices"
)

const fractalName = "fractal heap"

// fractalHeap holds the links or attributes of an object that has many.
// Its blocks form a table whose rows double in size, after the first two.
type fractalHeap struct {
	file   *File
	idSize int
	// offsetSize and lengthSize are the widths of the fields in an identifier.
	offsetSize, lengthSize int
	blocksChecksummed      bool
	hugeIndex              uint64
	width, firstSize       uint64
	directRows             int
	filters                []filter
	// root is a direct block if rootRows is 0.
	root     filteredExtent
	rootRows int
	// blocks are those that were verified already, by their addresses.
	blocks map[extent][]byte
}

func (f *File) fractalHeap(address uint64) (*fractalHeap, error) {
	if h := f.heaps[address]; h != nil {
		return h, nil
	}
	b, err := f.read(address, 9)
	if err != nil {
		return nil, err
	}
	size := 22 + 12*f.lengthSize + 3*f.offsetSize
	filtersSize := int(binary.LittleEndian.Uint16(b[7:]))
	if filtersSize > 0 {
		size += f.lengthSize + 4 + filtersSize
	}
	c, err := f.block(address, uint64(size), "FRHP\x00", fractalName)
	if err != nil {
		return nil, err
	}
	h := &fractalHeap{file: f, idSize: c.u16(), blocks: map[extent][]byte{}}
	c.skip(2)
	h.blocksChecksummed = c.u8()&0x02 != 0
	largestManaged := c.u32()
	c.skip(f.lengthSize)
	h.hugeIndex = c.address()
	c.skip(9*f.lengthSize + f.offsetSize)
	h.width, h.firstSize = c.uint(2), c.length()
	largestDirect, offsetBits := c.length(), c.u16()
	c.skip(2)
	h.root.address, h.rootRows = c.address(), c.u16()
	if !powerOfTwo(h.width) || !powerOfTwo(h.firstSize) || !powerOfTwo(largestDirect) || largestDirect < h.firstSize ||
		offsetBits > 64 || log2(h.width)+log2(h.firstSize)+h.rootRows > 64 {
		return nil, corrupt(fractalName)
	}
	h.offsetSize = (offsetBits + 7) / 8
	h.lengthSize = min((log2(largestDirect)+7)/8, widthOf(largestManaged))
	h.directRows = log2(largestDirect) - log2(h.firstSize) + 2
	if filtersSize > 0 {
		h.root.size, h.root.skipped = c.length(), c.u32()
		h.filters, err = f.decodeFilters(c.rest())
		if err != nil {
			return nil, err
		}
	}
	f.addCached(uint64(size))
	if f.heaps == nil {
		f.heaps = map[uint64]*fractalHeap{}
	}
	f.heaps[address] = h
	return h, nil
}

// object returns what an identifier stands for.
func (h *fractalHeap) object(id []byte) ([]byte, error) {
	const managed, huge, tiny, longestShortID = 0, 1, 2, 18
	c := h.file.cursor(id)
	c = h.file.cursor(c.bytes(h.idSize))
	switch first := c.u8(); first >> 4 {
	case managed:
		if offset, size := c.uint(h.offsetSize), c.uint(h.lengthSize); !c.failed {
			return h.managed(offset, size)
		}
	case huge:
		return h.huge(c)
	case tiny:
		size := first & 0x0f
		if h.idSize > longestShortID {
			size = size<<8 | c.u8()
		}
		object := c.bytes(size + 1)
		return object, c.check(fractalName)
	}
	return nil, corrupt(fractalName)
}

func (h *fractalHeap) managed(offset, size uint64) ([]byte, error) {
	at, blockSize := h.root, h.firstSize
	for rows := h.rootRows; rows > 0; {
		row := 0
		blockSize = h.firstSize
		if firstRows := offset / (h.width * h.firstSize); firstRows > 0 {
			row = log2(firstRows) + 1
			blockSize <<= row - 1
			offset -= h.width * blockSize
		}
		if row >= rows {
			return nil, corrupt(fractalName)
		}
		var err error
		at, err = h.child(at.address, rows, row, offset/blockSize)
		if err != nil {
			return nil, err
		}
		offset %= blockSize
		if row < h.directRows {
			break
		}
		rows = row - log2(h.width)
		if rows <= 0 || rows > row {
			return nil, corrupt(fractalName)
		}
	}
	block, err := h.directBlock(at, blockSize)
	if err != nil {
		return nil, err
	}
	if offset > blockSize || size > blockSize-offset {
		return nil, corrupt(fractalName)
	}
	return block[offset : offset+size], h.file.spend(size + workPerRead)
}

// blockPrefix is the size of a block's signature, version, heap and offset.
func (h *fractalHeap) blockPrefix() int { return 5 + h.file.offsetSize + h.offsetSize }

// child returns one entry of an indirect block.
func (h *fractalHeap) child(address uint64, rows, row int, column uint64) (filteredExtent, error) {
	f := h.file
	directSize, indirectSize := uint64(f.offsetSize), uint64(f.offsetSize)
	if h.filters != nil {
		directSize += uint64(f.lengthSize + 4)
	}
	startOf := func(row int) uint64 {
		direct := min(row, h.directRows)
		return uint64(h.blockPrefix()) + h.width*(uint64(direct)*directSize+uint64(row-direct)*indirectSize)
	}
	key := extent{address, startOf(rows)}
	block, ok := h.blocks[key]
	if !ok {
		if _, err := f.block(address, key.size, "FHIB\x00", fractalName); err != nil {
			return filteredExtent{}, err
		}
		var err error
		block, err = f.read(address, key.size)
		if err != nil {
			return filteredExtent{}, err
		}
		h.keep(key, block)
	}
	if row >= h.directRows || h.filters == nil {
		c := f.cursor(block[startOf(row)+column*indirectSize:])
		return filteredExtent{address: c.address()}, nil
	}
	c := f.cursor(block[startOf(row)+column*directSize:])
	return filteredExtent{c.address(), c.length(), c.u32()}, nil
}

func (h *fractalHeap) directBlock(at filteredExtent, size uint64) ([]byte, error) {
	key := extent{at.address, size}
	if block, ok := h.blocks[key]; ok {
		return block, nil
	}
	if h.filters == nil {
		at.size = size
	}
	block, err := h.file.unfiltered(at, h.filters, size)
	if err != nil {
		return nil, err
	}
	prefix := h.blockPrefix()
	if len(block) < prefix+checksumSize || string(block[:5]) != "FHDB\x00" {
		return nil, corrupt(fractalName)
	}
	if h.blocksChecksummed {
		// The checksum lies within what it covers, and counts as zero.
		blank := slices.Clone(block)
		clear(blank[prefix : prefix+checksumSize])
		if lookup3(blank) != binary.LittleEndian.Uint32(block[prefix:]) {
			return nil, badChecksum(fractalName)
		}
	}
	h.keep(key, block)
	return block, nil
}

func (h *fractalHeap) keep(key extent, block []byte) {
	h.file.addCached(key.size)
	if h.file.heaps == nil { // The cache was dropped, and this heap lives on in its user.
		clear(h.blocks)
		h.file.heaps = map[uint64]*fractalHeap{}
	}
	h.blocks[key] = block
}

// huge returns an object that lies outside the blocks. Its identifier holds
// its place if there is room for that, and else a key into a B-tree.
func (h *fractalHeap) huge(id cursor) ([]byte, error) {
	f := h.file
	kind, placeSize := recordHuge, f.offsetSize+f.lengthSize
	if h.filters != nil {
		kind, placeSize = recordFilteredHuge, placeSize+4+f.lengthSize
	}
	place := id.rest()
	if len(place) < placeSize {
		tree, err := f.btree2(h.hugeIndex)
		if err != nil {
			return nil, err
		}
		if tree.kind != kind || tree.recordSize != placeSize+f.lengthSize {
			return nil, corrupt(fractalName)
		}
		key := id.uint(id.left())
		place = nil
		err = tree.records(func(record []byte) int {
			c := f.cursor(record[placeSize:])
			return cmp.Compare(c.length(), key)
		}, func(record []byte) error {
			place = record
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	c := f.cursor(place)
	at := filteredExtent{address: c.address(), size: c.length()}
	size := at.size
	if h.filters != nil {
		at.skipped, size = c.u32(), c.length()
	}
	if c.failed {
		return nil, corrupt(fractalName)
	}
	return f.unfiltered(at, h.filters, size)
}
