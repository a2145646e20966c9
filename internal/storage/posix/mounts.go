package posix

import (
	"os"
	"path/filepath"
	"strings"
)

// mount is a directory of a file system, and the place where it is shown.
type mount struct {
	device string
	// root is the directory's path within its file system, and point its path on this host.
	root, point string
	// kind and options are those of the file system.
	kind    string
	options []string
}

// mountTable is the host's mounts, in the order in which they were made.
type mountTable []mount

// readMounts returns no mounts on a system that does not list them in /proc.
func readMounts() mountTable {
	text, _ := os.ReadFile("/proc/self/mountinfo")
	return parseMounts(string(text))
}

func parseMounts(text string) (table mountTable) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	for line := range strings.SplitSeq(text, "\n") {
		// A line begins with the mount's id, its parent's id, the device, the root and the mount point.
		// After a dash come the file system's kind, its source, which may be empty, and its options.
		before, after, _ := strings.Cut(line, " - ")
		own, super := strings.Split(before, " "), strings.Split(after, " ")
		if len(own) > 4 && len(super) > 2 {
			table = append(table, mount{device: own[2], root: unescape(own[3]), point: unescape(own[4]), kind: super[0], options: strings.Split(super[2], ",")})
		}
	}
	return table
}

// widerPaths returns a file's paths under the mounts that show more of its file system than its own does.
// They lead through the directories that a bind mount hides from "..". The given path has no symlinks.
// A path that is returned may lead elsewhere, if a further mount covers it.
func (t mountTable) widerPaths(path string) (paths []string) {
	var own mount
	for _, m := range t {
		if _, within := pathBelow(m.point, path); within && len(m.point) >= len(own.point) {
			own = m
		}
	}
	rest, _ := pathBelow(own.point, path)
	for _, m := range t {
		if m.device != own.device || m.root == own.root {
			continue
		}
		if hidden, wider := pathBelow(m.root, own.root); wider {
			paths = append(paths, filepath.Join(m.point, hidden, rest))
		}
	}
	return paths
}

// pathBelow returns what follows a directory in a clean path, and whether that is the directory or lies in it.
func pathBelow(dir, path string) (rest string, within bool) {
	return strings.CutPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
