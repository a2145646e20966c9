package silo

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"haul/fileset/internal/format"
	"haul/fileset/internal/silo/namescheme"
)

// schemeKey is the same for objects that put each block in the same file.
type schemeKey struct {
	text       xxh3.Uint128
	withObject bool
	arrayDir   string
}

// progress records which blocks of a scheme have been emitted. The variables on a mesh repeat its scheme, and so need
// almost no work.
type progress struct {
	// Blocks below next are done, but for those that were empty in every object so far.
	next    int64
	skipped []int32
}

// emitSchemes emits the files of an object that computes the names of its blocks.
func (m *master) emitSchemes(o multiblock) error {
	fileScheme, err := m.text(o, o.fileScheme)
	if err != nil {
		return err
	}
	blockScheme, err := m.text(o, o.blockScheme)
	if err != nil {
		return err
	}
	// Silo's readers join the two results, so a block scheme alone can give "file:object".
	if len(fileScheme) > 0 || !bytes.ContainsAny(blockScheme, ":$") {
		blockScheme = nil
	}
	if len(fileScheme) == 0 && len(blockScheme) == 0 {
		return nil
	}
	empty, err := m.emptyBlocks(o)
	if err != nil {
		return err
	}
	namer := blockNamer{master: m, object: o, text: string(fileScheme)}
	if blockScheme != nil {
		namer.text, namer.withObject = string(blockScheme), true
	}
	return m.advance(m.progressOf(o, namer), o.count, empty, namer.emit)
}

func (m *master) progressOf(o multiblock, namer blockNamer) *progress {
	key := schemeKey{text: xxh3.HashString128(namer.text), withObject: namer.withObject}
	if strings.ContainsAny(namer.text, "#$") {
		key.arrayDir = path.Dir(o.path)
	}
	if m.progress == nil {
		m.progress = map[schemeKey]*progress{}
	}
	if m.progress[key] == nil {
		m.progress[key] = &progress{}
	}
	return m.progress[key]
}

// emptyBlocks returns the blocks that have no data, in order.
func (m *master) emptyBlocks(o multiblock) ([]int64, error) {
	if o.emptyList == "" || o.emptyCount == 0 {
		return nil, nil
	}
	empty, err := m.ints(o, o.emptyList)
	if err != nil {
		return nil, err
	}
	if o.emptyCount < 0 || o.emptyCount > int64(len(empty)) {
		return nil, format.Bad("its object %.200q counts %d empty blocks and lists %d", o.path, o.emptyCount, len(empty))
	}
	empty = empty[:o.emptyCount]
	slices.Sort(empty)
	return empty, nil
}

// advance calls emit for the blocks below count that are neither empty nor done.
func (m *master) advance(p *progress, count int64, empty []int64, emit func(block int64) error) error {
	if err := m.work.spend(intCost * len(p.skipped)); err != nil {
		return err
	}
	earlier := p.skipped
	p.skipped = p.skipped[:0]
	visit := func(block int64) error {
		for len(empty) > 0 && empty[0] < block {
			empty = empty[1:]
		}
		if block >= count || len(empty) > 0 && empty[0] == block {
			p.skipped = append(p.skipped, int32(block))
			return nil
		}
		return emit(block)
	}
	for _, block := range earlier {
		if err := visit(int64(block)); err != nil {
			return err
		}
	}
	for ; p.next < count; p.next++ {
		if err := visit(p.next); err != nil {
			return err
		}
	}
	return nil
}

// blockNamer evaluates an object's scheme. It parses it, and so reads its arrays, only once a block needs that.
type blockNamer struct {
	master *master
	object multiblock
	text   string
	// withObject says that the scheme gives "file:object", not a file alone.
	withObject bool
	scheme     *namescheme.Scheme
	name       []byte
}

func (b *blockNamer) emit(block int64) (err error) {
	if b.scheme == nil {
		if err := b.master.work.spend(namescheme.ParseCost * len(b.text)); err != nil {
			return err
		}
		b.scheme, err = namescheme.Parse(b.text, newArrays(b.master, b.object))
		if err != nil {
			return err
		}
	}
	var steps int
	b.name, steps, err = b.scheme.AppendName(b.name[:0], block)
	if err != nil {
		return err
	}
	if err := b.master.work.spend(blockCost + steps + len(b.name)); err != nil {
		return err
	}
	if b.withObject {
		return b.master.members.add(fileOf(b.name))
	}
	return b.master.members.add(b.name)
}
