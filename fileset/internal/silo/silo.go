// Package silo lists the files that a Silo master names, on the PDB and HDF5 drivers.
//
// A master holds multi-block objects, in any of its directories. Each names its
// blocks by a list or by nameschemes. The members are the files of all blocks of
// all objects, since variables need not lie with their mesh.
package silo

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"

	"haul/fileset/internal/format"
)

// kind is a type of multi-block object. A multimeshadj holds only numbers, and so is none.
type kind struct {
	hdf5Type int64
	pdbTypes []string
	// The components that hold the number of blocks and the list of their names.
	count, list string
}

// kinds has meshes first, so that files are numbered in the order of a mesh's blocks.
var kinds = []kind{
	{520, []string{"multiblockmesh", "multimesh"}, "nblocks", "meshnames"},
	{521, []string{"multiblockvar", "multivar"}, "nvars", "varnames"},
	{522, []string{"multiblockmat", "multimat"}, "nmats", "matnames"},
	{523, []string{"multimatspecies"}, "nspec", "specnames"},
}

// multiblock is an object, apart from its arrays.
type multiblock struct {
	kind              int // in kinds
	path              string
	depth             int // of its directory
	count, emptyCount int64
	// Where the driver finds each array, or "" if the object has none.
	list, fileScheme, blockScheme, emptyList string
}

// maxObjects bounds the multi-block objects of one master, and its links.
const maxObjects = 1_000_000

// variables reads a driver's arrays. A name is absolute, or relative to the Silo directory dir.
type variables interface {
	chars(dir, name string) ([]byte, error)
	ints(dir, name string) ([]int64, error)
}

// master is a file that is being read.
type master struct {
	vars    variables
	work    *budget
	objects []multiblock
	// links has the files that DBMkSymlink's links lead into.
	links   [][]byte
	members members
	// progress says what has been done with each namescheme.
	progress map[schemeKey]*progress
}

func newMaster(root *format.Root, vars variables, work *budget) *master {
	return &master{vars: vars, work: work, members: members{root: root}}
}

func (m *master) add(o multiblock) error {
	if len(m.objects) == maxObjects {
		return format.Unsupported("it holds more than %d multi-block objects", maxObjects)
	}
	o.depth = strings.Count(o.path, "/")
	m.objects = append(m.objects, o)
	return m.work.spend(objectCost + len(o.path) + len(o.list) + len(o.fileScheme) + len(o.blockScheme) + len(o.emptyList))
}

func (m *master) addLink(file []byte) error {
	if len(m.links) == maxObjects {
		return format.Unsupported("it holds more than %d links to other files", maxObjects)
	}
	m.links = append(m.links, file)
	return m.work.spend(objectCost + len(file))
}

// emit emits the files of all the objects and links that were added.
func (m *master) emit(formatName string) (format.Info, error) {
	slices.SortFunc(m.objects, func(a, b multiblock) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.depth, b.depth), cmp.Compare(a.path, b.path))
	})
	for _, o := range m.objects {
		if err := m.emitObject(o); err != nil {
			return format.Info{}, err
		}
	}
	slices.SortFunc(m.links, bytes.Compare)
	for _, file := range m.links {
		if err := m.members.add(file); err != nil {
			return format.Info{}, err
		}
	}
	return format.Info{Format: formatName, NameMatters: m.members.namesRoot}, nil
}

func (m *master) emitObject(o multiblock) error {
	if err := format.CheckCount(o.count, "blocks"); err != nil {
		return err
	}
	switch {
	case o.list != "":
		return m.emitList(o)
	case o.fileScheme != "" || o.blockScheme != "":
		return m.emitSchemes(o)
	case o.count > o.emptyCount:
		return format.Unsupported("its object %.200q does not name its blocks", o.path)
	}
	return nil
}

// text reads one of o's arrays of characters, up to any NUL.
func (m *master) text(o multiblock, name string) ([]byte, error) {
	if name == "" {
		return nil, nil
	}
	chars, err := m.vars.chars(path.Dir(o.path), name)
	if err != nil {
		return nil, err
	}
	text, _, _ := bytes.Cut(chars, []byte{0})
	return text, m.work.spend(len(chars))
}

func (m *master) ints(o multiblock, name string) ([]int64, error) {
	ints, err := m.vars.ints(path.Dir(o.path), name)
	if err != nil {
		return nil, err
	}
	return ints, m.work.spend(intCost * len(ints))
}

// absolute resolves the name of a variable.
func absolute(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}
