package hdf5

import (
	"math"

	"haul/fileset/internal/format"
)

// Slot is a stretch of another file that holds a dataset's elements, raw.
type Slot struct {
	File string
	// End is where in the file the bytes that the dataset uses end, or 0 if it uses none.
	End int64
}

func (d *dataset) rawSlots(each func(Slot) error) error {
	const what = "list of external files"
	c := d.file.cursor(d.external.data)
	c.require(c.u8() == 1)
	c.skip(5)
	count, heapAddress := c.u16(), c.address()
	if c.failed {
		return corrupt(what)
	}
	heap, err := d.file.localHeap(heapAddress)
	if err != nil {
		return err
	}
	left := d.size()
	for range count {
		nameAt, offset, used := c.length(), c.length(), min(left, c.limit(d.file.lengthSize))
		if c.failed || used > math.MaxInt64 || offset > math.MaxInt64-used {
			return corrupt(what)
		}
		name, err := heap.text(nameAt)
		if err != nil {
			return err
		}
		slot := Slot{File: string(name)}
		left -= used
		if used > 0 {
			slot.End = int64(offset + used)
		}
		if err := each(slot); err != nil {
			return err
		}
	}
	if left > 0 {
		return corrupt(what)
	}
	return nil
}

// Source is a file that a virtual dataset maps.
type Source struct {
	// Pattern is its name as stored, in which %% is a percent sign and %b the number of a block.
	Pattern string
	// Blocks counts those that begin within the dataset's stored extent, if the mapping repeats without limit.
	Blocks int64
}

// virtualSources calls each for the mappings that lead to other files.
func (d *dataset) virtualSources(each func(Source) error) error {
	const what = "virtual dataset"
	const sharedFile, sharedDataset, sameFile = 0x01, 0x02, 0x04
	f := d.file
	l, err := f.decodeLayout(d.layout.data)
	if err != nil {
		return err
	}
	id := f.cursor(l.data)
	if start := id; start.address() == undefined {
		return nil
	}
	list, err := f.globalObject(&id)
	if err != nil {
		return err
	}
	if !checksummed(list) {
		return badChecksum(what)
	}
	c := f.cursor(list[:len(list)-checksumSize])
	version, count := c.u8(), c.length()
	if version > 1 {
		return unsupported("virtual dataset version", version)
	}
	if err := format.CheckCount(int64(count), "mappings in a virtual dataset"); err != nil {
		return err
	}
	var files []string
	for i := range count {
		flags, file := 0, "."
		if version == 1 {
			flags = c.u8()
		}
		c.require(flags&^(sharedFile|sharedDataset|sameFile) == 0)
		switch {
		case flags&sameFile != 0:
		case flags&sharedFile != 0:
			earlier := c.length()
			c.require(earlier < i)
			if !c.failed {
				file = files[earlier]
			}
		default:
			file = string(c.text())
		}
		if flags&sharedDataset != 0 {
			c.require(c.length() < i)
		} else {
			c.text()
		}
		c.selection(nil)
		blocks := c.selection(d.space.sizes)
		if c.failed {
			return corrupt(what)
		}
		if version == 1 {
			files = append(files, file)
		}
		if file != "." {
			if err := each(Source{file, int64(min(blocks, math.MaxInt64))}); err != nil {
				return err
			}
		}
	}
	return c.check(what)
}

// selection skips a dataspace selection. If that repeats without limit, it returns how many of its blocks begin within
// sizes.
func (c *cursor) selection(sizes []uint64) (blocks uint64) {
	const none, points, hyperslab, all, isRegular = 0, 1, 2, 3, 0x01
	kind, version := c.u32(), c.u32()
	flags, width := 0, 4
	switch {
	case version == 1 && kind <= all:
		c.skip(8)
	case version == 2 && kind == points:
		width = c.u8()
	case version == 2 && kind == hyperslab:
		flags, width = c.u8(), 8
		c.skip(4)
	case version == 3 && kind == hyperslab:
		flags, width = c.u8(), c.u8()
	default:
		c.require(false)
	}
	if kind == none || kind == all {
		return 0
	}
	rank := c.u32()
	c.require(rank <= maxRank && flags&^isRegular == 0 && (width == 2 || width == 4 || width == 8))
	if c.failed {
		return 0
	}
	if flags&isRegular == 0 {
		perItem := rank * uint64(width)
		if kind == hyperslab {
			perItem *= 2
		}
		c.sized(saturatingMul(c.uint(width), perItem))
		return 0
	}
	for i := range int(rank) {
		start, stride, count, _ := c.uint(width), c.uint(width), c.limit(width), c.uint(width)
		if count == undefined && i < len(sizes) && sizes[i] > start {
			blocks = ceilDiv(sizes[i]-start, max(stride, 1))
		}
	}
	return blocks
}
