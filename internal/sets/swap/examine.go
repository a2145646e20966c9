package swap

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// examiner looks into files at the destination, to see which are roots. It is safe for concurrent use.
type examiner struct {
	env  *engine.Receiving
	tree storage.Tree

	mu sync.Mutex
	// nonRoots has the version of each file that was opened and found to be no root. If the table fails, a file is only opened again.
	nonRoots spill.Table
}

func (e *examiner) close() { e.nonRoots.Close() }

// isRoot opens a file, unless that version of it has proved to be no root.
func (e *examiner) isRoot(ctx context.Context, path string) bool {
	item, err := e.tree.Lstat(path)
	if err != nil || item.Kind == job.Dir || item.Kind == job.File && item.Size == 0 {
		return false
	}
	version := spill.Value{item.Version()}
	e.mu.Lock()
	known, _, _ := e.nonRoots.Get(path)
	e.mu.Unlock()
	if known == version {
		return false
	}
	file, err := e.open(ctx, path, item)
	if err != nil {
		return false
	}
	defer file.Close()
	if _, name := job.Split(path); fileset.IsRoot(name, file) {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	_ = e.nonRoots.Put(path, version)
	return false
}

var errTooCostly = errors.New("the file is costly to open, and is not named like a root")

// open reads a file at the source if that is cheaper, and the source has the same version.
// Where each file costs a transfer, only one that is named like a root is opened. For such a one on tape, the tree gives a notice.
func (e *examiner) open(ctx context.Context, path string, item *storage.Info) (fileset.File, error) {
	if e.env.Originals != nil && item.Kind == job.File {
		original := e.env.Originals(ctx, &job.Entry{Path: path, Size: item.Size, ModTime: item.ModTime})
		if original != nil {
			return originalFile{io.NewSectionReader(original, 0, item.Size), original}, nil
		}
	}
	if _, name := job.Split(path); (item.Offline || e.env.Dest.Caps().SlowOpen) && !fileset.NamedLikeRoot(name) {
		return nil, errTooCostly
	}
	return e.tree.Open(path)
}

// originalFile is the source's version of a file, as a fileset.File.
type originalFile struct {
	*io.SectionReader
	reader storage.Reader
}

func (f originalFile) Close() error {
	f.reader.Close()
	return nil
}

var errReached = errors.New("the root names a file elsewhere")

// reachesOut reports whether a file is a root with a name that leads out of its directory, by ".." or a symlink. It opens no member.
func (e *examiner) reachesOut(ctx context.Context, path string) bool {
	item, err := e.tree.Lstat(path)
	if err != nil || !e.isRoot(ctx, path) {
		return false
	}
	probe := &reachProbe{root: path, links: existingLinks{tree: e.tree}}
	probe.openRoot = func() (fileset.File, error) { return e.open(ctx, path, item) }
	// If the root is damaged, the names that can be read count.
	_, _ = fileset.Walker{Tree: probe}.Walk(ctx, path, func(fileset.Member) error {
		if probe.reached {
			return errReached
		}
		return nil
	})
	return probe.reached
}

// reachProbe is a tree that has one root and nothing else, and notes where that looks for its members. It serves one goroutine at a time.
type reachProbe struct {
	root     string
	openRoot func() (fileset.File, error)
	links    existingLinks
	reached  bool
}

func (p *reachProbe) Locate(string) (string, error) {
	p.reached = true
	return "", fileset.ErrOutside
}

func (p *reachProbe) Open(path string) (fileset.File, error) {
	if path == p.root {
		return p.openRoot()
	}
	p.reached = p.reached || len(p.links.resolve(path)) > 1
	return nil, fs.ErrNotExist
}

func (p *reachProbe) List(string, func(string, bool) error) error { return fs.ErrNotExist }
