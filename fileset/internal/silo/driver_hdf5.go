package silo

import (
	"path"
	"slices"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
)

// arrayGroup holds the arrays of all objects, and no object.
const arrayGroup = ".silo"

// ReadHDF5 reads a file of Silo's HDF5 driver.
func ReadHDF5(root *format.Root, file *hdf5.File) (format.Info, error) {
	arrays, found, err := file.Root().Lookup(arrayGroup)
	if err != nil {
		return format.Info{}, err
	}
	if !found {
		return format.Info{}, format.ErrOther
	}
	d := &hdf5Driver{top: file.Root(), visited: map[uint64]bool{arrays.Address(): true}}
	d.master = newMaster(root, d, newBudget(root.Size()))
	if err := d.walk(d.top, "/", 0); err != nil {
		return format.Info{}, err
	}
	return d.master.emit("silo-hdf5")
}

type hdf5Driver struct {
	top    hdf5.Object
	master *master
	// visited has the addresses of groups. Each of them has a link to its parent.
	visited map[uint64]bool
}

// walk collects the multi-block objects in and below a Silo directory.
func (d *hdf5Driver) walk(group hdf5.Object, dir string, depth int) error {
	if depth > format.MaxDepth {
		return format.Unsupported("its directories nest more than %d deep", format.MaxDepth)
	}
	d.visited[group.Address()] = true
	return group.Links(func(link hdf5.Link) error {
		if err := d.master.work.spend(linkCost + len(dir) + len(link.Name)); err != nil {
			return err
		}
		if link.Kind == hdf5.External {
			return d.master.addLink(link.Target)
		}
		if link.Kind > hdf5.External {
			return link.Unsupported()
		}
		if link.Kind != hdf5.Hard || d.visited[link.Object.Address()] || string(link.Name) == ".." {
			return nil
		}
		switch kind, err := link.Object.Kind(); {
		case err != nil:
			return err
		case kind == hdf5.Group:
			return d.walk(link.Object, path.Join(dir, string(link.Name)), depth+1)
		case kind == hdf5.Datatype:
			return d.collect(link, dir)
		}
		return nil
	})
}

// collect adds an object to the master, if it is a multi-block one. Objects are committed datatypes.
func (d *hdf5Driver) collect(link hdf5.Link, dir string) error {
	value, found, err := link.Object.Attribute("silo_type")
	if err != nil || !found {
		return err
	}
	siloType, err := value.Int()
	if err != nil {
		return err
	}
	k := slices.IndexFunc(kinds, func(k kind) bool { return k.hdf5Type == siloType })
	if k < 0 {
		return nil
	}
	o := multiblock{kind: k, path: path.Join(dir, string(link.Name))}
	value, found, err = link.Object.Attribute("silo")
	if err != nil {
		return err
	}
	if !found {
		return format.Unsupported("its object %.200q has no components", o.path)
	}
	c := components{value: value}
	o.count = component(&c, kinds[k].count, hdf5.Value.Int)
	o.emptyCount = component(&c, "empty_cnt", hdf5.Value.Int)
	o.list = component(&c, kinds[k].list, hdf5.Value.Text)
	o.fileScheme = component(&c, "file_ns_name", hdf5.Value.Text)
	o.blockScheme = component(&c, "block_ns_name", hdf5.Value.Text)
	o.emptyList = component(&c, "empty_list", hdf5.Value.Text)
	if c.err != nil {
		return c.err
	}
	return d.master.add(o)
}

// components is an object's compound, with the first error in reading it.
type components struct {
	value hdf5.Value
	err   error
}

// component decodes one member. Silo leaves out those that are zero or empty.
func component[T int64 | string](c *components, name string, decode func(hdf5.Value) (T, error)) (decoded T) {
	if c.err != nil {
		return decoded
	}
	member, found, err := c.value.Member(name)
	if found && err == nil {
		decoded, err = decode(member)
	}
	c.err = err
	return decoded
}

func (d *hdf5Driver) read(dir, name string) (hdf5.Value, error) {
	name = absolute(dir, name)
	if err := d.master.work.spend(objectCost + len(name)); err != nil {
		return hdf5.Value{}, err
	}
	dataset, found, err := d.top.Lookup(name)
	if err != nil {
		return hdf5.Value{}, err
	}
	if !found {
		return hdf5.Value{}, format.Bad("it lacks the variable %.200q", name)
	}
	return dataset.Read()
}

func (d *hdf5Driver) chars(dir, name string) ([]byte, error) {
	value, err := d.read(dir, name)
	if err != nil {
		return nil, err
	}
	return value.Bytes()
}

func (d *hdf5Driver) ints(dir, name string) ([]int64, error) {
	value, err := d.read(dir, name)
	if err != nil {
		return nil, err
	}
	if err := format.CheckCount(int64(value.Len()), "integers in one array"); err != nil {
		return nil, err
	}
	return value.Ints()
}
