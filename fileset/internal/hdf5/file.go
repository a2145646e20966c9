// Package hdf5 reads the metadata and the small values of untrusted HDF5 files,
// after the HDF5 File Format Specification. It reads only what it is asked for.
//
// Start with Open and File.Root. Corrupt, truncated and unsupported structures are
// format.ErrBad. A File and all that comes from it are for one goroutine. The byte
// slices that it returns stay valid, and must not be written to.
package hdf5

import (
	"errors"
	"io"
	"math"

	"haul/fileset/internal/format"
)

const (
	signature = "\x89HDF\r\n\x1a\n"
	// firstUserBlock is the smallest user block. The others are its doublings.
	firstUserBlock = 512
	// maxSuperblock covers every version, up to the root group's address.
	maxSuperblock = 128
)

// File is an HDF5 file.
type File struct {
	source
	// offsetSize and lengthSize are the widths of addresses and of lengths.
	offsetSize, lengthSize int
	root                   uint64
	// end is the recorded size, user block included.
	end    uint64
	driver Driver
	// sharedTable and sharedIndexes lead to the messages that several objects share.
	sharedTable   uint64
	sharedIndexes int
	// unreadable, unless nil, is why nothing but the superblock can be read.
	unreadable error
	// heaps are the fractal heaps, and collections the global heaps, that were read last.
	heaps       map[uint64]*fractalHeap
	collections map[uint64]collection
	// held counts the bytes in those.
	held uint64
	// verified is the block whose checksum was found right last. Each lookup reads its group's again.
	verified extent
	// inflater is kept from one chunk to the next.
	inflater io.ReadCloser
}

// Signed reports whether the first bytes of a file hold HDF5's signature, at a place where it may be.
func Signed(head []byte) bool {
	for at := 0; at+len(signature) <= len(head); at = max(2*at, firstUserBlock) {
		if string(head[at:at+len(signature)]) == signature {
			return true
		}
	}
	return false
}

// Open reads the superblock, and succeeds even if the file is cut after it.
// It returns format.ErrOther for a file without the signature.
func Open(file format.File) (*File, error) {
	f := &File{source: newSource(file), sharedTable: undefined}
	if err := f.findSignature(); err != nil {
		return nil, err
	}
	if err := f.readSuperblock(); err != nil {
		return nil, err
	}
	return f, nil
}

// Root returns the root group.
func (f *File) Root() Object { return Object{f, f.root} }

// Length returns the least size that the superblock records for this file, with
// its user block. For a family it is that of the first piece, and for the split and
// multi drivers that of the part which holds the superblock.
func (f *File) Length() int64 {
	switch {
	case f.driver.PieceSize > 0:
		return min(f.driver.PieceSize, f.driver.Size)
	case len(f.driver.Parts) > 0:
		return f.driver.Parts[0].Length
	}
	return int64(f.end)
}

func (f *File) findSignature() error {
	const n = uint64(len(signature))
	for at := uint64(0); at+n <= f.size; at = max(2*at, firstUserBlock) {
		b, err := f.peek(at, n)
		if err != nil {
			return err
		}
		if string(b) == signature {
			f.base = at
			return nil
		}
	}
	return format.ErrOther
}

func (f *File) readSuperblock() error {
	b, err := f.read(0, min(maxSuperblock, f.size-f.base))
	if err != nil {
		return err
	}
	c := f.cursor(b)
	c.skip(len(signature))
	version := c.u8()
	if version > 3 {
		return unsupported("superblock version", version)
	}
	if version < 2 {
		c.skip(4)
	}
	f.offsetSize, f.lengthSize = c.u8(), c.u8()
	if c.short {
		return errTruncated
	}
	if !validWidth(f.offsetSize) || !validWidth(f.lengthSize) {
		return format.Unsupported("its HDF5 addresses and lengths of %d and %d bytes are not supported", f.offsetSize, f.lengthSize)
	}
	var base, end, driverBlock, extension uint64
	if version < 2 {
		c.skip(9 + 4*version)
		base, _, end, driverBlock = c.address(), c.address(), c.address(), c.address()
		c.length() // the root's name
		f.root, extension = c.address(), undefined
	} else {
		c.skip(1)
		base, extension, end, f.root = c.address(), c.address(), c.address(), c.address()
		driverBlock = undefined
		c.skip(checksumSize)
	}
	if c.short {
		return errTruncated
	}
	if version >= 2 && !checksummed(b[:c.at]) {
		return badChecksum("superblock")
	}
	// A user block that was added later has moved the superblock from its recorded base.
	f.end = end - base + f.base
	switch {
	case driverBlock != undefined:
		err = f.readDriverBlock(driverBlock)
	case extension != undefined && extension >= end:
		return format.Unsupported("its HDF5 superblock's extension is in another file, as the multi driver puts it in new formats, which is not supported")
	case extension != undefined:
		err = f.readExtension(extension)
	}
	if errors.Is(err, errTruncated) {
		f.unreadable, err = err, nil
	}
	if err == nil && len(f.driver.Parts) == 0 && (end < base || f.end > math.MaxInt64) {
		return corrupt("superblock")
	}
	return err
}

func validWidth(n int) bool { return n == 2 || n == 4 || n == 8 || n == 16 }

func (f *File) readExtension(address uint64) error {
	var image extent
	err := Object{f, address}.messages(func(m message) error {
		c := f.cursor(m.data)
		switch m.kind {
		case msgSharedTable:
			c.skip(1)
			f.sharedTable, f.sharedIndexes = c.address(), c.u8()
		case msgDriver:
			c.skip(1)
			name := c.bytes(driverNameSize)
			if info := c.bytes(c.u16()); !c.short {
				return f.setDriver(name, info)
			}
		case msgCacheImage:
			c.skip(1)
			image = extent{c.address(), c.length()}
		}
		return c.check("superblock extension")
	})
	if err == nil && image.size > 0 {
		f.image, f.unreadable = f.readCacheImage(image)
	}
	if errors.Is(err, errElsewhere) {
		return nil // The driver is known, and the rest is in another piece.
	}
	return err
}
