package hdf5

import (
	"encoding/binary"
	"sort"
)

// The types of node in a version 1 B-tree.
const (
	nodeOfGroup  = 0
	nodeOfChunks = 1
)

// anyLevel is the level of a root node, which only the node knows.
const anyLevel = -1

// btree1 calls each for the children of a version 1 B-tree's lowest nodes, with the key
// before them. With reaches, it visits only the first whose following key satisfies that.
func (f *File) btree1(address uint64, kind byte, keySize, level int, reaches func(key []byte) (bool, error), each func(key []byte, child uint64) error) error {
	headSize := uint64(8 + 2*f.offsetSize)
	head, err := f.read(address, headSize)
	if err != nil {
		return err
	}
	if string(head[:4]) != "TREE" || head[4] != kind || level != anyLevel && level != int(head[5]) {
		return corrupt("B-tree")
	}
	level = int(head[5])
	first, end, stride := 0, int(binary.LittleEndian.Uint16(head[6:])), keySize+f.offsetSize
	entries, err := f.read(address+headSize, uint64(end*stride+keySize))
	if err != nil {
		return err
	}
	if reaches != nil {
		first = sort.Search(end, func(i int) (ok bool) {
			if err == nil {
				ok, err = reaches(entries[(i+1)*stride:])
			}
			return ok
		})
		end = min(end, first+1)
	}
	for i := first; i < end && err == nil; i++ {
		c := f.cursor(entries[i*stride:])
		if key, child := c.bytes(keySize), c.address(); level == 0 {
			err = each(key, child)
		} else {
			err = f.btree1(child, kind, keySize, level-1, reaches, each)
		}
	}
	return err
}

// The types of record in a version 2 B-tree.
const (
	recordHuge          = 1
	recordFilteredHuge  = 2
	recordLinkName      = 5
	recordAttributeName = 8
	recordChunk         = 10
	recordFilteredChunk = 11
)

const (
	// btree2Prefix is a node's signature, version and type.
	btree2Prefix = 6
	// maxBtree2Depth is more than a tree of 2^64 records has.
	maxBtree2Depth = 64
)

// btree2 is a version 2 B-tree.
type btree2 struct {
	file             *File
	kind, recordSize int
	root             btree2Node
	total            uint64
	// countSize is the width of a child's count of records. totalSizes are, by
	// the child's depth, the widths of the count of all that lies below it.
	countSize  int
	totalSizes [maxBtree2Depth + 1]uint8
}

type btree2Node struct {
	address, count uint64
	depth          int
}

func (f *File) btree2(address uint64) (btree2, error) {
	c, err := f.block(address, uint64(18+f.offsetSize+f.lengthSize), "BTHD\x00", "B-tree")
	if err != nil {
		return btree2{}, err
	}
	t := btree2{file: f, kind: c.u8()}
	nodeSize := c.u32()
	t.recordSize, t.root.depth = c.u16(), c.u16()
	c.skip(2)
	t.root.address, t.root.count, t.total = c.address(), c.uint(2), c.length()
	if t.recordSize == 0 || nodeSize < btree2Prefix+checksumSize || t.root.depth > maxBtree2Depth {
		return btree2{}, corrupt("B-tree")
	}
	room := nodeSize - btree2Prefix - checksumSize
	below := room / uint64(t.recordSize)
	t.countSize = widthOf(below)
	for depth := 1; depth <= t.root.depth; depth++ {
		pointer := t.pointerSize(depth)
		most := (room - min(room, pointer)) / (uint64(t.recordSize) + pointer)
		below = (most+1)*below + most
		t.totalSizes[depth] = uint8(widthOf(below))
	}
	return t, nil
}

func (t *btree2) pointerSize(depth int) uint64 {
	return uint64(t.file.offsetSize + t.countSize + int(t.totalSizes[depth-1]))
}

// records calls each for the records that compare as 0, or for all if compare is nil.
func (t *btree2) records(compare func(record []byte) int, each func(record []byte) error) error {
	var seen uint64
	if t.root.address != undefined {
		err := t.visit(t.root, compare, func(record []byte) error {
			seen++
			if seen > t.total {
				return corrupt("B-tree")
			}
			return each(record)
		})
		if err != nil {
			return err
		}
	}
	if compare == nil && seen != t.total {
		return corrupt("B-tree")
	}
	return nil
}

func (t *btree2) visit(node btree2Node, compare func([]byte) int, each func([]byte) error) error {
	magic, size := "BTLF\x00", btree2Prefix+node.count*uint64(t.recordSize)
	if node.depth > 0 {
		magic, size = "BTIN\x00", size+(node.count+1)*t.pointerSize(node.depth)
	}
	c, err := t.file.block(node.address, size, magic, "B-tree")
	if err != nil {
		return err
	}
	kind := c.u8()
	if kind != t.kind {
		return corrupt("B-tree")
	}
	records := c.sized(node.count * uint64(t.recordSize))
	for {
		// The last child has no record after it, and holds whatever is greater.
		order := 1
		var record []byte
		if len(records) > 0 {
			record, records, order = records[:t.recordSize], records[t.recordSize:], 0
			if compare != nil {
				order = compare(record)
			}
		}
		if node.depth > 0 {
			child := btree2Node{c.address(), c.uint(t.countSize), node.depth - 1}
			c.skip(int(t.totalSizes[child.depth]))
			if order >= 0 {
				if err := t.visit(child, compare, each); err != nil {
					return err
				}
			}
		}
		if order > 0 {
			return nil
		}
		if order == 0 {
			if err := each(record); err != nil {
				return err
			}
		}
	}
}
