package hdf5

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"haul/fileset/internal/format"
)

// maxSoftLinks is how many soft links one lookup follows, as in the library.
const maxSoftLinks = 16

// LinkKind is what a link leads to.
type LinkKind uint8

// The kinds of link, by their stored numbers. Those above External are an application's own.
const (
	Hard     LinkKind = 0
	Soft     LinkKind = 1
	External LinkKind = 64
)

// Link is one entry of a group.
type Link struct {
	Name []byte
	Kind LinkKind
	// Object is where a hard link leads.
	Object Object
	// Target is the path in a soft link, or the name of the file in an external link.
	Target []byte
}

// Unsupported is the error for a link of an application's own kind, which may lead to any file.
func (l Link) Unsupported() error { return unsupported("user-defined link type", int(l.Kind)) }

// Links calls each for the links of a group, in no particular order, and returns its error.
// An object that is no group has none.
func (o Object) Links(each func(Link) error) error {
	count := int64(0)
	return o.messages(func(m message) error {
		return o.file.linksIn(m, "", func(link Link) error {
			count++
			if count > format.MaxMembers {
				return format.CheckCount(count, "links in a group")
			}
			return each(link)
		})
	})
}

// Lookup follows a path from the object, or from the root if it begins with a slash.
// It follows soft links, and refuses external ones.
func (o Object) Lookup(path string) (object Object, found bool, err error) {
	softLeft := maxSoftLinks
	return o.lookup(path, &softLeft)
}

func (o Object) lookup(path string, softLeft *int) (Object, bool, error) {
	if strings.HasPrefix(path, "/") {
		o = o.file.Root()
	}
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		if name == "" || name == "." {
			continue
		}
		link, found, err := o.link(name)
		if !found {
			return Object{}, false, err
		}
		switch link.Kind {
		case Hard:
			o = link.Object
		case Soft:
			*softLeft--
			if *softLeft < 0 {
				return Object{}, false, format.Unsupported("its HDF5 soft links form a cycle, or a chain of more than %d", maxSoftLinks)
			}
			o, found, err = o.lookup(string(link.Target), softLeft)
			if !found {
				return Object{}, false, err
			}
		default:
			return Object{}, false, format.Unsupported("its %q is a link into another file, which is not supported there", link.Name)
		}
	}
	return o, true, nil
}

func (o Object) link(name string) (link Link, found bool, err error) {
	err = o.messages(func(m message) error {
		return o.file.linksIn(m, name, func(l Link) error {
			if string(l.Name) != name {
				return nil
			}
			link, found = l, true
			return errFound
		})
	})
	// The first piece of a family need not hold the root group. Report the link as missing, so that the file is read
	// as a family and as no other format.
	if found || err != nil && o.address == o.file.root && errors.Is(err, errInOtherFile) {
		err = nil
	}
	return link, found, err
}

// linksIn calls each for the links that a message holds or leads to. If name is
// not empty, it may leave out those of other names.
func (f *File) linksIn(m message, name string, each func(Link) error) error {
	switch m.kind {
	case msgLink:
		return f.decodeLink(m.data, each)
	case msgLinkInfo:
		return f.denseLinks(m.data, name, each)
	case msgSymbolTable:
		return f.symbols(m.data, name, each)
	}
	return nil
}

func (f *File) decodeLink(data []byte, each func(Link) error) error {
	const nameWidth, hasOrder, hasKind, hasCharset = 0x03, 0x04, 0x08, 0x10
	c := f.cursor(data)
	c.require(c.u8() == 1)
	flags := c.u8()
	var link Link
	if flags&hasKind != 0 {
		link.Kind = LinkKind(c.u8())
	}
	if flags&hasOrder != 0 {
		c.skip(8)
	}
	if flags&hasCharset != 0 {
		c.skip(1)
	}
	link.Name = c.sized(c.uint(1 << (flags & nameWidth)))
	switch link.Kind {
	case Hard:
		link.Object = Object{f, c.address()}
	case Soft:
		link.Target = c.bytes(c.u16())
	case External:
		c = f.cursor(c.bytes(c.u16()))
		c.require(c.u8()>>4 == 0)
		link.Target = c.text()
		c.text() // the object in that file
	default:
		c.require(link.Kind > External)
	}
	if c.failed {
		return corrupt("link")
	}
	return each(link)
}

