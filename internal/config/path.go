package config

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// Absolute is like filepath.Abs, but resolves ".." as the kernel does: after a symlink, including one in $PWD, it
// means the parent of the link's target.
func Absolute(path string) string {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return path // which leads to the same place
		}
		path = dir + "/" + path
	}
	if i := strings.LastIndex(path+"/", "/../"); i >= 0 {
		if above, err := filepath.EvalSymlinks(path[:i+len("/..")]); err == nil {
			path = above + path[i+len("/.."):]
		}
	}
	return filepath.Clean(path)
}

// path makes a key's path absolute. A relative one starts at the physical directory of the file. An empty one stays
// empty.
func (d *document) path(k key, name string) string {
	if name == "" {
		return ""
	} else if first := name[:1]; first == "~" || first == "$" {
		d.refuse(k, first+" is not expanded in a local path", "give the whole path, or write such a name as ./"+first+"name")
	}
	if !filepath.IsAbs(name) {
		dir, _ := filepath.Split(d.file) // Dir would take ".." by its spelling
		dir = Absolute(dir)
		physical, _ := filepath.EvalSymlinks(dir)
		name = cmp.Or(physical, dir) + "/" + name
	}
	return Absolute(name)
}
