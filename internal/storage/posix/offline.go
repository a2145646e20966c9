package posix

import (
	"path"
	"strings"
	"sync"

	"haul/fileset"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// offlineGuard keeps trees from recalling files. The zero value lets them.
type offlineGuard struct {
	// rules is nil if offline files are read like others.
	rules *storage.OfflineRules

	mu   sync.Mutex
	told bool
}

// spares reports whether a file must be left unread.
func (g *offlineGuard) spares(inside string, item *storage.Info) bool {
	if g.rules == nil || !item.Offline || looksStaged(path.Base(inside)) {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rules.Moved == nil || !g.rules.Moved(inside)
}

// looksStaged is true for the data that a job has just written, of which storage may not have counted the blocks yet.
func looksStaged(name string) bool {
	return strings.HasPrefix(name, staging.Prefix) && staging.IsData(name)
}

// standIn returns a file that has the size and version of one that is spared, and no contents.
func (g *offlineGuard) standIn(item *storage.Info) fileset.File { return offlineFile{g, item} }

type offlineFile struct {
	guard *offlineGuard
	item  *storage.Info
}

func (f offlineFile) Size() int64     { return f.item.Size }
func (f offlineFile) Version() uint64 { return f.item.Version() }
func (f offlineFile) Close() error    { return nil }

func (f offlineFile) ReadAt([]byte, int64) (int, error) {
	g := f.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.told && g.rules.Unread != nil {
		g.told = true
		g.rules.Unread(f.item.Path)
	}
	return 0, fileset.ErrOffline
}
