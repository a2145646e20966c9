package hdf5

const arrayName = "index of chunks"

// arrayBlocks reads the blocks of a fixed or extensible array, and verifies each once.
type arrayBlocks struct {
	file        *File
	read        map[extent][]byte
	cachedBytes uint64
}

// get returns the bytes of a block after its signature, without its checksum.
func (a *arrayBlocks) get(address, size uint64, magic string) ([]byte, error) {
	key := extent{address, size}
	if b, ok := a.read[key]; ok && uint64(len(b)+len(magic)) == size {
		return b, nil
	}
	c, err := a.file.block(address, size, magic, arrayName)
	if err != nil {
		return nil, err
	}
	a.cachedBytes += size
	if a.read == nil || a.cachedBytes > maxCached {
		a.read, a.cachedBytes = map[extent][]byte{}, size
	}
	a.read[key] = c.data
	return c.data, nil
}

// entry returns one of the count entries that follow a prefix in a block.
func (a *arrayBlocks) entry(address uint64, magic string, prefix, count, number, size uint64) ([]byte, error) {
	b, err := a.get(address, uint64(len(magic))+prefix+count*size, magic)
	if err != nil {
		return nil, err
	}
	return b[prefix+number*size:][:size], nil
}

func bitIsSet(bitmap []byte, n uint64) bool { return bitmap[n/8]&(0x80>>(n%8)) != 0 }

// maxArrayBits bounds the entries of an array, so that no size overflows.
const maxArrayBits = 48

// fixedArray returns a function that gives an array's entries, or nil for those never written.
func (f *File) fixedArray(address uint64) (func(number uint64) ([]byte, error), error) {
	const magic = "FADB\x00"
	c, err := f.block(address, uint64(8+f.lengthSize+f.offsetSize), "FAHD\x00", arrayName)
	if err != nil {
		return nil, err
	}
	c.skip(1)
	size, pageBits, count, data := c.uint(1), c.u8(), c.length(), c.address()
	if size == 0 || pageBits > maxArrayBits || log2(count) > maxArrayBits {
		return nil, corrupt(arrayName)
	}
	blocks := arrayBlocks{file: f}
	perPage, prefix := uint64(1)<<pageBits, uint64(1+f.offsetSize)
	return func(number uint64) ([]byte, error) {
		switch {
		case number >= count:
			return nil, corrupt(arrayName)
		case data == undefined:
			return nil, nil
		case count <= perPage:
			return blocks.entry(data, magic, prefix, count, number, size)
		}
		page, headSize := number/perPage, uint64(len(magic))+prefix+ceilDiv(ceilDiv(count, perPage), 8)
		head, err := blocks.get(data, headSize, magic)
		if err != nil || !bitIsSet(head[prefix:], page) {
			return nil, err
		}
		at := data + headSize + checksumSize + page*(perPage*size+checksumSize)
		return blocks.entry(at, "", 0, min(perPage, count-page*perPage), number%perPage, size)
	}, nil
}

// extensibleArray keeps its first entries in its index block, and the others in data
// blocks. Those are grouped in levels, of which the later have a super block each.
type extensibleArray struct {
	arrayBlocks
	entrySize, perPage uint64
	// inIndex counts the entries in the index block, and firstBlock those in the first data block.
	inIndex, firstBlock uint64
	// directLevels are those whose data blocks the index block names itself.
	levels, directLevels int
	// prefix is what comes between the signature of a super or data block and its contents.
	prefix uint64
	// entries, dataBlocks and superBlocks are the parts of the index block.
	entries, dataBlocks, superBlocks []byte
}

// extensibleArray is like fixedArray, for an extensible array.
func (f *File) extensibleArray(address uint64) (func(number uint64) ([]byte, error), error) {
	c, err := f.block(address, uint64(12+6*f.lengthSize+f.offsetSize), "EAHD\x00", arrayName)
	if err != nil {
		return nil, err
	}
	c.skip(1)
	a := extensibleArray{arrayBlocks: arrayBlocks{file: f}, entrySize: c.uint(1)}
	countBits := c.u8()
	a.inIndex, a.firstBlock = c.uint(1), c.uint(1)
	firstPointers, pageBits := c.uint(1), c.u8()
	c.skip(6 * f.lengthSize)
	index := c.address()
	a.levels, a.directLevels = 1+countBits-log2(a.firstBlock), 2*log2(firstPointers)
	if a.entrySize == 0 || countBits > maxArrayBits || pageBits > maxArrayBits ||
		!powerOfTwo(a.firstBlock) || !powerOfTwo(firstPointers) || a.levels < a.directLevels {
		return nil, corrupt(arrayName)
	}
	if index == undefined {
		return func(uint64) ([]byte, error) { return nil, nil }, nil
	}
	a.perPage, a.prefix = 1<<pageBits, uint64(1+f.offsetSize+(countBits+7)/8)
	entries, dataBlocks := int(a.inIndex*a.entrySize), 2*(int(firstPointers)-1)*f.offsetSize
	size := 6 + f.offsetSize + entries + dataBlocks + (a.levels-a.directLevels)*f.offsetSize
	c, err = f.block(index, uint64(size), "EAIB\x00", arrayName)
	if err != nil {
		return nil, err
	}
	c.skip(1 + f.offsetSize)
	a.entries, a.dataBlocks = c.bytes(entries), c.bytes(dataBlocks)
	a.superBlocks = c.rest()
	return a.find, nil
}

func (a *extensibleArray) addressAt(addresses []byte, n uint64) uint64 {
	c := a.file.cursor(addresses[n*uint64(a.file.offsetSize):])
	return c.address()
}

func (a *extensibleArray) find(number uint64) ([]byte, error) {
	const superMagic, dataMagic = "EASB\x00", "EADB\x00"
	if number < a.inIndex {
		return a.entries[number*a.entrySize:][:a.entrySize], nil
	}
	number -= a.inIndex
	level := log2(min(number/a.firstBlock, undefined-1) + 1)
	if level >= a.levels {
		return nil, corrupt(arrayName)
	}
	number -= (1<<level - 1) * a.firstBlock
	blocks, perBlock := uint64(1)<<(level/2), a.firstBlock<<((level+1)/2)
	block, within := number/perBlock, number%perBlock
	paged := perBlock > a.perPage
	var data uint64
	if level < a.directLevels {
		for before := range level {
			block += 1 << (before / 2)
		}
		data = a.addressAt(a.dataBlocks, block)
	} else {
		super := a.addressAt(a.superBlocks, uint64(level-a.directLevels))
		if super == undefined {
			return nil, nil
		}
		var bitmapSize uint64
		pages := perBlock / a.perPage
		if paged {
			bitmapSize = blocks * ceilDiv(pages, 8)
		}
		b, err := a.get(super, uint64(len(superMagic))+a.prefix+bitmapSize+blocks*uint64(a.file.offsetSize), superMagic)
		if err != nil || paged && !bitIsSet(b[a.prefix:], block*pages+within/a.perPage) {
			return nil, err
		}
		data = a.addressAt(b[a.prefix+bitmapSize:], block)
	}
	switch {
	case data == undefined:
		return nil, nil
	case !paged:
		return a.entry(data, dataMagic, a.prefix, perBlock, within, a.entrySize)
	}
	firstPage := data + uint64(len(dataMagic)) + a.prefix + checksumSize
	return a.entry(firstPage+within/a.perPage*(a.perPage*a.entrySize+checksumSize), "", 0, a.perPage, within%a.perPage, a.entrySize)
}
