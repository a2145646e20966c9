package config

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"haul/internal/filter"
)

// Locator parses a location.
type Locator func(text string) (Place, error)

// Place is a location in its parts. A local one has only a Path.
type Place struct {
	// Display is the form in which the location is shown.
	Display string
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

// footprint is what this host can tell about where a directory lies. It serves to detect overlaps.
type footprint struct {
	server, homeOf string
	// names are absolute and clean.
	names []string
}

// anyHome stands for a home directory whose path only its host knows.
const anyHome = "/~/~"

// footprintOf requires a location that has been checked.
func (d planReader) footprintOf(location string) footprint {
	at, _ := d.locate(location)
	if at.Server == "" {
		return footprint{names: physicalPaths(at.Path)}
	} else if path.IsAbs(at.Path) {
		return footprint{server: at.Server, names: []string{path.Clean(at.Path)}}
	}
	return footprint{at.Server, at.User, []string{path.Join(anyHome, at.Path)}}
}

// physicalPaths returns the directory's path with each leading part of it resolved in turn. The paths through symlinks
// count too, since a copy that holds such a link could delete it.
func physicalPaths(dir string) (names []string) {
	for above := dir; ; above = filepath.Dir(above) {
		if physical, err := filepath.EvalSymlinks(above); err == nil {
			names = append(names, filepath.Join(physical, strings.TrimPrefix(dir, above)))
		}
		if above == filepath.Dir(above) {
			return slices.Compact(names)
		}
	}
}

func (e footprint) overlaps(other footprint) bool {
	if e.server != other.server || e.homeOf != other.homeOf && e.homeOf != "" && other.homeOf != "" {
		return false
	}
	return slices.ContainsFunc(e.names, func(a string) bool {
		return slices.ContainsFunc(other.names, func(b string) bool { return holds(a, b) || holds(b, a) })
	})
}

// holds reports whether a path is a directory's own, or lies below it.
func holds(dir, path string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// excludes reports whether a copy overlaps the source only by lying in a directory that the source's rules exclude.
func (s *PlanSource) excludes(copied footprint) bool {
	rules, err := filter.Compile(s.Rules)
	if err != nil || len(s.Roots) > 0 { // A root may name a member anywhere.
		return false
	}
	for _, top := range s.footprint.names {
		for _, dir := range copied.names {
			below := strings.TrimPrefix(strings.TrimPrefix(dir, top), "/")
			if holds(dir, top) || holds(top, dir) && !rules.ExcludesBelow(".", below, true) {
				return false
			}
		}
	}
	return true
}

// SharedSources returns two sources that have files in common, or nil.
func (p *Plan) SharedSources() (one, other *PlanSource) {
	for i, one := range p.Sources {
		for _, other := range p.Sources[:i] {
			if one.footprint.overlaps(other.footprint) {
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
		footprint        footprint
	}
	var copies []copyOf
	for _, source := range p.Sources {
		source.footprint = d.footprintOf(source.Location)
	}
	for _, source := range p.Sources {
		for _, site := range source.Sites {
			for _, destination := range site.Destinations {
				at, k := Below(destination, source.Into), key{"sites", site.Name, "destinations"}
				footprint := d.footprintOf(at)
				for _, other := range copies {
					if other.source != source.Name {
						k = key{"sources", source.Name, "into"}
					}
					if footprint.overlaps(other.footprint) {
						d.refuse(k, fmt.Sprintf("the copy at %s overlaps that of %s at %s", at, other.source, other.location), "give each a directory of its own")
					}
				}
				for _, other := range p.Sources {
					if footprint.overlaps(other.footprint) && (other != source || !source.excludes(footprint)) {
						d.refuse(key{"sites", site.Name, "destinations"}, fmt.Sprintf("the copy at %s overlaps the source %s", at, other.Name), "choose a destination outside it")
					}
				}
				copies = append(copies, copyOf{source.Name, at, footprint})
			}
		}
	}
}
