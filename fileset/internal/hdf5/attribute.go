package hdf5

import (
	"cmp"
	"encoding/binary"
)

// Attribute returns the value of one of the object's attributes.
func (o Object) Attribute(name string) (value Value, found bool, err error) {
	f := o.file
	try := func(m message) (err error) {
		value, found, err = f.decodeAttribute(m, name)
		if found {
			return errFound
		}
		return err
	}
	err = o.messages(func(m message) error {
		switch m.kind {
		case msgAttribute:
			return try(m)
		case msgAttributeInfo:
			return f.denseAttributes(m.data, name, try)
		}
		return nil
	})
	if found {
		return value, true, nil
	}
	return Value{}, false, err
}

// denseAttributes calls each for the attributes in a fractal heap whose names hash as name does.
func (f *File) denseAttributes(info []byte, name string, each func(message) error) error {
	const idSize, hashAt, recordSize = 8, 13, 17
	heap, tree, err := f.denseStorage(info, 2)
	if heap == nil || err != nil {
		return err
	}
	if tree.kind != recordAttributeName || tree.recordSize != recordSize {
		return corrupt("index of attributes")
	}
	hash := lookup3([]byte(name))
	return tree.records(func(record []byte) int {
		return cmp.Compare(binary.LittleEndian.Uint32(record[hashAt:]), hash)
	}, func(record []byte) (err error) {
		m := message{kind: msgAttribute}
		if record[idSize]&flagShared != 0 {
			m.data, err = f.sharedMessage(msgAttribute, record[:idSize])
		} else {
			m.data, err = heap.object(record[:idSize])
		}
		if err != nil {
			return err
		}
		return each(m)
	})
}

// decodeAttribute returns an attribute's value if it has the name.
func (f *File) decodeAttribute(m message, name string) (Value, bool, error) {
	const sharedType, sharedSpace = 0x01, 0x02
	data, err := f.body(m)
	if err != nil {
		return Value{}, false, err
	}
	c := f.cursor(data)
	version, flags := c.u8(), c.u8()
	nameSize, typeSize, spaceSize := c.u16(), c.u16(), c.u16()
	c.require(version >= 1 && version <= 3)
	switch version {
	case 1:
		flags = 0
	case 3:
		c.skip(1)
	}
	field := func(size int) []byte {
		b := c.bytes(size)
		if version == 1 {
			c.skip(padding(size))
		}
		return b
	}
	if string(untilNUL(field(nameSize))) != name || c.failed {
		return Value{}, false, c.check("attribute")
	}
	t, err := f.decodeDatatype(message{msgDatatype, flags&sharedType != 0, field(typeSize)})
	if err != nil {
		return Value{}, false, err
	}
	space, err := f.decodeDataspace(message{msgDataspace, flags&sharedSpace != 0, field(spaceSize)})
	if err != nil {
		return Value{}, false, err
	}
	value := newValue(f, t, c.sized(saturatingMul(space.count, t.size)))
	return value, !c.failed, c.check("attribute")
}
