package posix

import (
	"container/list"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// descriptorShare is how many descriptors each cache or pool of a job may keep open, out of the limit on open files.
var descriptorShare = sync.OnceValue(func() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only on wrong arguments
	return int(min(limit.Cur/8, 1024))
})

// maxCachedDirs is small, as a job works through its directories in order.
const maxCachedDirs = 24

// directory is an open directory, shared by all who use it at the time.
type directory struct {
	fd   int
	id   storage.FileID
	path string
	// secrets is nil unless a server has opened the directory for a client.
	secrets *Secrets
	// version and changed are its Version and change time when a dirCache opened it. They may have come from a cache.
	version uint64
	changed job.Time

	// allowed caches allowedRights.
	allowed atomic.Uint32

	users int
	place *list.Element
}

// dirCache opens a tree's directories, and keeps those that were used last.
type dirCache struct {
	// export is where the tree lies.
	export *Export
	open   func(path string) (fd int, err error)

	mu     sync.Mutex
	byPath map[string]*directory
	// recent and landmarks hold each *directory between them, the one that was used longest ago first.
	recent, landmarks list.List
}

// listOf returns the list that a directory belongs in, and how many that may hold.
func (c *dirCache) listOf(dir *directory) (order *list.List, room int) {
	if isLandmark(dir.path) {
		return &c.landmarks, min(maxLandmarks, descriptorShare()/4)
	}
	return &c.recent, min(maxCachedDirs, descriptorShare())
}

// get returns a directory, which the caller must put back.
func (c *dirCache) get(path string) (*directory, error) {
	if dir := c.share(path, nil); dir != nil {
		return dir, nil
	}
	fd, err := c.open(path)
	if err != nil {
		return nil, err
	}
	return c.adopt(fd, path)
}

// adopt caches a directory that has just been opened, and takes over fd. The caller must put it back.
func (c *dirCache) adopt(fd int, path string) (*directory, error) {
	info, err := statCached(fd)
	if err == nil && c.export.hidesDir(&info) {
		err = unix.ENOENT
	}
	if err != nil {
		closeQuietly(fd)
		return nil, err
	}
	opened := c.export.directory(fd, info.ID, path)
	opened.version, opened.changed = info.Version(), info.ChangeTime
	dir := c.share(path, opened)
	if dir.fd != fd {
		closeQuietly(fd)
	}
	return dir, nil
}

// share returns the cached directory for path, or else caches and returns opened.
func (c *dirCache) share(path string, opened *directory) *directory {
	c.mu.Lock()
	defer c.mu.Unlock()
	dir := c.byPath[path]
	if dir == nil {
		if opened == nil {
			return nil
		}
		if c.byPath == nil {
			c.byPath = make(map[string]*directory)
		}
		dir, c.byPath[path] = opened, opened
		order, _ := c.listOf(dir)
		dir.place = order.PushBack(dir)
	}
	dir.users++
	return dir
}

func (c *dirCache) put(dir *directory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	dir.users--
	order, room := c.listOf(dir)
	order.MoveToBack(dir.place)
	for e := order.Front(); e != nil && order.Len() > room; {
		oldest := e.Value.(*directory)
		e = e.Next()
		if oldest.users == 0 {
			order.Remove(oldest.place)
			delete(c.byPath, oldest.path)
			closeQuietly(oldest.fd)
		}
	}
}

// with calls use with the directory at path.
func (c *dirCache) with(path string, use func(*directory) error) error {
	dir, err := c.get(path)
	if err != nil {
		return err
	}
	defer c.put(dir)
	return use(dir)
}

// openChild opens the directory name inside the one at parent. A symlink is an error.
func (c *dirCache) openChild(parent, name string) (fd int, err error) {
	err = c.withAncestor(parent, func(dir *directory) (err error) {
		if dir.checkUse(name) != nil {
			return unix.ENOENT
		}
		fd, err = openAt(dir.fd, name, searchOnly|unix.O_NOFOLLOW, 0)
		return err
	})
	return fd, err
}

func (c *dirCache) close() {
	for _, dir := range c.byPath {
		closeQuietly(dir.fd)
	}
	c.byPath = nil
}
