package hdf5

import (
	"bytes"
	"math"

	"haul/fileset/internal/format"
)

// Class is what the elements of a Value are.
type Class uint8

// The classes. Enumerations are integers, and strings are of fixed or variable length.
const (
	Other Class = iota
	Integer
	Float
	String
	Compound
)

// Value is the contents of a dataset, an attribute or a compound's member.
// Its elements are in row-major order, whatever its shape.
type Value struct {
	file    *File
	element datatype
	data    []byte
}

// newValue treats an array as its elements, and an enumeration as its numbers.
func newValue(f *File, t datatype, data []byte) Value {
	for t.class == classArray || t.class == classEnum {
		c := f.cursor(t.properties)
		if t.class == classArray {
			t = c.arrayElement(t, 0)
		} else {
			t = c.datatype(0)
		}
	}
	return Value{f, t, data}
}

// Class returns what the elements are.
func (v Value) Class() Class {
	const variableString = 1
	switch t := v.element; {
	case t.size == 0:
	case t.class == classInteger:
		return Integer
	case t.class == classFloat:
		return Float
	case t.class == classString, t.class == classVariable && t.flags&0x0f == variableString:
		return String
	case t.class == classCompound:
		return Compound
	}
	return Other
}

// Len returns the number of elements.
func (v Value) Len() int { return len(v.data) / int(max(v.element.size, 1)) }

// Bytes returns the elements as they are stored, NULs included. They must be integers
// of one byte, strings of fixed length, or one string of variable length.
func (v Value) Bytes() ([]byte, error) {
	switch class := v.Class(); {
	case v.element.class == classString, class == Integer && v.element.size == 1:
		return v.data, nil
	case class == String && v.Len() == 1:
		c := v.file.cursor(v.data)
		size := c.u32()
		if size == 0 {
			return nil, c.check("string")
		}
		object, err := v.file.globalObject(&c)
		if err != nil {
			return nil, err
		}
		return object[:min(size, uint64(len(object)))], nil
	}
	return nil, format.Unsupported("it holds an HDF5 value that is no text where text belongs")
}

// Text returns Bytes up to the first NUL, without the spaces that pad a Fortran string.
func (v Value) Text() (string, error) {
	const spacePadded = 2
	b, err := v.Bytes()
	b = untilNUL(b)
	if v.element.class == classString && v.element.flags&0x0f == spacePadded {
		b = bytes.TrimRight(b, " ")
	}
	return string(b), err
}

// Int returns the only element, as Ints does.
func (v Value) Int() (int64, error) {
	if v.Len() != 1 {
		return 0, format.Unsupported("it holds %d HDF5 elements where one number belongs", v.Len())
	}
	return v.number(v.data[:v.element.size])
}

// Ints returns the elements, which must be integers or floats that hold integers.
func (v Value) Ints() ([]int64, error) {
	if err := v.file.reserve(8 * uint64(v.Len())); err != nil {
		return nil, err
	}
	numbers := make([]int64, v.Len())
	size := int(v.element.size)
	for i := range numbers {
		var err error
		numbers[i], err = v.number(v.data[i*size : (i+1)*size])
		if err != nil {
			return nil, err
		}
	}
	return numbers, nil
}

func (v Value) number(b []byte) (int64, error) {
	const bigEndian, signed, vaxOrder = 0x01, 0x08, 0x40
	t := v.element
	if t.class != classInteger && t.class != classFloat || len(b) > 8 {
		return 0, format.Unsupported("it holds an HDF5 value that is no number of up to 64 bits where one belongs")
	}
	var raw uint64
	for i, octet := range b {
		if t.flags&bigEndian != 0 {
			i = len(b) - 1 - i
		}
		raw |= uint64(octet) << (8 * i)
	}
	c := v.file.cursor(t.properties)
	offset, precision := c.u16(), c.u16()
	if precision == 0 || offset+precision > 8*len(b) {
		return 0, corrupt("datatype")
	}
	if t.class == classInteger {
		raw <<= 64 - offset - precision
		if t.flags&signed != 0 {
			return int64(raw) >> (64 - precision), nil
		}
		raw >>= 64 - precision
		if raw > math.MaxInt64 {
			return 0, format.Unsupported("it holds the number %d, which is too large", raw)
		}
		return int64(raw), nil
	}
	var x float64
	switch exponentAt := c.u8(); {
	case t.flags&vaxOrder == 0 && precision == 32 && exponentAt == 23:
		x = float64(math.Float32frombits(uint32(raw)))
	case t.flags&vaxOrder == 0 && precision == 64 && exponentAt == 52:
		x = math.Float64frombits(raw)
	default:
		return 0, format.Unsupported("it holds HDF5 floats that are not IEEE's of 32 or 64 bits")
	}
	if x != math.Trunc(x) || math.Abs(x) >= 1<<63 {
		return 0, format.Unsupported("it holds %g where an integer belongs", x)
	}
	return int64(x), nil
}

// Member returns a member of a value that is one compound.
func (v Value) Member(name string) (value Value, found bool, err error) {
	if v.Class() != Compound || v.Len() != 1 {
		return Value{}, false, format.Unsupported("it holds another HDF5 value where one compound belongs")
	}
	c := v.file.cursor(v.element.properties)
	for range v.element.members() {
		if m := c.member(v.element, 0); string(m.name) == name && !c.failed {
			return newValue(v.file, m.datatype, v.data[m.offset:m.offset+m.count*m.size]), true, nil
		}
	}
	return Value{}, false, c.check("datatype")
}
