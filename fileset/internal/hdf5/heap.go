package hdf5

import "bytes"

// localHeap holds the names of an old group, or of external raw files.
type localHeap struct {
	file *File
	extent
}

func (f *File) localHeap(address uint64) (localHeap, error) {
	b, err := f.read(address, uint64(8+2*f.lengthSize+f.offsetSize))
	if err != nil {
		return localHeap{}, err
	}
	if string(b[:5]) != "HEAP\x00" {
		return localHeap{}, corrupt("local heap")
	}
	c := f.cursor(b[8:])
	size, _, data := c.length(), c.length(), c.address()
	return localHeap{f, extent{data, size}}, nil
}

// text returns the string at an offset. It reads little more than that, since a heap may be large.
func (h localHeap) text(offset uint64) ([]byte, error) {
	for n := uint64(64); offset < h.size; n *= 8 {
		b, err := h.file.read(h.address+offset, min(n, h.size-offset))
		if err != nil {
			return nil, err
		}
		if end := bytes.IndexByte(b, 0); end >= 0 {
			return b[:end], nil
		}
		if n >= h.size-offset {
			break
		}
	}
	return nil, corrupt("local heap")
}

// collection is a global heap's objects, by their numbers.
type collection map[uint64][]byte

// globalObject returns the object whose identifier is at the cursor.
func (f *File) globalObject(id *cursor) ([]byte, error) {
	address, number := id.address(), id.u32()
	if id.failed {
		return nil, corrupt("global heap")
	}
	objects, ok := f.collections[address]
	if !ok {
		var err error
		objects, err = f.readCollection(address)
		if err != nil {
			return nil, err
		}
		if f.collections == nil {
			f.collections = map[uint64]collection{}
		}
		f.collections[address] = objects
	}
	object, ok := objects[number]
	if !ok {
		return nil, corrupt("global heap")
	}
	return object, f.spend(uint64(len(object)))
}

func (f *File) readCollection(address uint64) (collection, error) {
	// The collection and each of its objects begin with 8 bytes and a length, padded.
	headSize := 8 + f.lengthSize + padding(f.lengthSize)
	b, err := f.read(address, uint64(headSize))
	if err != nil {
		return nil, err
	}
	if string(b[:5]) != "GCOL\x01" {
		return nil, corrupt("global heap")
	}
	c := f.cursor(b[8:])
	b, err = f.read(address, c.length())
	if err != nil {
		return nil, err
	}
	f.addCached(uint64(len(b)) + pageSize)
	c = f.cursor(b)
	c.skip(headSize)
	objects := collection{}
	for c.left() >= headSize {
		number := c.uint(2)
		if number == 0 { // free space, to the end
			break
		}
		c.skip(6)
		size := c.length()
		c.skip(padding(f.lengthSize))
		objects[number] = c.sized(size)
		c.skip(min(padding(int(size)), c.left()))
	}
	return objects, c.check("global heap")
}
