package posix

import (
	"path"
	"strings"
	"sync"

	"haul/fileset"
	"haul/internal/storage"
)

// OfflineRules say what trees do about offline files. The functions may be nil, and are never called concurrently.
type OfflineRules struct {
	// Moved picks the files that may be read after all, because the job has moved them.
	Moved func(inside string) bool
	// Unread is told of the first file that was not read.
	Unread func(inside string)
}

// offlineGuard keeps trees from recalling files. The zero value lets them.
type offlineGuard struct {
	enabled bool

	mu    sync.Mutex
	rules OfflineRules
	told  bool
}

// SpareOffline makes each read of an offline file fail with fileset.ErrOffline. Call it before the first Open.
func (g *offlineGuard) SpareOffline(rules OfflineRules) { g.enabled, g.rules = true, rules }

// spares reports whether a file must be left unread.
func (g *offlineGuard) spares(inside string, item *storage.Info) bool {
	if !g.enabled || !item.Offline || looksStaged(path.Base(inside)) {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rules.Moved == nil || !g.rules.Moved(inside)
}

// looksStaged is true for the data that a job has just written, of which storage may not have counted the blocks yet.
func looksStaged(name string) bool {
	return strings.HasPrefix(name, ".haul-") && strings.HasSuffix(name, dataSuffix)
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

// offlineRules tell the user that the order of a set's files cannot be kept where its root is on tape.
func (d *Dest) offlineRules() OfflineRules {
	return OfflineRules{Unread: func(inside string) {
		d.noticeOnce("offline", inside, "offline files at the destination, such as this one, are not recalled to see whether they are roots of sets, "+
			"so one that is may stand over members of two versions until it is replaced; to prevent that, recall the roots first")
	}}
}
