package posix

import (
	"path"
	"strings"
	"sync"

	"haul/fileset"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// offlineGuard keeps trees from recalling files from tape. The zero value lets them.
type offlineGuard struct {
	// rules is nil if offline files are read like others.
	rules *storage.OfflineRules

	mu       sync.Mutex
	reported bool
}

// leavesUnread reports whether a file must be left unread.
func (g *offlineGuard) leavesUnread(inside string, info *storage.Info) bool {
	if g.rules == nil || !info.Offline || looksStaged(path.Base(inside)) {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rules.Moved == nil || !g.rules.Moved(inside)
}

// looksStaged is true for data that a job has just written. It can look offline because the storage has not counted its blocks yet.
func looksStaged(name string) bool {
	return strings.HasPrefix(name, staging.Prefix) && staging.IsData(name)
}

// offlineFile stands in for a file on tape. It has that file's size and version, and each read of it fails.
type offlineFile struct {
	guard *offlineGuard
	info  *storage.Info
}

func (f offlineFile) Size() int64     { return f.info.Size }
func (f offlineFile) Version() uint64 { return f.info.Version() }
func (f offlineFile) Close() error    { return nil }

func (f offlineFile) ReadAt([]byte, int64) (int, error) {
	g := f.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.reported && g.rules.Unread != nil {
		g.reported = true
		g.rules.Unread(f.info.Path)
	}
	return 0, fileset.ErrOffline
}
