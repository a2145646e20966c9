package pdb

import (
	"slices"
	"strings"

	"haul/fileset/internal/format"
)

// Chars reads the array of characters at an absolute path.
func (f *File) Chars(path string) ([]byte, error) {
	s, err := f.lookUp(path)
	if err != nil {
		return nil, err
	}
	if s.kind != "char" {
		return nil, format.Unsupported("its variable %.200q is not text", path)
	}
	return f.read(s.address, s.count)
}

// Ints reads the array of integers at an absolute path.
func (f *File) Ints(path string) ([]int64, error) {
	s, err := f.lookUp(path)
	if err != nil {
		return nil, err
	}
	kind := f.integers[s.kind]
	if kind.size < 1 || kind.size > 8 {
		return nil, format.Unsupported("its variable %.200q does not hold integers", path)
	}
	if err := format.CheckCount(s.count, "integers in one array"); err != nil {
		return nil, err
	}
	raw, err := f.read(s.address, s.count*int64(kind.size))
	if err != nil {
		return nil, err
	}
	values := make([]int64, 0, s.count)
	for item := range slices.Chunk(raw, int(kind.size)) {
		if kind.order != bigEndian {
			slices.Reverse(item)
		}
		v := int64(int8(item[0]))
		for _, b := range item[1:] {
			v = v<<8 | int64(b)
		}
		values = append(values, v)
	}
	return values, nil
}

func (f *File) lookUp(path string) (Symbol, error) {
	if f.lines == nil {
		f.index()
	}
	line, found := f.lines[strings.TrimPrefix(path, "/")]
	if !found {
		return Symbol{}, format.Bad("it lacks the variable %.200q", path)
	}
	s, whole := parseSymbol(line)
	if !whole {
		return s, format.Unsupported("its variable %.200q lies in several pieces, which is not supported", path)
	}
	return s, nil
}

// index fills f.lines. A variable that was appended to, which Silo never does, gets an empty line.
func (f *File) index() {
	name := func(line string) string {
		path, _, _ := strings.Cut(line, separator)
		return strings.TrimPrefix(path, "/")
	}
	f.lines = map[string]string{}
	for line := range strings.Lines(f.table) {
		f.lines[name(line)] = line
	}
	_, appended, _ := strings.Cut(f.extras, "\nBlocks:\n")
	appended, _, _ = strings.Cut(appended, listEnd)
	for line := range strings.Lines(appended) {
		if _, found := f.lines[name(line)]; found {
			f.lines[name(line)] = ""
		}
	}
}
