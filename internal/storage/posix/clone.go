package posix

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// cloner is a storage.Cloner. It is safe for concurrent use.
type cloner struct {
	stager *stager
	// routes maps a cloneRoute to its cloneSupport.
	routes sync.Map
}

// cloneRoute is the devices of a source's file and of its copy.
type cloneRoute struct{ from, to uint64 }

// cloneSupport is what is known of one route.
type cloneSupport struct {
	works atomic.Bool
	// mu guards refused. It is held for each attempt until one has worked, so that the route is refused only once.
	mu      sync.Mutex
	refused bool
}

func (c *cloner) Clone(ctx context.Context, e *job.Entry, source storage.Opener, file *storage.Info) storage.Writer {
	support := c.supportFor(e, file)
	if support == nil {
		return nil
	}
	if support.works.Load() {
		cloned, _ := c.clone(ctx, e, source, file)
		return cloned
	}
	support.mu.Lock()
	defer support.mu.Unlock()
	if support.refused {
		return nil
	}
	cloned, refused := c.clone(ctx, e, source, file)
	support.refused = refused
	support.works.Store(cloned != nil)
	return cloned
}

// supportFor returns nil if the copy will lie on a type of file system that is not asked for clones.
func (c *cloner) supportFor(e *job.Entry, file *storage.Info) (support *cloneSupport) {
	_ = c.stager.tree.at(e.Path, func(dir *directory, _ string) error { // The copy meets the same failure, and reports it.
		if c.stager.syncer.volumeOf(dir).clones {
			known, _ := c.routes.LoadOrStore(cloneRoute{from: file.ID.Device, to: dir.id.Device}, new(cloneSupport))
			support = known.(*cloneSupport)
		}
		return nil
	})
	return support
}

// clone reports whether a failure holds for all the files of that route.
func (c *cloner) clone(ctx context.Context, e *job.Entry, source storage.Opener, file *storage.Info) (_ storage.Writer, refused bool) {
	reader, err := source.Open(ctx, file)
	if err != nil {
		return nil, false
	}
	defer reader.Close()
	from, isFile := reader.(*fileReader)
	if !isFile {
		return nil, true
	}
	// This checks the version, and recalls a file in whose place a tape system has left a hole.
	if _, err := from.DataIn(ranges.Range{End: file.Size}); err != nil {
		return nil, false
	}
	to, err := c.stager.createEmpty(e)
	if err != nil {
		return nil, false
	}
	refused, err = cloneInto(to, from)
	if err != nil {
		to.Discard()
		return nil, refused
	}
	to.noteDirectData(0, e.Size)
	return to, false
}

// cloneInto checks the version afterwards, as a read does.
func cloneInto(to *stagedFile, from *fileReader) (refused bool, err error) {
	err = cloneFile(from.fd, to.fd)
	// EINVAL is no refusal. It concerns one file, such as one that Btrfs keeps without checksums.
	refused = isErrno(err, unix.EXDEV, unix.EOPNOTSUPP, unix.ENOTTY, unix.ENOSYS)
	return refused, from.checkVersion(err, from.current.stat)
}
