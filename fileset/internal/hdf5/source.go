package hdf5

import (
	"errors"
	"io"
	"math"

	"haul/fileset/internal/format"
)

const (
	// pageSize is how much is read at once. The library gathers metadata in blocks of 2 KiB.
	pageSize = 16 << 10
	// maxCached bounds the cache of pages, and that of heaps.
	maxCached = 32 << 20

	// Structures that lead to each other in a cycle, or many times over, would take
	// for ever. So the bytes that are looked at are bounded, by the file's size.
	baseWork    = 32 << 20
	workPerByte = 256
	maxWork     = 16 << 30
	// workPerRead is the least that one read counts for, and workPerPage what a miss in the cache adds.
	workPerRead = 128
	workPerPage = 1024
	// maxDecoded bounds the bytes of all values together. Compression and fill values can make those far more than the
	// file holds.
	maxDecoded     = 8 * format.MaxValue
	decodedPerByte = 64
)

var (
	errTruncated   = format.Bad("it is truncated: an HDF5 structure lies past its end")
	errInOtherFile = format.Unsupported("it is one of several files of an HDF5 family or multi driver, and another holds what it needs")
	errTooComplex  = format.Unsupported("its HDF5 structures form a cycle, or are too many to read")
	errTooMuchData = format.Unsupported("its values take more than %d bytes and %d times its size", int64(maxDecoded), decodedPerByte)
)

// Memory is a format.File whose whole contents are at hand, and so are not copied.
type Memory interface {
	Bytes() []byte
}

// source gives the bytes of a file. They come from one of memory, file and joined.
type source struct {
	memory []byte
	file   format.File
	joined func(p []byte, address uint64) error
	size   uint64
	// base is where the superblock is. Addresses count from there.
	base uint64
	// partial says that other files hold what lies past this one's end.
	partial bool
	image   cacheImage
	// pages are never reused, so that slices of them stay valid.
	pages    map[uint64][]byte
	workLeft uint64
	decoded  uint64
	// extraDecoded is how many bytes this file may decode beyond maxDecoded, because of its size.
	extraDecoded uint64
}

func newSource(file format.File) source {
	s := source{file: file, size: uint64(max(file.Size(), 0))}
	if m, ok := file.(Memory); ok {
		if b := m.Bytes(); uint64(len(b)) == s.size {
			s.memory = b
		}
	}
	s.workLeft, s.extraDecoded = workFor(s.size), decodedPerByte*min(s.size, maxWork/decodedPerByte)
	return s
}

func joinedSource(size uint64, read func(p []byte, address uint64) error) source {
	return source{joined: read, size: math.MaxUint64, workLeft: workFor(size)}
}

func workFor(size uint64) uint64 { return baseWork + min(size, maxWork/workPerByte)*workPerByte }

func (s *source) spend(work uint64) error {
	if work > s.workLeft {
		return errTooComplex
	}
	s.workLeft -= work
	return nil
}

// reserve accounts for n bytes that are about to be decompressed or filled.
func (s *source) reserve(n uint64) error {
	if n > format.MaxValue {
		return tooLarge(n)
	}
	s.decoded += n
	if s.decoded > maxDecoded+s.extraDecoded {
		return errTooMuchData
	}
	return nil
}

// read returns n bytes from an address.
func (s *source) read(address, n uint64) ([]byte, error) {
	stored, err := s.readStored(address, n)
	if err != nil || s.image == nil {
		return stored, err
	}
	return s.image.overlay(address, stored), nil
}

func (s *source) readStored(address, n uint64) ([]byte, error) {
	if room := s.size - s.base; address > room || n > room-address {
		if s.partial {
			return nil, errInOtherFile
		}
		return nil, errTruncated
	}
	if n > format.MaxValue {
		return nil, tooLarge(n)
	}
	if err := s.spend(max(n, workPerRead)); err != nil {
		return nil, err
	}
	at := s.base + address
	if s.memory != nil {
		return s.memory[at : at+n : at+n], nil
	}
	number, within := at/pageSize, at%pageSize
	if s.joined != nil || within+n > pageSize {
		return s.load(at, n)
	}
	page, ok := s.pages[number]
	if !ok {
		err := s.spend(workPerPage)
		if err != nil {
			return nil, err
		}
		page, err = s.load(at-within, min(pageSize, s.size-(at-within)))
		if err != nil {
			return nil, err
		}
		if s.pages == nil || len(s.pages) >= maxCached/pageSize {
			s.pages = map[uint64][]byte{}
		}
		s.pages[number] = page
	}
	return page[within : within+n : within+n], nil
}

// peek is read without the page cache. The search for the signature needs only a few bytes at each offset.
func (s *source) peek(at, n uint64) ([]byte, error) {
	if s.memory != nil || at < pageSize {
		return s.read(at, n)
	}
	return s.load(at, n)
}

func (s *source) load(at, n uint64) ([]byte, error) {
	b := make([]byte, n)
	if s.joined != nil {
		return b, s.joined(b, at)
	}
	got, err := s.file.ReadAt(b, int64(at))
	switch {
	case got == len(b):
		return b, nil
	case err == nil || errors.Is(err, io.EOF):
		return nil, errTruncated
	}
	return nil, err
}

// block reads a structure of n bytes and a checksum, and returns a cursor after its signature.
func (f *File) block(address, n uint64, magic, what string) (cursor, error) {
	b, err := f.read(address, n+checksumSize)
	if err != nil {
		return cursor{}, err
	}
	if len(b) < len(magic)+checksumSize || string(b[:len(magic)]) != magic {
		return cursor{}, corrupt(what)
	}
	at := extent{address, uint64(len(b))}
	if at != f.verified && !checksummed(b) {
		return cursor{}, badChecksum(what)
	}
	f.verified = at
	return f.cursor(b[len(magic):n]), nil
}

// addCached accounts for n more bytes of cached heaps, and empties the cache when it is too large.
func (f *File) addCached(n uint64) {
	f.cachedBytes += n
	if f.cachedBytes > maxCached {
		f.heaps, f.collections, f.cachedBytes = nil, nil, n
	}
}

func corrupt(what string) error { return format.Bad("an HDF5 %s in it is corrupt", what) }

func badChecksum(what string) error {
	return format.Bad("an HDF5 %s in it is corrupt: its checksum is wrong", what)
}

func unsupported(what string, number int) error {
	return format.Unsupported("it has HDF5 %s %d, which is not supported", what, number)
}

func tooLarge(n uint64) error {
	return format.Unsupported("it holds a value of %d bytes, and the limit is %d", n, format.MaxValue)
}
