package posix

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// minReserved is the least size for which space is allocated ahead.
const minReserved = 16 << 20

// reserve makes a full disk show before a large file has been sent.
func (s *space) reserve(f *stagedFile) error {
	size := f.entry.Size
	if f.entry.Sparse && size >= largeFile && f.volume.class == localStorage {
		_ = truncate(f.fd, size) // XFS allocates ahead of a file that grows, which would fill its holes. Seal reports a failure.
	}
	if size < minReserved || f.entry.Sparse {
		return nil
	}
	err := s.allocate(f.fd, f.volume, size)
	for isFull(err) && s.freedByReplacing() {
		err = s.allocate(f.fd, f.volume, size)
	}
	if !isFull(err) {
		return err
	}
	// The file takes its chance if the job's other files may yet make space for it, by being trimmed or by replacing old versions.
	attainable, _ := freeSpace(f.fd)
	if isErrno(err, unix.EDQUOT) || attainable >= size { // The free space is not what limits it.
		attainable = 0
	}
	attainable += s.reclaimable() + s.offeredTo(f.entry.Path)
	growing, _ := s.files()
	for _, other := range growing {
		attainable += other.entry.Size
	}
	if size <= attainable {
		return nil
	}
	return err
}

// allocate takes all the space for a new file, or none. It returns only errors about space.
func (s *space) allocate(fd int, v *volume, size int64) error {
	cannotFit := func() bool {
		free, known := freeSpace(fd)
		return known && !v.compresses && free < size
	}
	// A server's free space may be out of date, or not count what it compresses.
	if v.class != sharedStorage && cannotFit() {
		return unix.ENOSPC
	}
	if v.class == memoryStorage { // Allocating means clearing there, which doubles the cost.
		return nil
	}
	s.reserving.RLock()
	defer s.reserving.RUnlock()
	err := allocate(fd, size)
	if !isErrno(err, unix.ENOSPC, unix.EDQUOT, unix.EFBIG) {
		return nil
	}
	_ = unix.Ftruncate(fd, 0) // A failed allocation may have taken a part.
	// ZFS, also behind a server, refuses unless 110% of the uncompressed size is free.
	if isErrno(err, unix.ENOSPC) && v.class != localStorage && !cannotFit() {
		return nil
	}
	return err
}

func freeSpace(fd int) (free int64, known bool) {
	var volume unix.Statfs_t
	if err := unix.Fstatfs(fd, &volume); err != nil || volume.Blocks == 0 {
		return 0, false
	}
	blocks := widen(volume.Bavail)
	if unix.Geteuid() == 0 { // Root may use the blocks that are set aside.
		blocks = max(blocks, widen(volume.Bfree))
	}
	return int64(min(blocks*uint64(volume.Bsize), 1<<62)), true
}

// spaceChecker is a storage.Space.
type spaceChecker struct {
	stager *stager

	// These describe the last trial that failed, so that the other files of its directory need none for refusalLasts.
	mu   sync.Mutex
	dir  string
	size int64
	err  error
	at   time.Time
}

const refusalLasts = time.Second

func (c *spaceChecker) WhenFull(await func() bool) {
	c.stager.tree.space.awaitReplacements.Store(&await)
}

func (c *spaceChecker) CheckRoom(_ context.Context, e *job.Entry) error {
	t := c.stager.tree
	size := e.Size
	if e.Sparse {
		size = min(size, pageSize)
	}
	if size <= t.space.reclaimable()+t.space.offeredTo(e.Path) || len(c.stager.leftovers.of(e)) > 0 {
		return nil
	}
	dir, _ := job.Split(e.Path)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dir != dir || size < c.size || time.Since(c.at) > refusalLasts {
		err := c.try(&job.Entry{Path: job.Join(dir, rand.Text()), Size: size})
		if !isFull(err) {
			return nil
		}
		c.dir, c.size, c.err, c.at = dir, size, err, time.Now()
	}
	return t.fail(e.Path, "make room for it", c.err)
}

// try allocates a file, writes its first page, and removes it again.
func (c *spaceChecker) try(e *job.Entry) error {
	t := c.stager.tree
	return t.at(e.Path, func(dir *directory, _ string) error {
		v := c.stager.syncer.volumeOf(dir)
		name, fd, err := createStaged(dir, e, unix.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		defer t.discardIn(dir.path, name)
		err = t.space.allocate(fd, v, e.Size)
		if err == nil {
			sample := make([]byte, min(e.Size, pageSize))
			_, _ = rand.Read(sample) // Zeros may take no space.
			err = writeFull(fd, sample, 0)
		}
		return cmp.Or(err, unix.Close(fd))
	})
}
