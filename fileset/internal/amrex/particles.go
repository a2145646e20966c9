package amrex

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// particles emits dir's Header and, if it is that of particles, the files that hold some.
// The sorted files are those of the whole plotfile.
func (p *plotfile) particles(dir string, need format.Need, files []string) error {
	var levels []map[int64]int64
	ref := format.Ref{Name: dir + "/" + headerName, Need: need, Piece: format.Always, Opaque: true, Incidental: need != format.NonEmpty}
	err := text.ReadMember(p.dir, p.emit, ref, func(file format.File) (err error) {
		levels, err = readParticles(file, need == format.NonEmpty)
		return err
	})
	if err == nil && len(levels) > 0 && ref.Incidental { // a species without particles
		ref.Incidental = false
		err = p.emit(ref)
	}
	if err != nil {
		return err
	}
	for level, lengths := range levels {
		if len(lengths) == 0 {
			continue
		}
		prefix := fmt.Sprintf("%s/Level_%d/", dir, level)
		if err := p.emit(format.Ref{Name: prefix + "Particle_H", Piece: format.Always, Opaque: true}); err != nil {
			return err
		}
		for _, number := range slices.Sorted(maps.Keys(lengths)) {
			// Older versions of AMReX write four digits.
			name := fmt.Sprintf("%sDATA_%04d", prefix, number)
			if _, found := slices.BinarySearch(files, name); !found {
				name = fmt.Sprintf("%sDATA_%05d", prefix, number)
			}
			if err := p.emit(format.Ref{Name: name, Length: lengths[number], Piece: int(number), Opaque: true}); err != nil {
				return err
			}
		}
	}
	return nil
}

// readParticles returns, for each level, the lengths of its data files by their numbers. It returns
// none for a Header of another kind or version, whose files are still found by the listing.
func readParticles(file format.File, hasData bool) ([]map[int64]int64, error) {
	h := newHeader(file)
	version := h.line()
	if hasData && h.lines.Unterminated {
		return nil, text.ErrTruncated
	}
	if !strings.HasPrefix(version, "Version_Two_Dot_") {
		if errors.Is(h.err, format.ErrBad) {
			return nil, nil
		}
		return nil, h.err
	}
	realSize := int64(4)
	if strings.HasSuffix(version, "_double") {
		realSize = 8
	}
	dimensions := h.number(h.line(), "a dimension", 3)
	reals := h.count("a number of real components")
	h.skip(reals)
	integers := h.count("a number of integer components")
	h.skip(integers)
	size := (dimensions + reals) * realSize
	if hasIntegers := h.line() == "1"; hasIntegers {
		size += (2 + integers) * 4 // the first two identify the particle
	}
	h.skip(2) // the number of particles and the next identifier
	grids := make([]int64, h.number(h.line(), "the finest level", format.MaxDepth)+1)
	for level := range grids {
		grids[level] = h.count("a number of grids")
	}
	var levels []map[int64]int64
	var dataFiles int64
	for _, left := range grids {
		lengths := map[int64]int64{}
		for ; left > 0 && h.err == nil; left-- {
			fields := h.fields(3, "a grid's file, count and offset")
			if count := h.number(fields[1], "a count", maxSize); count > 0 {
				number := h.number(fields[0], "a file's number", format.MaxMembers)
				lengths[number] = max(lengths[number], h.number(fields[2], "an offset", maxSize)+product(count, size))
			}
		}
		dataFiles += int64(len(lengths))
		if err := format.CheckCount(dataFiles, "files"); err != nil {
			return nil, err
		}
		levels = append(levels, lengths)
	}
	if err := h.finish(); err != nil {
		return nil, err
	}
	return levels, nil
}
