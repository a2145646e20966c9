package settle

import (
	"path"
	"sync"

	"github.com/zeebo/xxh3"

	"haul/fileset"
	"haul/internal/storage"
)

// maxNonRoots bounds what a process remembers, at about 20 MB.
const maxNonRoots = 1 << 20

// nonRoots holds the versions of files that are no roots, so that a watch opens each once and not in every pass.
var nonRoots struct {
	sync.Mutex
	versions map[uint64]struct{}
}

// mayBeRoot is false only for a file that has been read, and names no other file.
func mayBeRoot(tree storage.SetTree, file string, item *storage.Info) bool {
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
