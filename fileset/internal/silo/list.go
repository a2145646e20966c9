package silo

import (
	"bytes"

	"haul/fileset/internal/format"
)

var semicolon = []byte{';'}

// emitList emits the files of an object that lists its blocks.
func (m *master) emitList(o multiblock) error {
	list, err := m.text(o, o.list)
	if err != nil {
		return err
	}
	// The PDB driver puts a semicolon at each end.
	list = bytes.TrimPrefix(list, semicolon)
	listed := int64(bytes.Count(list, semicolon))
	if len(list) > 0 && !bytes.HasSuffix(list, semicolon) {
		listed++
	}
	if listed != o.count {
		return format.Bad("its object %.200q counts %d blocks and lists %d", o.path, o.count, listed)
	}
	if err := m.work.spend(blockCost * int(listed)); err != nil {
		return err
	}
	for block := range bytes.SplitSeq(list, semicolon) {
		file := fileOf(block)
		// Silo reads the lists that were written on Windows in this way.
		if bytes.IndexByte(file, '\\') >= 0 {
			file = bytes.ReplaceAll(file, []byte{'\\'}, []byte{'/'})
		}
		if err := m.members.add(file); err != nil {
			return err
		}
	}
	return nil
}
