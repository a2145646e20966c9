package posix

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// scanner walks breadth first, so that neither a deep tree nor a wide one costs
// descriptors or memory.
type scanner struct {
	*Source
	emit func(*storage.Info) error
	// queue holds the directories to read: a path, a NUL and, when symlinks
	// are followed, the ids of the directories that led there.
	queue spill.Log
	next  int64
	// owners are those of the staged files that a cleaning meets. Their leases were last looked for in leasesFoundIn.
	owners        owners
	leasesFoundIn storage.FileID
	// findingLeases guards leasesFoundIn, as a directory's names are looked at side by side.
	findingLeases sync.Mutex
}

// Scan calls emit for each entry, a directory before what it holds, and gives
// the items away. What cannot be read is an Unreadable entry, which may repeat
// the path of another entry.
func (s *Source) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	scan := &scanner{Source: s, emit: emit}
	defer scan.queue.Close()
	var err error
	if s.selection != nil {
		err = scan.selected()
	} else {
		err = scan.tops()
	}
	if err != nil {
		return err
	}
	return scan.drain()
}

func (s *scanner) tops() error {
	for i := range s.operands {
		op := &s.operands[i]
		var err error
		switch first := s.byName[op.name]; {
		case s.filter.Excludes(op.name, op.isDir):
		case first == op:
			err = s.found(s.statNamed(op.name), nil)
		case first.id != op.id:
			err = s.emit(unreadable(op.name, "", &job.Error{
				Cause:  "two sources map to this name, so " + first.path + " was copied and " + op.path + " was not",
				Remedy: "copy them to different directories",
			}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// found emits an entry, or queues a directory, which is emitted once it is known to be readable.
func (s *scanner) found(item *storage.Info, above []byte) error {
	if item.Kind != job.Dir || item.Leftover != 0 || (!s.spec.Recursive && item.Path != ".") {
		return s.emit(item)
	}
	if s.spec.Follow {
		id := item.ID.Append(nil)
		for ancestor := range slices.Chunk(above, len(id)) {
			if bytes.Equal(ancestor, id) {
				return s.emit(unreadable(item.Path, "", &job.Error{
					Cause:  "following symlinks leads back to a directory above this one",
					Remedy: "exclude it, or copy links as links by leaving out -L",
				}))
			}
		}
		above = slices.Concat(above, id)
	}
	_, err := s.queue.Append(slices.Concat([]byte(item.Path), []byte{0}, above))
	return err
}

func (s *scanner) drain() error {
	for {
		record, next, err := s.queue.At(s.next)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		s.next = next
		path, above, _ := bytes.Cut(record, []byte{0})
		if err := s.readDir(string(path), bytes.Clone(above)); err != nil {
			return err
		}
	}
}

func (s *scanner) readDir(path string, above []byte) error {
	dir, err := s.dirs.get(path)
	if err != nil {
		return s.emit(unreadable(path, "read the directory", err))
	}
	defer s.dirs.put(dir)
	listing, err := openListing(dir.fd)
	if err != nil {
		return s.emit(unreadable(path, "read the directory", err))
	}
	defer listing.Close()
	self := s.describeDir(dir)
	if self.Kind != job.Dir {
		return s.emit(self)
	}
	if err := s.emit(self); err != nil {
		return err
	}
	for {
		names, err := readNames(listing)
		if err != nil {
			return s.emit(unreadable(path, "read the directory", err))
		}
		if len(names) == 0 {
			return nil
		}
		children := make([]*storage.Info, len(names))
		async.Each(len(names), s.class.metadataParallelism(), func(i int) { children[i] = s.child(dir, names[i]) })
		for _, child := range children {
			if child == nil {
				continue
			}
			if err := s.found(child, above); err != nil {
				return err
			}
		}
	}
}

func (s *Source) describeDir(dir *directory) *storage.Info {
	item, err := statOpen(dir.fd)
	if err == nil {
		err = s.accounts.addExtra(&item, s.spec.Preserve, func() (int, error) { return openAt(dir.fd, ".", forReading, 0) })
	}
	if err != nil {
		return unreadable(dir.path, "read the directory", err)
	}
	item.Path = dir.path
	return &item
}

// child describes a name in a directory, or returns nil if it is not part of the job.
func (s *scanner) child(dir *directory, name string) *storage.Info {
	if owner, staged := parseStagingName(dir.id, name); staged && s.spec.Clean {
		return s.leftover(dir, name, owner)
	} else if staged {
		return nil
	}
	path := job.Join(dir.path, name)
	item, err := s.look(dir, name)
	if s.excludes(path, item) {
		return nil
	}
	if err == nil && len(path) > job.MaxPath {
		path, err = dir.path, unix.ENAMETOOLONG
	}
	if err == nil && (item.Kind != job.Dir || !s.spec.Recursive) {
		err = s.accounts.addExtra(item, s.spec.Preserve, func() (int, error) { return s.openFile(dir, name) })
	}
	if isAny(err, unix.ENOENT) {
		return nil // removed since the directory was read, as it might have been just before
	} else if err != nil {
		return unreadable(path, "read", err)
	}
	item.Path = path
	return item
}

// excludes applies the filter. A name that could not be looked at may be of
// either kind, and must be reported if the job would take either.
func (s *scanner) excludes(path string, item *storage.Info) bool {
	if item == nil || item.Kind == job.Unreadable {
		return s.filter.Excludes(path, true) && s.filter.Excludes(path, false)
	}
	return s.filter.Excludes(path, item.Kind == job.Dir)
}

// reach is how a directory above a selected path takes part in the scan.
type reach uint64

const (
	passed   reach = iota // listed as Partial
	whole                 // selected itself, so everything below comes anyway
	excluded              // with everything below
	broken
)

// selected lists the paths of a --files-from list, behind the directories that lead to them.
func (s *scanner) selected() error {
	var reached spill.Table
	defer reached.Close()
	if _, err := s.reach(&reached, "."); err != nil {
		return err
	}
	return s.selection.Each(func(path string) error {
		if path == "." {
			return s.listedDir(&reached, path)
		}
		parent, _ := job.Split(path)
		above, err := s.reach(&reached, parent)
		if err != nil || above == excluded {
			return err
		}
		item := s.statNamed(path)
		switch {
		case s.excludes(path, item):
			return nil
		case item.Kind == job.Unreadable:
			return s.emit(item)
		case above == broken:
			return s.emit(unreadable(path, "read its directory", unix.EACCES))
		case above == whole:
			return nil
		case item.Kind == job.Dir:
			return s.listedDir(&reached, path)
		}
		return s.emit(item)
	})
}

var errNotEntered = errors.New("it could not be opened when the list led there")

// listedDir fails a directory that reach has given up, now or for an earlier path.
func (s *scanner) listedDir(reached *spill.Table, path string) error {
	result, err := s.reach(reached, path)
	if err == nil && result == broken {
		return s.emit(unreadable(path, "read the directory", errNotEntered))
	}
	return err
}

// reach lists a directory and those above it, unless that has been done.
func (s *scanner) reach(reached *spill.Table, path string) (reach, error) {
	if known, ok, err := reached.Get(path); ok || err != nil {
		return reach(known[0]), err
	}
	result := passed
	var err error
	if path != "." {
		parent, _ := job.Split(path)
		if result, err = s.reach(reached, parent); err != nil {
			return 0, err
		}
	}
	if result <= whole && s.filter.Excludes(path, true) {
		result = excluded
	} else if result == passed {
		if result, err = s.enter(path); err != nil {
			return 0, err
		}
	}
	return result, reached.Put(path, spill.Value{uint64(result)})
}

func (s *scanner) enter(path string) (reach, error) {
	standing, err := s.selection.Lookup(path)
	if err != nil {
		return 0, err
	}
	item := s.Stat(context.TODO(), path)
	if item.Kind == job.Dir && standing == filter.Listed && s.spec.Recursive {
		return whole, s.found(item, nil)
	}
	if item.Kind == job.Unreadable && standing == filter.Listed {
		return broken, nil // it is named in its turn, and must not pass for Partial
	}
	if item.Kind == job.Symlink && standing != filter.Listed {
		s.passable.Store(path, true)
	}
	if s.dirs.with(path, func(dir *directory) error { item = s.describeDir(dir); return nil }) != nil {
		return broken, nil // each selected path below it is named as it fails
	}
	if item.Kind != job.Dir {
		return broken, s.emit(item)
	}
	item.Partial = true
	return passed, s.emit(item)
}
