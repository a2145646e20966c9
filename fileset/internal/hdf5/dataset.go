package hdf5

import "haul/fileset/internal/format"

// The classes of layout.
const (
	layoutCompact = iota
	layoutContiguous
	layoutChunked
	layoutVirtual
)

// dataset holds the header messages that describe a dataset.
type dataset struct {
	file                            *File
	element                         datatype
	space                           dataspace
	layout, filters, fill, external message
}

func (o Object) dataset() (dataset, error) {
	d := dataset{file: o.file}
	var element, space message
	err := o.messages(func(m message) error {
		switch m.kind {
		case msgDatatype:
			element = m
		case msgDataspace:
			space = m
		case msgLayout:
			d.layout = m
		case msgFilters:
			d.filters = m
		case msgExternal:
			d.external = m
		case msgFill, msgOldFill:
			if d.fill.kind != msgFill {
				d.fill = m
			}
		}
		return nil
	})
	if err != nil {
		return d, err
	}
	if d.layout.data == nil {
		return d, format.Unsupported("it holds another HDF5 object where a dataset belongs")
	}
	d.element, err = o.file.decodeDatatype(element)
	if err != nil {
		return d, err
	}
	d.space, err = o.file.decodeDataspace(space)
	return d, err
}

func (d *dataset) size() uint64 { return saturatingMul(d.space.count, d.element.size) }

// Read returns the whole of a dataset, of at most format.MaxValue bytes.
func (o Object) Read() (Value, error) {
	d, err := o.dataset()
	if err != nil {
		return Value{}, err
	}
	l, err := o.file.decodeLayout(d.layout.data)
	if err != nil {
		return Value{}, err
	}
	var data []byte
	switch size := d.size(); {
	case size > format.MaxValue:
		err = tooLarge(size)
	case size == 0:
	case l.class == layoutVirtual || d.external.data != nil:
		err = format.Unsupported("it keeps a value that it needs in another file, which is not supported")
	case l.class == layoutCompact:
		c := o.file.cursor(l.data)
		data = c.sized(size)
		err = c.check("layout")
	case l.address == undefined:
		data, err = d.filled()
	case l.class == layoutContiguous:
		data, err = o.file.read(l.address, size)
	default:
		data, err = d.readChunks(&l)
	}
	if err != nil {
		return Value{}, err
	}
	return newValue(o.file, d.element, data), nil
}

// filled returns the dataset as it is before anything is written.
func (d *dataset) filled() ([]byte, error) {
	const hasValue = 0x20
	fill, err := d.file.body(d.fill)
	if err != nil {
		return nil, err
	}
	c := d.file.cursor(fill)
	defined := d.fill.kind == msgOldFill
	if d.fill.kind == msgFill {
		version := c.u8()
		if version < 3 {
			c.skip(2)
			defined = c.u8() != 0
		} else {
			defined = c.u8()&hasValue != 0
		}
	}
	if err := d.file.reserve(d.size()); err != nil {
		return nil, err
	}
	data := make([]byte, d.size())
	hasFill := defined && c.u32() == d.element.size
	if hasFill {
		for n := copy(data, c.sized(d.element.size)); n > 0 && n < len(data); n *= 2 {
			copy(data[n:], data[:n])
		}
	}
	return data, c.check("fill value")
}

// layout says where a dataset's elements are.
type layout struct {
	class int
	// address is that of contiguous elements, or of the index of chunks.
	address uint64
	// data is compact elements, or the identifier of a virtual dataset's mappings.
	data []byte
	// chunk is the shape of a chunk, and then the size of an element.
	chunk []uint64
	index int
	flags int
	// single is the size and mask of the only chunk, if it is filtered.
	single filteredExtent
}

// layoutClass returns the class of a layout message, and fails for one that is not known.
func layoutClass(data []byte) (int, error) {
	if len(data) < 3 {
		return 0, corrupt("layout")
	}
	version, class := int(data[0]), int(data[1])
	if version < 1 || version > 5 {
		return 0, unsupported("layout version", version)
	}
	if version < 3 {
		class = int(data[2])
	}
	if class > layoutVirtual || class == layoutVirtual && version < 4 {
		return 0, unsupported("layout class", class)
	}
	return class, nil
}

func (f *File) decodeLayout(data []byte) (layout, error) {
	class, err := layoutClass(data)
	if err != nil {
		return layout{}, err
	}
	l := layout{class: class}
	c := f.cursor(data)
	switch version, second := c.u8(), c.u8(); {
	case version < 3:
		c.skip(6)
		if class != layoutCompact {
			l.address = c.address()
		}
		l.chunk = c.numbers(second, 4)
		if class == layoutCompact {
			l.data = c.sized(c.u32())
		}
	case class == layoutCompact:
		l.data = c.bytes(c.u16())
	case class == layoutContiguous:
		l.address = c.address()
	case class == layoutVirtual:
		l.data = c.rest()
	case version == 3:
		rank := c.u8()
		l.address = c.address()
		l.chunk = c.numbers(rank, 4)
	default:
		l.flags = c.u8()
		l.chunk = c.numbers(c.u8(), c.u8())
		l.index = c.u8()
		switch l.index {
		case indexSingle:
			if l.flags&singleIsFiltered != 0 {
				l.single.size, l.single.skipped = c.length(), c.u32()
			}
		case indexImplicit:
		case indexFixedArray:
			c.skip(1)
		case indexExtensibleArray:
			c.skip(5)
		case indexBtree2:
			c.skip(6)
		default:
			return l, unsupported("chunk index", l.index)
		}
		l.address = c.address()
	}
	return l, c.check("layout")
}

func (c *cursor) numbers(count, width int) []uint64 {
	numbers := make([]uint64, count)
	for i := range numbers {
		numbers[i] = c.uint(width)
	}
	return numbers
}
