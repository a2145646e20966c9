package hdf5

import "haul/fileset/internal/format"

// The classes of datatype, by their stored numbers.
const (
	classInteger = iota
	classFloat
	classTime
	classString
	classBitfield
	classOpaque
	classCompound
	classReference
	classEnum
	classVariable
	classArray
	classComplex
)

const maxRank = 32

type datatype struct {
	class, version int
	// flags and properties depend on the class.
	flags      uint64
	size       uint64
	properties []byte
}

func (c *cursor) datatype(depth int) datatype {
	first := c.u8()
	t := datatype{class: first & 0x0f, version: first >> 4, flags: c.uint(3), size: c.u32()}
	c.require(t.version >= 1 && t.version <= 5 && t.size > 0 && depth < format.MaxDepth)
	if c.failed {
		return t
	}
	start := c.at
	switch t.class {
	case classInteger, classBitfield:
		c.skip(4)
	case classFloat:
		c.skip(12)
	case classTime:
		c.skip(2)
	case classString, classReference:
	case classOpaque:
		c.skip(int(t.flags & 0xff))
	case classCompound:
		for i := t.members(); i > 0 && !c.failed; i-- {
			c.member(t, depth)
		}
	case classEnum:
		base := c.datatype(depth + 1)
		for i := t.members(); i > 0 && !c.failed; i-- {
			c.memberName(t)
		}
		c.sized(uint64(t.members()) * base.size)
	case classVariable, classComplex:
		c.datatype(depth + 1)
	case classArray:
		c.arrayElement(t, depth)
	default:
		c.require(false)
	}
	t.properties = c.data[start:c.at]
	return t
}

func (t datatype) members() int { return int(t.flags & 0xffff) }

func (c *cursor) memberName(of datatype) []byte {
	if of.version < 3 {
		return c.paddedText()
	}
	return c.text()
}

// member is part of a compound: count elements of a datatype.
type member struct {
	name          []byte
	offset, count uint64
	datatype
}

func (c *cursor) member(of datatype, depth int) member {
	m := member{name: c.memberName(of), count: 1}
	if of.version < 3 {
		m.offset = c.u32()
	} else {
		m.offset = c.uint(widthOf(of.size))
	}
	if of.version == 1 {
		rank := c.u8()
		c.skip(11)
		for i := range 4 {
			if size := c.u32(); i < rank {
				m.count = saturatingMul(m.count, size)
			}
		}
	}
	m.datatype = c.datatype(depth + 1)
	c.require(m.offset <= of.size && saturatingMul(m.count, m.size) <= of.size-m.offset)
	return m
}

// arrayElement decodes the properties of an array type.
func (c *cursor) arrayElement(of datatype, depth int) datatype {
	rank := c.u8()
	if of.version < 3 {
		c.skip(3 + 4*rank)
	}
	c.skip(4 * rank)
	element := c.datatype(depth + 1)
	c.require(element.size > 0 && of.size%element.size == 0)
	return element
}

// dataspace is the shape of a dataset or an attribute.
type dataspace struct {
	// count is the number of elements, or undefined if that overflows.
	count uint64
	// sizes are the current ones, and limits what they may grow to.
	sizes, limits []uint64
}

func (f *File) decodeDataspace(m message) (dataspace, error) {
	const hasLimits, null = 0x01, 2
	data, err := f.body(m)
	if err != nil {
		return dataspace{}, err
	}
	c := f.cursor(data)
	version, rank, flags, kind := c.u8(), c.u8(), c.u8(), c.u8()
	c.require((version == 1 || version == 2) && rank <= maxRank)
	s := dataspace{count: 1, sizes: make([]uint64, rank)}
	if version == 1 {
		c.skip(4)
	} else if kind == null {
		s.count = 0
	}
	for i := range s.sizes {
		s.sizes[i] = c.length()
		s.count = saturatingMul(s.count, s.sizes[i])
	}
	s.limits = s.sizes
	if flags&hasLimits != 0 {
		s.limits = make([]uint64, rank)
		for i := range s.limits {
			s.limits[i] = c.limit(f.lengthSize)
			c.require(s.limits[i] >= s.sizes[i])
		}
	}
	return s, c.check("dataspace")
}

func (f *File) decodeDatatype(m message) (datatype, error) {
	data, err := f.body(m)
	if err != nil {
		return datatype{}, err
	}
	c := f.cursor(data)
	t := c.datatype(0)
	return t, c.check("datatype")
}
