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
	// Signature begins the superblock of every HDF5 file.
	Signature = "\x89HDF\r\n\x1a\n"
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
	// cachedBytes counts the bytes in heaps and collections.
	cachedBytes uint64
	// verified is the last block whose checksum was right. It saves checking a group's block again for each lookup.
	verified extent
	// inflater is kept from one chunk to the next.
	inflater io.ReadCloser
}

// HasSignature reports whether the first bytes of a file hold the Signature, at an offset where it is allowed.
func HasSignature(head []byte) bool {
	for at := 0; at+len(Signature) <= len(head); at = max(2*at, firstUserBlock) {
		if string(head[at:at+len(Signature)]) == Signature {
			return true
		}
	}
	return false
}

// Open reads the superblock, and succeeds even if the rest of the file is truncated. It returns format.ErrOther for a
// file without the Signature.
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
	const n = uint64(len(Signature))
	for at := uint64(0); at+n <= f.size; at = max(2*at, firstUserBlock) {
		b, err := f.peek(at, n)
		if err != nil {
			return err
		}
		if string(b) == Signature {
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
	c.skip(len(Signature))
	version := c.u8()
	if version > 3 {
		return unsupported("superblock version", version)
	}
	if version < 2 {
		c.skip(4)
	}
	f.offsetSize, f.lengthSize = c.u8(), c.u8()
	if c.failed {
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
	if c.failed {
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
			if info := c.bytes(c.u16()); !c.failed {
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
	if errors.Is(err, errInOtherFile) {
		return nil // The driver is known, and the rest is in another piece.
	}
	return err
}
