package posix

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// scanner is the storage.Lister of one scan. It opens one directory at a time, and looks up the names in it side by side.
type scanner struct {
	*Source
	// owners are those of the staged files that `haul clean` meets. Their leases were last looked for in leasesFoundIn.
	owners        owners
	leasesFoundIn storage.FileID
	// findingLeases guards leasesFoundIn.
	findingLeases sync.Mutex
}

// Scan implements storage.Source.
func (s *Source) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return s.walk.Run(ctx, &scanner{Source: s}, emit)
}

// StatNamed fails a device, socket or pipe, which a scan would merely skip, unless the job takes it.
func (s *scanner) StatNamed(ctx context.Context, path string) storage.Node {
	if refusal := s.refusals[s.walk.Named(path)]; refusal != nil {
		return s.nodeOf(storage.Unreadable(path, refusal))
	}
	info := s.Stat(ctx, path)
	if info.Kind == job.Special && s.readsFiles() && !s.passesSpecial(info) {
		info = storage.Unreadable(path, storage.ErrNamedSpecial)
	}
	return s.nodeOf(info)
}

// nodeOf gives a directory a key only if symlinks are followed, since there can be no loop otherwise.
func (s *scanner) nodeOf(info *storage.Info) storage.Node {
	node := storage.Node{Info: info}
	if s.spec.Follow && info.Kind == job.Dir {
		node.Keys = []string{info.Identity()}
	}
	return node
}

func (s *scanner) Enter(ctx context.Context, path string, listed bool) *storage.Info {
	if !listed && s.Stat(ctx, path).Kind == job.Symlink && s.export.checkFollows(s.operandOf(path)) == nil {
		s.followedLinks.Store(path, true)
	}
	dir, err := s.dirs.get(path)
	if err != nil {
		return nil
	}
	defer s.dirs.put(dir)
	return s.describeDir(dir)
}

func (s *scanner) OpenDir(_ context.Context, path string, _ []byte) storage.DirReader {
	return scannedDir{s, path}
}

// scannedDir holds nothing open outside Read.
type scannedDir struct {
	scanner *scanner
	path    string
}

func (scannedDir) Close() {}

func (d scannedDir) Read(visit func(storage.Node) error) error {
	s := d.scanner
	fail := func(err error) error { return visit(storage.Node{Info: unreadable(d.path, "read the directory", err)}) }
	dir, err := s.dirs.get(d.path)
	if err != nil {
		return fail(err)
	}
	defer s.dirs.put(dir)
	listing, err := openListing(dir.fd, ".")
	if err != nil {
		return fail(err)
	}
	defer listing.Close()
	self := s.describeDir(dir)
	if err := visit(storage.Node{Info: self}); err != nil || self.Kind != job.Dir {
		return err
	}
	for names := range listing.batches {
		children := make([]*storage.Info, len(names))
		async.Each(len(names), s.class.metadataParallelism(), func(i int) { children[i] = s.child(dir, names[i]) })
		for _, child := range children {
			if child == nil {
				continue
			}
			if err := visit(s.nodeOf(child)); err != nil {
				return err
			}
		}
	}
	if listing.err != nil {
		return fail(listing.err)
	}
	return nil
}

func (s *scanner) describeDir(dir *directory) *storage.Info {
	info, err := statOpen(dir.fd)
	if err == nil {
		err = s.accounts.addMetadata(&info, s.spec.Preserve, func() (int, error) { return openAt(dir.fd, ".", forReading, 0) })
	}
	if err != nil {
		return unreadable(dir.path, "read the directory", err)
	}
	info.Path = dir.path
	return &info
}

// child describes a name in a directory, or returns nil if it is not part of the job.
func (s *scanner) child(dir *directory, name string) *storage.Info {
	if staging.IsName(dir.id, name) {
		if s.spec.Clean {
			return s.leftover(dir, name)
		}
		return nil
	}
	path := job.Join(dir.path, name)
	info, err := s.look(dir, name)
	kind := job.Unreadable
	if info != nil {
		kind = info.Kind
	}
	if s.walk.Excludes(path, kind) {
		return nil
	}
	if err == nil && len(path) > job.MaxPath {
		path, err = dir.path, unix.ENAMETOOLONG
	}
	if err == nil && (info.Kind != job.Dir || !s.spec.Recursive) {
		err = s.accounts.addMetadata(info, s.spec.Preserve, func() (int, error) { return s.openFile(dir, name) })
	}
	if isErrno(err, unix.ENOENT) {
		return nil // It has been removed since the directory was read.
	} else if err != nil {
		return unreadable(path, "read", err)
	}
	info.Path = path
	return info
}
