package sets

import (
	"path"
	"sync"

	"github.com/zeebo/xxh3"

	"haul/fileset"
	"haul/internal/storage"
)

// maxPlain bounds what a process remembers, at about 20 MB.
const maxPlain = 1 << 20

// plain holds the versions of files that are no roots, so that a watch opens each once and not in every pass.
var plain struct {
	sync.Mutex
	versions map[uint64]struct{}
}

// mayBeRoot is false for a file that has been read, and names no other.
func (s set) mayBeRoot(item *storage.Info) bool {
	name := path.Base(s.root)
	key := xxh3.HashStringSeed(name, item.Version())
	plain.Lock()
	_, known := plain.versions[key]
	plain.Unlock()
	if known {
		return false
	}
	final := item.Final() // before the reading, which a change within the same tick could follow
	file, err := s.tree.Open(s.root)
	if err != nil {
		return true
	}
	defer file.Close()
	if isRoot, err := fileset.Inspect(name, file); isRoot || err != nil {
		return true
	}
	plain.Lock()
	defer plain.Unlock()
	if plain.versions == nil {
		plain.versions = make(map[uint64]struct{})
	}
	if final && len(plain.versions) < maxPlain {
		plain.versions[key] = struct{}{}
	}
	return false
}
