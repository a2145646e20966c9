package config

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Locator reads a location.
type Locator func(text string) (Place, error)

// Place is a location in its parts. A local one has only a Path.
type Place struct {
	// Spelled is the form in which it is shown.
	Spelled string
	// Server is the same for all logins to one tree of files.
	Server string
	// Path is absolute on a server, or else relative to the home directory of User, who may be unknown.
	Path, User string
}

var sshHome = regexp.MustCompile(`^[^:/]*(\[[^/]*\])?:$`)

// Below is the location of a path inside a directory's.
func Below(location, inside string) string {
	if inside == "." {
		return location
	} else if sshHome.MatchString(location) {
		return location + "./" + inside
	}
	return strings.TrimSuffix(location, "/") + "/" + inside
}

// extent is what this host can tell of where a directory lies.
type extent struct {
	server, homeOf string
	// names are absolute and clean.
	names []string
}

// anyHome stands for a home directory whose path only its host knows.
const anyHome = "/~/~"

// extentOf takes a location that has been checked.
func (d planReader) extentOf(location string) extent {
	at, _ := d.locate(location)
	if at.Server == "" {
		return extent{names: namesOf(at.Path)}
	} else if path.IsAbs(at.Path) {
		return extent{server: at.Server, names: []string{path.Clean(at.Path)}}
	}
	return extent{at.Server, at.User, []string{path.Join(anyHome, at.Path)}}
}

// namesOf has a name for each symlink on the way too, since a copy that holds the link could delete that.
func namesOf(dir string) (names []string) {
	for above := dir; ; above = filepath.Dir(above) {
		if physical, err := filepath.EvalSymlinks(above); err == nil {
			names = append(names, filepath.Join(physical, strings.TrimPrefix(dir, above)))
		}
		if above == filepath.Dir(above) {
			return slices.Compact(names)
		}
	}
}

func (e extent) overlaps(other extent) bool {
	if e.server != other.server || e.homeOf != other.homeOf && e.homeOf != "" && other.homeOf != "" {
		return false
	}
	holds := func(a, b string) bool { return strings.HasPrefix(b+"/", strings.TrimSuffix(a, "/")+"/") }
	return slices.ContainsFunc(e.names, func(a string) bool {
		return slices.ContainsFunc(other.names, func(b string) bool { return holds(a, b) || holds(b, a) })
	})
}

// SharedSources returns two sources that have files in common, or nil.
func (p *Plan) SharedSources() (one, other *PlanSource) {
	for i, one := range p.Sources {
		for _, other := range p.Sources[:i] {
			if one.extent.overlaps(other.extent) {
				return other, one
			}
		}
	}
	return nil, nil
}

// checkOverlaps refuses two copies of which one could overwrite or delete the other's files, and a copy that holds a source.
func (d planReader) checkOverlaps(p *Plan) {
	type copyOf struct {
		source, location string
		extent           extent
	}
	var copies []copyOf
	for _, source := range p.Sources {
		source.extent = d.extentOf(source.Location)
	}
	for _, source := range p.Sources {
		for _, site := range source.Sites {
			for _, destination := range site.Destinations {
				at, k := Below(destination, source.Into), key{"sites", site.Name, "destinations"}
				extent := d.extentOf(at)
				for _, other := range copies {
					if other.source != source.Name {
						k = key{"sources", source.Name, "into"}
					}
					if extent.overlaps(other.extent) {
						d.refuse(k, fmt.Sprintf("the copy at %s overlaps that of %s at %s", at, other.source, other.location), "give each a directory of its own")
					}
				}
				for _, other := range p.Sources {
					if extent.overlaps(other.extent) {
						d.refuse(key{"sites", site.Name, "destinations"}, fmt.Sprintf("the copy at %s overlaps the source %s", at, other.Name), "choose a destination outside it")
					}
				}
				copies = append(copies, copyOf{source.Name, at, extent})
			}
		}
	}
}
