// Package amrex reads AMReX plotfiles. A set is the whole directory, because
// applications add what they like to it; the headers say what must not be missing.
package amrex

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

const headerName = "Header"

// plotfile is one set while it is being read.
type plotfile struct {
	dir  format.Dir
	sink func(format.Ref) error
	// named has what has been emitted.
	named map[string]bool
}

// Read reads the Header of a plotfile. That of a checkpoint or of particles is format.ErrOther.
func Read(root *format.Root) (format.Info, error) {
	info := format.Info{Format: "amrex", NameMatters: true}
	h := newHeader(root)
	version := h.line()
	prefixes := readLevels(h)
	// An application may write its own version string. Such a Header counts as a plotfile's only if the rest parses.
	if h.err != nil && !strings.HasPrefix(version, "HyperCLaw-") {
		return info, text.AsOtherFormat(h.err)
	}
	if h.err != nil {
		return info, h.err
	}
	p := plotfile{dir: root.Dir, sink: text.Emitter(root, &info), named: map[string]bool{root.Name: true}}
	for _, prefix := range prefixes {
		if err := p.multiFab(prefix); err != nil {
			return info, err
		}
	}
	return info, p.rest()
}

// readLevels returns the path prefix of each level.
func readLevels(h *header) []string {
	h.skip(h.count("a number of variables"))
	dimensions := h.number(h.line(), "a dimension", 3)
	h.skip(1) // the time
	levels := h.number(h.line(), "the finest level", format.MaxDepth) + 1
	h.skip(2) // the corners
	domains := h.line()
	// The line of refinement ratios is blank if there is one level.
	if !strings.HasPrefix(domains, "(") {
		domains = h.line()
	}
	if !strings.HasPrefix(domains, "(") {
		h.unexpected(domains, "the domain boxes")
	}
	h.skip(1 + levels + 2) // the steps, cell sizes, coordinate system and boundary width
	var prefixes []string
	for level := range levels {
		fields := h.fields(3, "a level, its grids and its time")
		if fields[0] != strconv.FormatInt(level, 10) {
			h.unexpected(fields[0], "the next level")
		}
		h.skip(1 + dimensions*h.number(fields[1], "a number of grids", format.MaxMembers))
		prefixes = append(prefixes, h.fields(1, "a level's path")[0])
	}
	return prefixes
}

func (p *plotfile) emit(ref format.Ref) error {
	p.named[path.Clean(ref.Name)] = true
	return p.sink(ref)
}

var particleFile = regexp.MustCompile(`^(.+)/Level_[0-9]+/(?:Particle_H|DATA_[0-9]+)$`)

// rest emits what the Header does not name: particles first, and then whatever is left.
func (p *plotfile) rest() error {
	var all listing
	if err := all.add(p.dir, ".", 0); err != nil {
		return err
	}
	slices.Sort(all.files)
	species := map[string]format.Need{}
	for _, name := range all.files {
		if p.named[name] {
			continue
		}
		if match := particleFile.FindStringSubmatch(name); match != nil {
			species[match[1]] = format.NonEmpty
		} else if dir := path.Dir(name); path.Base(name) == headerName {
			if _, known := species[dir]; !known {
				species[dir] = format.Existing
			}
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(species)) {
		if err := p.particles(dir, species[dir], all.files); err != nil {
			return err
		}
	}
	for _, name := range all.files {
		if p.named[name] {
			continue
		}
		// The particle files of empty grids are AMReX's own.
		ref := format.Ref{Name: name, Need: format.Existing, Piece: format.Always, Opaque: true, Incidental: !particleFile.MatchString(name)}
		if err := p.sink(ref); err != nil {
			return err
		}
	}
	return nil
}

// listing is the files of a tree.
type listing struct {
	files   []string
	entries int64
}

func (l *listing) add(dir format.Dir, parent string, depth int) error {
	if depth > format.MaxDepth {
		return text.ErrDeep
	}
	var subdirectories []string
	err := dir.List(parent, func(name string, isDir bool) error {
		switch {
		case strings.HasPrefix(name, ".haul-"):
		case isDir:
			subdirectories = append(subdirectories, path.Join(parent, name))
		default:
			l.files = append(l.files, path.Join(parent, name))
		}
		l.entries++
		return format.CheckCount(l.entries, "files and directories")
	})
	if err != nil {
		return err
	}
	for _, name := range subdirectories {
		if err := l.add(dir, name, depth+1); err != nil {
			return err
		}
	}
	return nil
}
