package silo

import (
	"slices"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/silo/pdb"
)

// Read reads a file of Silo's PDB driver.
func Read(root *format.Root) (format.Info, error) {
	work := newBudget(root.Size())
	file, err := pdb.Open(meteredFile{root.File, work})
	if err != nil {
		return format.Info{}, err
	}
	if !isSilo(file) {
		return format.Info{}, format.ErrOther
	}
	driver := pdbDriver{file}
	m := newMaster(root, driver, work)
	for symbol := range file.Symbols() {
		if symbol.IsGroup() {
			if err := driver.collect(m, symbol); err != nil {
				return format.Info{}, err
			}
		}
	}
	return m.emit("silo-pdb")
}

// isSilo accepts old files, which do not record the library's version, and files without objects.
func isSilo(file *pdb.File) bool {
	if file.HasGroups() {
		return true
	}
	for symbol := range file.Symbols() {
		if symbol.Path == "/_silolibinfo" {
			return true
		}
	}
	return false
}

type pdbDriver struct{ file *pdb.File }

// collect adds an object to m, if it is a multi-block one.
func (d pdbDriver) collect(m *master, symbol pdb.Symbol) error {
	group, err := d.file.Group(symbol)
	if err != nil {
		return err
	}
	k := slices.IndexFunc(kinds, func(k kind) bool { return slices.Contains(k.pdbTypes, group.Type) })
	if k < 0 {
		return nil
	}
	components, err := group.Components()
	if err != nil {
		return err
	}
	o := multiblock{
		kind:        k,
		path:        symbol.Path,
		list:        components[kinds[k].list],
		fileScheme:  components["file_ns"],
		blockScheme: components["block_ns"],
		emptyList:   components["empty_list"],
	}
	o.count, err = number(o, components[kinds[k].count])
	if err != nil {
		return err
	}
	if o.emptyList != "" {
		o.emptyCount, err = number(o, components["empty_cnt"])
		if err != nil {
			return err
		}
	}
	return m.add(o)
}

// number reads a component that holds one integer. Silo writes them as literals.
func number(o multiblock, value string) (int64, error) {
	digits, _ := literal(value, "i")
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return 0, format.Bad("its object %.200q has %.200q for a count", o.path, value)
	}
	return n, nil
}

// literal returns what a value such as '<i>8' holds, if it is one of that type.
func literal(value, typeLetter string) (string, bool) {
	content, ok := strings.CutPrefix(value, "'<"+typeLetter+">")
	if !ok {
		return "", false
	}
	return strings.CutSuffix(content, "'")
}

func (d pdbDriver) chars(dir, name string) ([]byte, error) {
	if text, ok := literal(name, "s"); ok {
		return []byte(text), nil
	}
	return d.file.Chars(absolute(dir, name))
}

func (d pdbDriver) ints(dir, name string) ([]int64, error) {
	return d.file.Ints(absolute(dir, name))
}
