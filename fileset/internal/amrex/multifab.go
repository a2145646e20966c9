package amrex

import (
	"errors"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// The versions of a MultiFab's header. Only the first has a line before the values of each FAB.
const (
	withFabHeaders = 1 + iota
	bare
	withFabExtremes
	withOverallExtremes
)

// fab is where the values of one box lie in a data file.
type fab struct{ offset, values int64 }

// multiFab is what a _H file says.
type multiFab struct {
	version int64
	// realSize is 0 if the header does not say.
	realSize int64
	// last has the last FAB of each data file.
	last map[string]fab
}

const realDescriptor = `\(\([0-9]+, ?\([0-9 ]+\)\),\(([48]), ?\([0-9 ]+\)\)\)`

var (
	descriptorLine = regexp.MustCompile(`^` + realDescriptor)
	fabLine        = regexp.MustCompile(`^FAB ` + realDescriptor + `(\(.*\)) ([0-9]{1,9})\n`)
)

// multiFab emits a level's header and its data files.
func (p *plotfile) multiFab(prefix string) error {
	var m multiFab
	ref := format.Ref{Name: prefix + "_H", Piece: format.Always, Opaque: true}
	if p.named[path.Clean(ref.Name)] {
		return nil
	}
	if err := text.ReadMember(p.dir, p.emit, ref, m.read); err != nil {
		return err
	}
	dir, _ := path.Split(prefix)
	for _, name := range slices.Sorted(maps.Keys(m.last)) {
		if err := p.dataFile(dir+name, &m, m.last[name]); err != nil {
			return err
		}
	}
	return nil
}

func (p *plotfile) dataFile(name string, m *multiFab, last fab) error {
	ref := format.Ref{Name: name, Piece: format.Always, Opaque: true, Length: last.offset + product(last.values, m.realSize)}
	if n, err := strconv.ParseUint(name[strings.LastIndexByte(name, '_')+1:], 10, 31); err == nil {
		ref.Piece = int(n)
	}
	if m.version != withFabHeaders {
		if last.values == 0 {
			ref.Need = format.Existing
		}
		return p.emit(ref)
	}
	// The size of a real is only in the line before the values.
	ref.Length++
	return text.ReadMember(p.dir, p.emit, ref, func(file format.File) error {
		if file.Size() < ref.Length {
			return nil
		}
		line := make([]byte, 512)
		n, err := file.ReadAt(line, last.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		match := fabLine.FindStringSubmatch(string(line[:n]))
		if match == nil {
			if !slices.Contains(line[:n], '\n') && n < len(line) {
				return text.ErrTruncated
			}
			return nil
		}
		components, _ := strconv.ParseInt(match[3], 10, 64)
		points, _ := boxPoints(match[2])
		ref.Length = last.offset + int64(len(match[0])) + product(points, components*int64(match[1][0]-'0'))
		return p.emit(ref)
	})
}

func (m *multiFab) read(file format.File) error {
	h := newHeader(file)
	m.version = h.number(h.line(), "a version", withOverallExtremes)
	h.skip(1) // how it was written
	components := h.count("a number of components")
	h.skip(1) // the ghost cells, which can only add to a length
	boxes := h.number(strings.TrimPrefix(h.fields(2, "a list of boxes")[0], "("), "a number of boxes", format.MaxMembers)
	var points []int64
	for ; boxes > 0 && h.err == nil; boxes-- {
		line := h.line()
		n, ok := boxPoints(line)
		if !ok {
			h.unexpected(line, "a box")
		}
		points = append(points, n)
	}
	h.skip(1) // the end of the list
	if line := h.line(); line != strconv.Itoa(len(points)) {
		h.unexpected(line, "the number of its boxes")
	}
	last := map[string]fab{}
	for _, n := range points {
		line := h.line()
		if strings.HasPrefix(line, "FabOnDisk: Not Saved") {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) != 3 || fields[0] != "FabOnDisk:" || len(line) > format.MaxName {
			h.unexpected(line, "a FabOnDisk")
			break
		}
		if offset := h.number(fields[2], "an offset", maxSize); offset >= last[fields[1]].offset {
			last[fields[1]] = fab{offset: offset, values: product(n, components)}
		}
	}
	m.readTrailer(h, components)
	if err := h.finish(); err != nil {
		return err
	}
	m.last = last
	return nil
}

// readTrailer reads what follows the FABs: minima and maxima, and the form of a real.
func (m *multiFab) readTrailer(h *header, components int64) {
	for range 2 {
		switch {
		case m.version == withFabHeaders || m.version == withFabExtremes:
			rows, columns, _ := strings.Cut(h.line(), ",")
			if n := h.number(rows, "a number of rows", format.MaxMembers); columns != "0" {
				h.skip(n)
			}
		case m.version == withOverallExtremes && components > 0:
			h.skip(1)
		}
	}
	if m.version >= bare {
		if match := descriptorLine.FindStringSubmatch(h.line()); match != nil {
			m.realSize = int64(match[1][0] - '0')
		}
	}
}

// boxPoints counts the points of a box such as "((0,0) (3,3) (0,0))": its corners and its centring.
func boxPoints(box string) (int64, bool) {
	numbers := strings.FieldsFunc(box, func(r rune) bool { return r == '(' || r == ')' || r == ',' || r == ' ' })
	dimensions, points := len(numbers)/3, int64(1)
	if dimensions == 0 || len(numbers)%3 != 0 {
		return 0, false
	}
	for i := range dimensions {
		low, lowErr := strconv.ParseInt(numbers[i], 10, 32)
		high, highErr := strconv.ParseInt(numbers[dimensions+i], 10, 32)
		if lowErr != nil || highErr != nil {
			return 0, false
		}
		points = product(points, max(high-low+1, 0))
	}
	return points, true
}
