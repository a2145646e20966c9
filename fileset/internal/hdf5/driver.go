package hdf5

import (
	"math"

	"haul/fileset/internal/format"
)

const (
	driverNameSize = 8
	// memoryKinds is how many kinds of data the multi driver can keep apart.
	memoryKinds = 6
)

// Driver says how one HDF5 file is spread over several files. It is zero for most.
type Driver struct {
	// PieceSize and Size are those of a family: of each piece but the last, and of all together.
	PieceSize, Size int64
	// Parts are the files of the split and multi drivers. The first holds the superblock.
	Parts []Part
}

// Part is one file of the split or multi driver.
type Part struct {
	// Template is its name, with %s for the name that the application gave.
	Template string
	// Address is that of its first byte.
	Address uint64
	Length  int64
}

// Driver returns what the superblock records about other files that hold this one's bytes.
func (f *File) Driver() Driver { return f.driver }

// Join returns the whole of a file that is spread over several. The function read fills
// p from an address of the whole, and size is how many bytes its files have together.
func (f *File) Join(size int64, read func(p []byte, address uint64) error) (*File, error) {
	whole := &File{source: joinedSource(uint64(size), read), sharedTable: undefined}
	whole.base = f.base
	if err := whole.readSuperblock(); err != nil {
		return nil, err
	}
	return whole, nil
}

func (f *File) readDriverBlock(address uint64) error {
	const headSize = 8 + driverNameSize
	head, err := f.read(address, headSize)
	if err != nil {
		return err
	}
	c := f.cursor(head)
	version := c.u32()
	if version != 0 {
		return corrupt("driver block")
	}
	info, err := f.read(address+headSize, c.u32())
	if err != nil {
		return err
	}
	return f.setDriver(c.bytes(driverNameSize), info)
}

func (f *File) setDriver(name, info []byte) error {
	c := f.cursor(info)
	switch string(name) {
	case "NCSAfami":
		size := c.uint(8)
		if size == 0 || size > math.MaxInt64 || f.end > math.MaxInt64 {
			return corrupt("driver block")
		}
		f.driver = Driver{PieceSize: int64(size), Size: int64(f.end)}
		f.partial = f.end > size
	case "NCSAmult":
		f.driver = Driver{Parts: decodeParts(&c)}
		f.partial = true
	case "Subfilin":
		return format.Unsupported("it is the stub of a file that HDF5's subfiling has spread over others, which is not supported")
	default:
		return format.Unsupported("it was written by the HDF5 driver %q, which is not supported", name)
	}
	return c.check("driver block")
}

func decodeParts(c *cursor) []Part {
	var seen [memoryKinds + 1]bool
	var parts []Part
	for kind := 1; kind <= memoryKinds; kind++ {
		keptIn := c.u8()
		if keptIn == 0 {
			keptIn = kind
		}
		c.require(keptIn <= memoryKinds)
		if !c.failed && !seen[keptIn] {
			seen[keptIn] = true
			parts = append(parts, Part{})
		}
	}
	c.skip(2)
	for i := range parts {
		parts[i].Address, parts[i].Length = c.uint(8), int64(c.uint(8))
		c.require(parts[i].Length >= 0)
	}
	for i := range parts {
		parts[i].Template = string(c.paddedText())
	}
	return parts
}
