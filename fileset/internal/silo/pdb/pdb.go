// Package pdb reads the part of PACT's portable database format that Silo uses:
// the symbol table, arrays of characters and integers, and Silo's Group structures.
//
// A file is a short header, the data, a chart of types, a symbol table, and
// "extras". The last three are text, and are written when the file is closed.
package pdb

import (
	"errors"
	"io"
	"iter"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
)

const (
	magic = "!<<PDB:II>>!\n"
	// maxHeader covers the magic, the description of numbers and two lines of text.
	maxHeader = 512
	// separator ends each field of a line.
	separator = "\x01"
	// listEnd ends a list of lines.
	listEnd = "\x02\n"
	// bigEndian is the byte order that is not little.
	bigEndian = 1
)

var errTruncated = format.Bad("it is truncated")

func corrupt(part string) error { return format.Bad("its PDB %s is corrupt", part) }

// File is an open PDB file.
type File struct {
	file format.File
	// integers describes the types of integer, by name.
	integers map[string]integer
	// groupSize is that of the fixed part of a Group, or 0 if the file has no such type.
	groupSize int64
	table     string
	extras    string
	// lines holds the table's lines by name, once a symbol is looked up.
	lines map[string]string
}

type integer struct{ size, order byte }

// Open reads the header and the tables. It returns format.ErrOther if the file is not PDB.
func Open(file format.File) (*File, error) {
	if file.Size() < int64(len(magic)) {
		return nil, format.ErrOther
	}
	f := &File{file: file}
	header, err := f.read(0, min(maxHeader, file.Size()))
	if err != nil {
		return nil, err
	}
	if string(header[:len(magic)]) != magic {
		return nil, format.ErrOther
	}
	chart, table, err := f.parseHeader(string(header[len(magic):]))
	if err != nil {
		return nil, err
	}
	if table >= file.Size() {
		return nil, errTruncated
	}
	tail, err := f.read(chart, file.Size()-chart)
	if err != nil {
		return nil, err
	}
	if err := f.parseChart(string(tail[:table-chart])); err != nil {
		return nil, err
	}
	if err := f.splitTable(string(tail[table-chart:])); err != nil {
		return nil, err
	}
	return f, nil
}

// parseHeader takes what follows the magic, and returns the addresses of the chart and the symbol table.
func (f *File) parseHeader(header string) (chart, table int64, err error) {
	if header == "" || int(header[0]) > len(header) {
		return 0, 0, errTruncated
	}
	// Its own length, the sizes of pointer, short, int, long, float and double, and three byte orders.
	numbers := header[:header[0]]
	if len(numbers) < 10 {
		return 0, 0, corrupt("header")
	}
	f.integers = map[string]integer{
		"short":   {numbers[2], numbers[7]},
		"int":     {numbers[3], numbers[8]},
		"integer": {numbers[3], numbers[8]},
		"long":    {numbers[4], numbers[9]},
	}
	_, rest, _ := strings.Cut(header[len(numbers):], "\n") // the biases of exponents
	line, _, complete := strings.Cut(rest, "\n")
	if !complete {
		return 0, 0, format.Bad("it is truncated, or its writer has not closed it")
	}
	addresses := fields{rest: line}
	chart, table = addresses.number(), addresses.number()
	if addresses.bad || chart <= 0 || table < chart {
		return 0, 0, corrupt("header")
	}
	return chart, table, nil
}

func (f *File) parseChart(chart string) error {
	if !strings.HasSuffix(chart, listEnd) {
		return corrupt("chart of types")
	}
	for line := range strings.Lines(chart) {
		if entry := (fields{rest: line}); entry.text() == "Group" && strings.Contains(line, "pdb_names") {
			f.groupSize = entry.number()
			if f.groupSize <= 0 || f.groupSize > maxHeader {
				return corrupt("chart of types")
			}
		}
	}
	return nil
}

// splitTable parts the symbols from the extras, and checks that both are whole.
func (f *File) splitTable(text string) error {
	// An empty line ends the symbols, and two end the extras.
	end := 0
	for line := range strings.Lines(text) {
		if line == "\n" {
			break
		}
		end += len(line)
	}
	f.table, f.extras = text[:end], text[end:]
	if !strings.Contains(f.extras, "\n\n\n") {
		return errTruncated
	}
	if err := format.CheckCount(int64(strings.Count(f.table, "\n")), "symbols"); err != nil {
		return err
	}
	for line := range strings.Lines(f.table) {
		if _, ok := parseSymbol(line); !ok {
			return corrupt("symbol table")
		}
	}
	return nil
}

// Symbol is a variable.
type Symbol struct {
	// Path is absolute.
	Path           string
	kind           string
	count, address int64
}

func parseSymbol(line string) (_ Symbol, ok bool) {
	entry := fields{rest: line}
	s := Symbol{Path: entry.text(), kind: entry.text(), count: entry.number(), address: entry.number()}
	if !strings.HasPrefix(s.Path, "/") {
		s.Path = "/" + s.Path // written before the file had directories
	}
	return s, !entry.bad && s.count >= 0
}

// Symbols yields all symbols, in no order.
func (f *File) Symbols() iter.Seq[Symbol] {
	return func(yield func(Symbol) bool) {
		for line := range strings.Lines(f.table) {
			if s, _ := parseSymbol(line); !yield(s) {
				return
			}
		}
	}
}

// read returns the n bytes at address.
func (f *File) read(address, n int64) ([]byte, error) {
	if address < 0 || n < 0 || n > f.file.Size()-address {
		return nil, errTruncated
	}
	if n > format.MaxValue {
		return nil, format.Unsupported("it holds a value of %d bytes, and the limit is %d", n, format.MaxValue)
	}
	buf := make([]byte, n)
	switch got, err := f.file.ReadAt(buf, address); {
	case got == len(buf):
		return buf, nil
	case err == nil || errors.Is(err, io.EOF):
		return nil, errTruncated
	default:
		return nil, err
	}
}

// fields takes a line apart.
type fields struct {
	rest string
	bad  bool
}

func (f *fields) text() string {
	field, rest, found := strings.Cut(f.rest, separator)
	f.rest, f.bad = rest, f.bad || !found
	return field
}

func (f *fields) number() int64 {
	n, err := strconv.ParseInt(strings.TrimSpace(f.text()), 10, 64)
	f.bad = f.bad || err != nil
	return n
}
