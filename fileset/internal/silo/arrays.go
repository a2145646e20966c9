package silo

import (
	"bytes"
	"strings"

	"haul/fileset/internal/format"
)

// arrays holds the variables that one namescheme refers to.
type arrays struct {
	master  *master
	object  multiblock
	ints    map[string][]int64
	strings map[string][]string
	size    int64 // of all of them, in memory
}

func newArrays(m *master, o multiblock) *arrays {
	return &arrays{master: m, object: o, ints: map[string][]int64{}, strings: map[string][]string{}}
}

func (a *arrays) Ints(name string) ([]int64, error) {
	if ints, held := a.ints[name]; held {
		return ints, nil
	}
	ints, err := a.master.ints(a.object, name)
	if err != nil {
		return nil, err
	}
	a.ints[name] = ints
	return ints, a.grow(8 * int64(len(ints)))
}

func (a *arrays) Strings(name string) ([]string, error) {
	if items, held := a.strings[name]; held {
		return items, nil
	}
	text, err := a.master.text(a.object, name)
	if err != nil {
		return nil, err
	}
	count := bytes.Count(text, semicolon) + 1
	if err := a.grow(int64(len(text)) + 16*int64(count)); err != nil {
		return nil, err
	}
	items := strings.Split(string(text), ";")
	for i, item := range items {
		if item == "\n" { // how Silo stores a null pointer
			items[i] = ""
		}
	}
	a.strings[name] = items
	return items, a.master.work.spend(intCost * count)
}

func (a *arrays) grow(size int64) error {
	a.size += size
	if a.size > format.MaxValue {
		return format.Unsupported("the arrays of a namescheme take more than %d bytes", format.MaxValue)
	}
	return nil
}
