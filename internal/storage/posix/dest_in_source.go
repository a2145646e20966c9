package posix

import (
	"path"
	"slices"
	"strings"

	"haul/internal/filter"
	"haul/internal/job"
)

// writtenDir is a directory that a job writes, which may not exist yet.
type writtenDir struct {
	// fd is the nearest directory that exists, and path leads to it.
	fd   int
	path string
	// missing are the names that follow fd.
	missing []string
}

// readerOf returns the index of an operand whose scan would come to a directory, or -1. A directory may lie in an
// operand if the scan stops short of it. This goes by inode numbers and names. Markers find the other routes, such as symlinks.
func (t *destTree) readerOf(dir writtenDir, origins []job.Origin) (int, error) {
	rules, err := filter.Compile(t.spec.Rules)
	if err != nil {
		return 0, err
	}
	above := lineage(t.spec.ID, dir.fd)
	for i, origin := range origins {
		if len(origin.Lineage) == 0 {
			continue
		}
		depth := slices.Index(above, origin.Lineage[0])
		if depth >= 0 && (t.spec.Sets != nil || rules.Takes(t.spec, i, origin) && t.scanReaches(dir, i, depth, rules)) {
			return i, nil
		}
	}
	return -1, nil
}

// scanReaches is readerOf for operand i, which lies depth levels above dir.fd.
func (t *destTree) scanReaches(dir writtenDir, i, depth int, rules *filter.Filter) bool {
	switch reach := t.spec.ReachOf(i); {
	case depth+len(dir.missing) == 0:
		return reach >= job.Children
	case reach < job.Subtree:
		return false
	case t.spec.OneFileSystem && !t.spec.Selected && crossesMount(dir.fd, depth): // A list may name a path beyond the mount.
		return false
	}
	names := strings.Split(newLocator(t.export, nil).resolveDir(dir.path+"/."), "/")
	if depth >= len(names) || slices.Contains(dir.missing, "..") {
		return true
	}
	below := path.Join(slices.Concat(names[len(names)-depth:], dir.missing)...)
	return !rules.ExcludesBelow(t.spec.TopName(i, true), below, true)
}

// crossesMount reports whether the way from a directory up so many levels leaves its file system.
func crossesMount(dir, levels int) bool {
	var devices []uint64
	for _, id := range ancestors(dir) {
		devices = append(devices, id.Device)
		if len(devices) > levels {
			break
		}
	}
	return len(slices.Compact(devices)) > 1
}

func withoutLastNames(operand string, count int) string {
	for range count {
		operand, _ = splitOperand(operand)
	}
	return operand
}
