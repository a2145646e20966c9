package search

import (
	"path"
	"sync"

	"github.com/zeebo/xxh3"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
)

// maxNonRoots bounds what a process remembers, at about 20 MB.
const maxNonRoots = 1 << 20

// nonRoots holds the versions of files that are no roots, so that a watch opens each once and not in every pass.
var nonRoots struct {
	sync.Mutex
	versions map[uint64]struct{}
}

// MayBeRoot is false only for a file that has been read, and names no other file.
func MayBeRoot(tree storage.SetTree, file string, item *storage.Info) bool {
	name := path.Base(file)
	key := xxh3.HashStringSeed(name, item.Version())
	nonRoots.Lock()
	_, known := nonRoots.versions[key]
	nonRoots.Unlock()
	if known {
		return false
	}
	final := item.Final() // This is asked before reading, since a change within the same clock tick could follow the read.
	contents, err := tree.Open(file)
	if err != nil {
		return true
	}
	defer contents.Close()
	if isRoot, err := fileset.Inspect(name, contents); isRoot || err != nil {
		return true
	}
	nonRoots.Lock()
	defer nonRoots.Unlock()
	if nonRoots.versions == nil {
		nonRoots.versions = make(map[uint64]struct{})
	}
	if final && len(nonRoots.versions) < maxNonRoots {
		nonRoots.versions[key] = struct{}{}
	}
	return false
}

// IsWorthReading is MayBeRoot for a name that is not the command's own, and need not be a file.
// A symlink or a file on tape is judged by its name.
func IsWorthReading(tree storage.SetTree, name string) bool {
	item, err := tree.Lstat(name)
	switch {
	case err != nil:
		return false
	case item.Kind != job.File || item.Offline:
		return fileset.NamedLikeRoot(path.Base(name))
	}
	return MayBeRoot(tree, name, item)
}
