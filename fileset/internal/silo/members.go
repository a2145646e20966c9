package silo

import (
	"bytes"
	"path"

	"github.com/zeebo/xxh3"

	"haul/fileset/internal/format"
)

// overlinkRoot is opened through a link in the directory above it, to which its names are relative.
const overlinkRoot = "OvlTop.silo"

// members emits each file once, although every variable names it again for each of its blocks.
type members struct {
	root     *format.Root
	previous []byte
	// seen holds digests, so that its size does not depend on the length of the names.
	seen      map[xxh3.Uint128]struct{}
	namesRoot bool
}

// add takes a block's file. No name stands for the master itself.
func (m *members) add(file []byte) error {
	if len(file) == 0 || bytes.Equal(file, m.previous) {
		return nil
	}
	if len(file) > format.MaxName {
		return format.Unsupported("it holds a name of %d bytes, and the limit is %d", len(file), format.MaxName)
	}
	m.previous = append(m.previous[:0], file...)
	digest := xxh3.Hash128(file)
	if _, seen := m.seen[digest]; seen {
		return nil
	}
	if len(m.seen) == format.MaxMembers {
		return format.Unsupported("it names more than %d files", format.MaxMembers)
	}
	if bytes.IndexByte(file, 0) >= 0 {
		return format.Bad("the name %.200q holds a NUL", file)
	}
	if m.seen == nil {
		m.seen = map[xxh3.Uint128]struct{}{}
	}
	m.seen[digest] = struct{}{}

	ref := format.Ref{Name: string(file), Piece: format.Auto}
	if m.root.Name == overlinkRoot && !path.IsAbs(ref.Name) {
		ref.Fallbacks = []string{"../" + ref.Name}
	}
	m.namesRoot = m.namesRoot || path.Clean(ref.Name) == m.root.Name
	return m.root.Emit(ref)
}

// fileOf returns the file in a block's name, "file:object". EMPTY and the master's own objects have none.
func fileOf(block []byte) []byte {
	return block[:max(bytes.IndexByte(block, ':'), 0)]
}
