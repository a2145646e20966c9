package hdf5

import (
	"cmp"
	"slices"
	"sort"
)

// cacheImage is a copy of the library's metadata cache, which a writer can leave in the file.
// Its entries were never written at their own addresses. They are sorted by those.
type cacheImage []imageEntry

type imageEntry struct {
	address uint64
	data    []byte
}

func (e imageEntry) end() uint64 { return e.address + uint64(len(e.data)) }

func (f *File) readCacheImage(at extent) (cacheImage, error) {
	const what = "cache image"
	if at.size < checksumSize {
		return nil, corrupt(what)
	}
	c, err := f.block(at.address, at.size-checksumSize, "MDCI", what)
	if err != nil {
		return nil, err
	}
	version, flags := c.u8(), c.u8()
	if version != 0 || flags != 0 {
		return nil, unsupported("cache image version", version<<8|flags)
	}
	c.skip(f.lengthSize)
	var image cacheImage
	for left := c.u32(); left > 0 && !c.failed; left-- {
		c.skip(8) // the type, flags, ring, age and counts of children
		parents := c.u16()
		c.skip(4) // the place in the cache's order
		address, size := c.address(), c.length()
		c.skip(parents * f.offsetSize)
		entry := imageEntry{address, c.sized(size)}
		c.require(entry.end() > address)
		image = append(image, entry)
	}
	slices.SortFunc(image, func(a, b imageEntry) int { return cmp.Compare(a.address, b.address) })
	for i := 1; i < len(image); i++ {
		c.require(image[i-1].end() <= image[i].address)
	}
	return image, c.check(what)
}

// overlay returns the bytes at an address, with those that the image holds in place of the stored ones.
func (image cacheImage) overlay(address uint64, stored []byte) []byte {
	end := address + uint64(len(stored))
	first := sort.Search(len(image), func(i int) bool { return image[i].end() > address })
	if first == len(image) || image[first].address >= end {
		return stored
	}
	merged := slices.Clone(stored)
	for _, entry := range image[first:] {
		if entry.address >= end {
			break
		}
		start := max(entry.address, address)
		copy(merged[start-address:], entry.data[start-entry.address:])
	}
	return merged
}