// denseLinks reads the links that a group keeps in a fractal heap, through the
// index of their names, since the heap may also hold deleted ones.
func (f *File) denseLinks(info []byte, name string, each func(Link) error) error {
	const hashSize, idSize = 4, 7
	heap, tree, err := f.denseStorage(info, 8)
	if heap == nil || err != nil {
		return err
	}
	if tree.kind != recordLinkName || tree.recordSize != hashSize+idSize {
		return corrupt("index of links")
	}
	var compare func([]byte) int
	if name != "" {
		hash := lookup3([]byte(name))
		compare = func(record []byte) int { return cmp.Compare(binary.LittleEndian.Uint32(record), hash) }
	} else if err := format.CheckCount(int64(tree.total), "links in a group"); err != nil {
		return err
	}
	var ids []uint64
	err = tree.records(compare, func(record []byte) error {
		c := f.cursor(record[hashSize:])
		ids = append(ids, c.uint(idSize))
		return format.CheckCount(int64(len(ids)), "links in a group")
	})
	if err != nil {
		return err
	}
	// In the order of their offsets, each block of the heap is read once.
	offsetMask := uint64(1)<<(8*min(1+heap.offsetSize, idSize)) - 1
	slices.SortFunc(ids, func(a, b uint64) int { return cmp.Compare(a&offsetMask, b&offsetMask) })
	packed := make([]byte, 0, 8*len(ids))
	for _, id := range ids {
		packed = binary.LittleEndian.AppendUint64(packed, id)
		data, err := heap.object(packed[len(packed)-8:][:idSize])
		if err != nil {
			return err
		}
		if err := f.decodeLink(data, each); err != nil {
			return err
		}
	}
	return nil
}

// denseStorage decodes a link info or attribute info message, which differ in the
// width of a counter. The heap is nil if everything is in the object's header.
func (f *File) denseStorage(info []byte, orderSize int) (heap *fractalHeap, nameIndex btree2, err error) {
	const tracksOrder = 0x01
	c := f.cursor(info)
	c.require(c.u8() == 0)
	flags := c.u8()
	if flags&tracksOrder != 0 {
		c.skip(orderSize)
	}
	address, indexAddress := c.address(), c.address()
	if c.failed || address == undefined {
		return nil, nameIndex, c.check("object header")
	}
	heap, err = f.fractalHeap(address)
	if err == nil {
		nameIndex, err = f.btree2(indexAddress)
	}
	return heap, nameIndex, err
}

// symbols reads the links of an old group.
func (f *File) symbols(table []byte, name string, each func(Link) error) error {
	c := f.cursor(table)
	tree, heapAddress := c.address(), c.address()
	if c.failed {
		return corrupt("symbol table")
	}
	heap, err := f.localHeap(heapAddress)
	if err != nil {
		return err
	}
	// A child holds the names after the key before it, up to the key after it.
	var reaches func(key []byte) (bool, error)
	if name != "" {
		reaches = func(key []byte) (bool, error) {
			c := f.cursor(key)
			last, err := heap.text(c.length())
			return string(last) >= name, err
		}
	}
	return f.btree1(tree, nodeOfGroup, f.lengthSize, anyLevel, reaches, func(_ []byte, node uint64) error {
		return f.symbolNode(node, heap, each)
	})
}

func (f *File) symbolNode(address uint64, heap localHeap, each func(Link) error) error {
	const headSize, cachedSoftLink = 8, 2
	head, err := f.read(address, headSize)
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(head, []byte("SNOD\x01")) {
		return corrupt("symbol table")
	}
	entrySize := f.lengthSize + f.offsetSize + 24
	entries, err := f.read(address+headSize, uint64(binary.LittleEndian.Uint16(head[6:]))*uint64(entrySize))
	if err != nil {
		return err
	}
	for ; len(entries) > 0; entries = entries[entrySize:] {
		c := f.cursor(entries)
		var link Link
		link.Name, err = heap.text(c.length())
		if err != nil {
			return err
		}
		object, cached := c.address(), c.u32()
		if cached == cachedSoftLink {
			c.skip(4)
			link.Kind = Soft
			link.Target, err = heap.text(c.u32())
			if err != nil {
				return err
			}
		} else {
			link.Object = Object{f, object}
		}
		if err := each(link); err != nil {
			return err
		}
	}
	return nil
}
