package hdf5

import (
	"encoding/binary"
	"errors"
)

// The types of header message.
const (
	msgDataspace     = 0x01
	msgLinkInfo      = 0x02
	msgDatatype      = 0x03
	msgOldFill       = 0x04
	msgFill          = 0x05
	msgLink          = 0x06
	msgExternal      = 0x07
	msgLayout        = 0x08
	msgFilters       = 0x0b
	msgAttribute     = 0x0c
	msgSharedTable   = 0x0f
	msgContinuation  = 0x10
	msgSymbolTable   = 0x11
	msgDriver        = 0x14
	msgAttributeInfo = 0x15
	msgCacheImage    = 0x18
	msgLastKnown     = msgCacheImage
)

// flagShared marks a message that only says where the real one is.
const flagShared = 0x02

// The flags of a version 2 header.
const (
	headerSizeWidth = 0x03
	headerOrdered   = 0x04
	headerLimits    = 0x10
	headerTimes     = 0x20
)

// errFound ends a search early.
var errFound = errors.New("found")

// Object is a group, a dataset or a committed datatype. It holds only an address: each method reads what it needs.
type Object struct {
	file    *File
	address uint64
}

// Address tells the objects of one file apart, however they were reached.
func (o Object) Address() uint64 { return o.address }

// Kind is what an object is.
type Kind uint8

// The kinds of object.
const (
	Group Kind = iota + 1
	Dataset
	Datatype
)

// Kind returns what the object is.
func (o Object) Kind() (Kind, error) {
	var kind Kind
	err := o.messages(func(m message) error {
		switch {
		case m.kind == msgSymbolTable || m.kind == msgLinkInfo:
			kind = Group
		case m.kind == msgLayout:
			kind = Dataset
		case m.kind == msgDatatype && kind == 0:
			kind = Datatype
		}
		return nil
	})
	if err == nil && kind == 0 {
		err = corrupt("object header")
	}
	return kind, err
}

type message struct {
	kind   uint16
	shared bool
	data   []byte
}

type extent struct{ address, size uint64 }

// messages calls each for the messages in all chunks of the object's header.
func (o Object) messages(each func(message) error) error {
	f := o.file
	if f.unreadable != nil {
		return f.unreadable
	}
	chunk, headSize, err := o.firstChunk()
	if err != nil {
		return err
	}
	old := headSize == oldMessageHead
	var space [4]extent
	pending := space[:0]
	var total uint64
	for next := 0; ; next++ {
		for len(chunk) >= headSize {
			m, size := message{kind: uint16(chunk[0])}, 0
			if old {
				m.kind, size, m.shared = binary.LittleEndian.Uint16(chunk), int(binary.LittleEndian.Uint16(chunk[2:])), chunk[4]&flagShared != 0
			} else {
				size, m.shared = int(binary.LittleEndian.Uint16(chunk[1:])), chunk[3]&flagShared != 0
			}
			if size > len(chunk)-headSize {
				return corrupt("object header")
			}
			m.data, chunk = chunk[headSize:headSize+size], chunk[headSize+size:]
			switch {
			case m.kind == 0:
			case m.kind == msgContinuation:
				c := f.cursor(m.data)
				more := extent{c.address(), c.length()}
				if c.failed || more.size < 8 {
					return corrupt("object header")
				}
				if len(pending) == maxHeaderChunks {
					return errTooComplex
				}
				pending = append(pending, more)
			case m.kind > msgLastKnown:
				return unsupported("message type", int(m.kind))
			default:
				if err := each(m); err != nil {
					return err
				}
			}
		}
		if next == len(pending) {
			return nil
		}
		chunk, err = f.laterChunk(pending[next], old)
		if err != nil {
			return err
		}
		// Chunks do not overlap, so those of one header fit in the file.
		total += pending[next].size
		if total > f.size {
			return errTooComplex
		}
	}
}

const (
	oldMessageHead = 8
	// maxHeaderChunks is past what the 16-bit count of an old header's messages allows.
	maxHeaderChunks = 1 << 17
)

// firstChunk returns the first messages of the header, and the size of the head of each.
func (o Object) firstChunk() (chunk []byte, headSize int, err error) {
	const oldPrefix, fixedPrefix = 16, 6
	f := o.file
	b, err := f.read(o.address, oldPrefix)
	if err != nil {
		return nil, 0, err
	}
	if b[0] == 1 {
		chunk, err = f.read(o.address+oldPrefix, uint64(binary.LittleEndian.Uint32(b[8:])))
		return chunk, oldMessageHead, err
	}
	if string(b[:5]) != "OHDR\x02" {
		return nil, 0, corrupt("object header")
	}
	flags, sizeAt := b[5], fixedPrefix
	if flags&headerTimes != 0 {
		sizeAt += 16
	}
	if flags&headerLimits != 0 {
		sizeAt += 4
	}
	width := 1 << (flags & headerSizeWidth)
	prefix := sizeAt + width
	if prefix > len(b) {
		b, err = f.read(o.address, uint64(prefix))
		if err != nil {
			return nil, 0, err
		}
	}
	c := f.cursor(b[sizeAt:])
	c, err = f.block(o.address, uint64(prefix)+min(c.uint(width), maxWork), "OHDR", "object header")
	if err != nil {
		return nil, 0, err
	}
	headSize = 4
	if flags&headerOrdered != 0 {
		headSize += 2
	}
	return c.data[prefix-len("OHDR"):], headSize, nil
}

func (f *File) laterChunk(at extent, old bool) ([]byte, error) {
	if old {
		return f.read(at.address, at.size)
	}
	c, err := f.block(at.address, at.size-checksumSize, "OCHK", "object header")
	return c.data, err
}

// body returns the data of a message, from wherever it is kept.
func (f *File) body(m message) ([]byte, error) {
	if !m.shared {
		return m.data, nil
	}
	const inHeap = 1
	c := f.cursor(m.data)
	switch version, place := c.u8(), c.u8(); {
	case version == 1:
		c.skip(6 + f.lengthSize)
	case version == 3 && place == inHeap:
		return f.sharedMessage(m.kind, c.rest())
	case version != 2 && version != 3:
		return nil, unsupported("shared message version", version)
	}
	var data []byte
	err := Object{f, c.address()}.messages(func(other message) error {
		if other.kind == m.kind && !other.shared {
			data = other.data
		}
		return nil
	})
	if err == nil && (c.failed || data == nil) {
		err = corrupt("shared message")
	}
	return data, err
}

// sharedMessage returns a message from the file's heap for its kind.
func (f *File) sharedMessage(kind uint16, id []byte) ([]byte, error) {
	const what = "table of shared messages"
	if f.sharedTable == undefined {
		return nil, corrupt(what)
	}
	if kind == msgOldFill {
		kind = msgFill
	}
	c, err := f.block(f.sharedTable, uint64(4+f.sharedIndexes*(14+2*f.offsetSize)), "SMTB", what)
	if err != nil {
		return nil, err
	}
	for range f.sharedIndexes {
		c.skip(2)
		kinds := c.u16()
		c.skip(10 + f.offsetSize)
		if address := c.address(); kinds&(1<<kind) != 0 {
			heap, err := f.fractalHeap(address)
			if err != nil {
				return nil, err
			}
			return heap.object(id)
		}
	}
	return nil, corrupt(what)
}
