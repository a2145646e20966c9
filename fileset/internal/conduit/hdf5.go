package conduit

import (
	"maps"
	"slices"
	"strconv"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
	"haul/fileset/internal/text"
)

// ReadHDF5 reads a root in HDF5.
func ReadHDF5(root *format.Root, file *hdf5.File) (format.Info, error) {
	found, err := hasRootKeys(root, file.Root())
	if err != nil {
		return format.Info{}, err
	}
	if !found {
		return format.Info{}, format.ErrOther
	}
	var d hdf5Decoder
	top := &node{}
	if err := d.group(top, file.Root(), wanted); err != nil {
		return format.Info{}, err
	}
	if !isNamedAsRoot(root) && !hasPattern(top) { // Such as a mesh that was saved with its index. It names no file.
		return format.Info{}, format.ErrOther
	}
	return list(root, top, "hdf5")
}

// hasPattern reports whether a file has a pattern for its members' names, in either scheme.
func hasPattern(top *node) bool {
	if stored := top.at(keyFilePattern); stored != nil && len(stored.texts) > 0 {
		return true
	}
	index := top.at(keyIndex)
	return index != nil && slices.ContainsFunc(index.children, func(mesh *node) bool { return mesh.at("state", "partition_pattern") != nil })
}

// hasRootKeys reports whether a file has the keys of a root. A file_pattern alone is not enough, as other programs
// store one too.
func hasRootKeys(root *format.Root, top hdf5.Object) (bool, error) {
	_, found, err := top.Lookup(keyIndex)
	if found || err != nil {
		return found, err
	}
	if !isNamedAsRoot(root) {
		if _, found, err := top.Lookup(keyFileCount); !found {
			return false, err
		}
	}
	_, found, err = top.Lookup(keyFilePattern)
	return found, err
}

type hdf5Decoder struct{ budget }

func (d *hdf5Decoder) group(parent *node, group hdf5.Object, of shape) error {
	var names []string
	if _, all := of["*"]; all {
		err := group.Links(func(link hdf5.Link) error {
			names = append(names, string(link.Name))
			return d.spend(nodeCost + int64(len(link.Name)))
		})
		if err != nil {
			return err
		}
	} else {
		names = slices.Collect(maps.Keys(of))
	}
	slices.Sort(names)
	for _, name := range names {
		object, found, err := group.Lookup(name)
		if err != nil {
			return err
		}
		if !found {
			if _, listed := of["*"]; listed {
				return format.Unsupported("its link %.60q leads nowhere", name)
			}
			continue
		}
		child, err := d.addChild(parent, name)
		switch want, _ := of.of(name); {
		case err != nil:
		case want != nil:
			err = d.group(child, object, want)
		default:
			err = d.leaf(child, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *hdf5Decoder) leaf(n *node, object hdf5.Object) error {
	kind, err := object.Kind()
	if err != nil {
		return err
	}
	if kind != hdf5.Group {
		return d.dataset(n, object)
	}
	// A list is a group whose children are named by their positions.
	for i := 0; ; i++ {
		item, found, err := object.Lookup(strconv.Itoa(i))
		if !found {
			return err
		}
		if err := d.dataset(n, item); err != nil {
			return err
		}
	}
}

func (d *hdf5Decoder) dataset(n *node, object hdf5.Object) error {
	value, err := object.Read()
	if err != nil {
		return err
	}
	if err := d.spend(textCost + int64(value.Len())); err != nil || value.Len() == 0 {
		return err
	}
	switch value.Class() {
	case hdf5.String:
		stored, err := value.Text()
		if err != nil {
			return err
		}
		if len(stored) > format.MaxName {
			return text.CheckName(stored)
		}
		return d.addText(n, stored)
	case hdf5.Integer, hdf5.Float:
		if err := format.CheckCount(int64(value.Len()), "items in an array"); err != nil {
			return err
		}
		numbers, err := value.Ints()
		if err != nil {
			return err
		}
		return d.addNumbers(n, numbers...)
	}
	return format.Unsupported("its %.60s holds neither integers nor strings", n.name)
}
