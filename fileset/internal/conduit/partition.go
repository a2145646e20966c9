package conduit

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/pattern"
	"haul/fileset/internal/text"
)

const (
	// maxFields bounds the work for one name.
	maxFields = 16
	// maxRemembered bounds the memory for finding the rows that repeat a name.
	maxRemembered = 1 << 18
)

// template is the file's part of a partition_pattern, bound to the columns of its map.
type template struct {
	fields []field
	end    string
}

type field struct {
	before string
	column *node
	number pattern.Number
}

// partitioned follows the partition scheme of one mesh.
func (l *lister) partitioned(stored string, columns *node) error {
	stored, _, _ = strings.Cut(stored, ":/")
	if err := text.CheckName(stored); err != nil {
		return err
	}
	names, err := parseTemplate(stored, columns)
	if err != nil {
		return err
	}
	if len(names.fields) == 0 {
		// Conduit leaves the writer's directory in the pattern of a root that holds its own domains.
		if base := path.Base(names.end); base == l.top.at(keyFilePattern).text() {
			return l.member(base, 0)
		}
		return l.member(names.end, 0)
	}
	count := names.fields[0].column.length()
	for _, column := range columns.children {
		if n := column.length(); n != count && n > 0 {
			return format.Bad("the arrays of its partition_map differ in length")
		}
	}
	l.rows += int64(count)
	if err := format.CheckCount(l.rows, "domains"); err != nil {
		return err
	}
	return l.emitRows(names, count)
}

func (l *lister) emitRows(names template, count int) error {
	rows := names.distinctRows(count)
	pieces := names.pieces()
	if pieces != nil {
		slices.SortFunc(rows, func(a, b int32) int { return cmp.Or(cmp.Compare(pieces[a], pieces[b]), cmp.Compare(a, b)) })
	}
	var name []byte
	for i, row := range rows {
		if i > 0 && names.same(rows[i-1], row) {
			continue
		}
		name = names.expand(name[:0], row)
		piece := format.Auto
		if pieces != nil {
			piece = int(pieces[row])
		}
		file, _, _ := strings.Cut(string(name), ":/")
		if err := l.member(file, piece); err != nil {
			return err
		}
	}
	return nil
}

// braces matches an escaped brace, a field, or a brace that is neither.
var (
	braces    = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]`)
	fieldForm = regexp.MustCompile(`^\{([^:]+)(?::([0-9]*)([ds]?))?\}$`)
)

func parseTemplate(stored string, columns *node) (template, error) {
	var t template
	done := 0
	for _, at := range braces.FindAllStringIndex(stored, -1) {
		t.end += stored[done:at[0]]
		token := stored[at[0]:at[1]]
		done = at[1]
		if token == "{{" || token == "}}" {
			t.end += token[:1]
			continue
		}
		parts := fieldForm.FindStringSubmatch(token)
		if parts == nil {
			return t, format.Unsupported("its partition_pattern has %.60q, which is not supported", token)
		}
		column := columns.at(parts[1])
		switch {
		case column == nil || column.length() == 0:
			return t, format.Unsupported("its partition_map has no integers or strings for %.60q", token)
		case len(column.texts) > 0 && (len(column.numbers) > 0 || parts[2] != ""):
			return t, format.Unsupported("its partition_pattern has %.60q for strings, which is not supported", token)
		case len(t.fields) == maxFields:
			return t, format.Unsupported("its partition_pattern has more than %d fields", maxFields)
		}
		number, err := pattern.ParseNumber(parts[2])
		if err != nil {
			return t, err
		}
		t.fields, t.end = append(t.fields, field{before: t.end, column: column, number: number}), ""
	}
	t.end += stored[done:]
	return t, nil
}

func (t template) expand(name []byte, row int32) []byte {
	for _, f := range t.fields {
		name = append(name, f.before...)
		if len(f.column.texts) > 0 {
			name = append(name, f.column.texts[row]...)
		} else {
			name = fmt.Appendf(name, string(f.number), f.column.numbers[row])
		}
	}
	return append(name, t.end...)
}

// distinctRows leaves out the rows that repeat an earlier name, as millions of domains
// may share a few files. Repeats remain only among more than maxRemembered names.
func (t template) distinctRows(count int) []int32 {
	rows := make([]int32, 0, count)
	seed := maphash.MakeSeed()
	first := make(map[uint64]int32)
	for row := range int32(count) {
		if row > 0 && t.same(row-1, row) {
			continue
		}
		if len(first) < maxRemembered {
			hash := t.hash(seed, row)
			earlier, seen := first[hash]
			if seen && t.same(earlier, row) {
				continue
			}
			first[hash] = row
		}
		rows = append(rows, row)
	}
	return rows
}

// hash is equal for rows that are the same.
func (t template) hash(seed maphash.Seed, row int32) (hash uint64) {
	for _, f := range t.fields {
		hash *= 31
		if len(f.column.texts) > 0 {
			hash += maphash.String(seed, f.column.texts[row])
		} else {
			hash += maphash.Comparable(seed, f.column.numbers[row])
		}
	}
	return hash
}

// same reports whether two rows have the same values, and so the same name.
func (t template) same(a, b int32) bool {
	return !slices.ContainsFunc(t.fields, func(f field) bool {
		if len(f.column.texts) > 0 {
			return f.column.texts[a] != f.column.texts[b]
		}
		return f.column.numbers[a] != f.column.numbers[b]
	})
}

// pieces returns the column that numbers the files, or nil if none can.
func (t template) pieces() []int64 {
	column := t.fields[len(t.fields)-1].column
	for _, f := range t.fields {
		if f.column.name == "file" {
			column = f.column
		}
	}
	if slices.ContainsFunc(column.numbers, func(n int64) bool { return n < 0 || n > math.MaxInt32 }) {
		return nil
	}
	return column.numbers
}
