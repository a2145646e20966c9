package swap

import (
	"cmp"
	"encoding/binary"
	"path"
	"sync"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/wire"
)

// listedFiles remembers which version of each file and symlink the job copies or finds equal,
// so that a root's members can be checked long after they have left the list window.
// It is safe for concurrent use.
type listedFiles struct {
	mu sync.Mutex
	// index maps a path to its attempt's id, and to the offset of its version in versions.
	index    spill.LazyTable
	versions spill.Log
	// rootDirs has the directories with a root or a file that is named like one.
	rootDirs    spill.Table
	anySymlinks bool
	// first has the first attempts, one more than maxFilesForEarly at most. anyRoots says that rootDirs is not empty.
	first    []wire.Attempt
	anyRoots bool
}

// listedFile is the last attempt at a path that the receiver has accepted.
type listedFile struct {
	id uint64
	// retried says that the file changed at the source after the scan had seen it.
	retried bool
	// linked says that the file has several names at the source.
	linked  bool
	kind    job.Kind
	size    int64
	modTime job.Time
	target  string
}

// The flags of a record.
const listedRetried, listedLinked = 1, 2

// listedHeaderSize is the size of a record's flags, kind, size and time. A symlink's text follows them.
const listedHeaderSize = 2 + 3*8

func (l *listedFiles) close() {
	l.index.Close()
	l.versions.Close()
	l.rootDirs.Close()
}

// add is called for each attempt at a file or symlink, before it is compared.
func (l *listedFiles) add(f *engine.File) error {
	e := &f.Entry
	if mayBeRoot(e) {
		if err := l.noteRoot(e.Path); err != nil {
			return err
		}
	}
	var room [listedHeaderSize]byte
	record := append(room[:0], 0, byte(e.Kind))
	if f.Retried {
		record[0] |= listedRetried
	}
	if e.Linked {
		record[0] |= listedLinked
	}
	for _, number := range [...]int64{e.Size, e.ModTime.Sec, e.ModTime.Nsec} {
		record = binary.BigEndian.AppendUint64(record, uint64(number))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.anySymlinks = l.anySymlinks || e.Kind == job.Symlink
	if len(l.first) <= maxFilesForEarly {
		l.first = append(l.first, wire.Attempt{ID: f.ID, Path: e.Path})
	}
	offset, err := l.versions.Append(append(record, e.Target...))
	return cmp.Or(err, l.index.Put(e.Path, spill.Value{f.ID, uint64(offset)}))
}

func (l *listedFiles) get(path string) (file listedFile, found bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	value, found, err := l.index.Get(path)
	if !found || err != nil {
		return file, false, err
	}
	record, _, err := l.versions.At(int64(value[1]))
	if err != nil {
		return file, false, err
	}
	number := func(i int) int64 { return int64(binary.BigEndian.Uint64(record[2+8*i:])) }
	return listedFile{
		id: value[0], retried: record[0]&listedRetried != 0, linked: record[0]&listedLinked != 0, kind: job.Kind(record[1]),
		size: number(0), modTime: job.Time{Sec: number(1), Nsec: number(2)}, target: string(record[listedHeaderSize:]),
	}, true, nil
}

// noteRoot records that a path is a root, or may be one.
func (l *listedFiles) noteRoot(path string) error {
	dir, _ := job.Split(path)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.anyRoots = true
	return l.rootDirs.Put(dir, spill.Value{})
}

// allIfFew returns all attempts so far, or none if they are many or no root is likely among them. The caller must not change them.
func (l *listedFiles) allIfFew() (all []wire.Attempt, few bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	few = len(l.first) <= maxFilesForEarly
	if few && l.anyRoots {
		all = l.first
	}
	return all, few
}

// rootDirsAbove returns the directories that hold a path, directly or not, and may hold a root too.
func (l *listedFiles) rootDirsAbove(path string) (dirs []string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err = l.rootDirs.Above(path, func(dir string, _ spill.Value) { dirs = append(dirs, dir) })
	return dirs, err
}

// splitNearRoots separates the files that lie at or below a directory which may have a root from the others.
func (l *listedFiles) splitNearRoots(files []*engine.File) (near, others []*engine.File, err error) {
	var lastDir string
	var above []string
	for _, f := range files {
		if dir, _ := job.Split(f.Entry.Path); dir != lastDir {
			lastDir = dir
			above, err = l.rootDirsAbove(f.Entry.Path)
		}
		switch {
		case err != nil:
			return nil, nil, err
		case len(above) > 0:
			near = append(near, f)
		default:
			others = append(others, f)
		}
	}
	return near, others, nil
}

// resolve follows a path through the symlinks that the job has listed. See resolveSymlinks.
func (l *listedFiles) resolve(name string) ([]string, error) {
	l.mu.Lock()
	plain := !l.anySymlinks
	l.mu.Unlock()
	if plain {
		return []string{name}, nil
	}
	return resolveSymlinks(name, func(prefix string) (string, error) {
		file, _, err := l.get(prefix)
		return file.target, err
	})
}

// resolveSymlinks returns the symlinks on the way to a file, and last the path that has its contents.
// It stops at a symlink that leaves the tree or loops. targetOf is empty for what is no symlink.
func resolveSymlinks(name string, targetOf func(prefix string) (string, error)) (hops []string, err error) {
	const maxSymlinks = 40
	for end := 1; end <= len(name) && len(hops) < maxSymlinks; end++ {
		if end < len(name) && name[end] != '/' {
			continue
		}
		link := name[:end]
		target, err := targetOf(link)
		if err != nil {
			return nil, err
		}
		if target == "" {
			continue
		}
		next := path.Join(path.Dir(link), target, name[end:])
		if path.IsAbs(target) || !job.ValidPath(next) {
			break
		}
		hops, name, end = append(hops, link), next, 0
	}
	return append(hops, name), nil
}
