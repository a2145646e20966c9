package posix

import (
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

const (
	// nearLevels is how many of the directories above a path are opened one by one and cached, so
	// that a walk up a deep tree finds them open. Those further up are passed in strides.
	nearLevels = 16
	// A landmark is a directory whose name reaches into the next strideLength bytes of its path. Strides
	// end at landmarks, which are cached apart, so that no directory of a deep tree is far from an open one.
	strideLength = 2048
	maxLandmarks = job.MaxPath / strideLength
)

func isLandmark(path string) bool {
	return len(path) >= strideLength && strings.LastIndexByte(path, '/')/strideLength < len(path)/strideLength
}

// withAncestor is with for the directory that holds one which is being opened. Its
// time is in proportion to the path's length, however few of the ancestors are cached.
func (c *dirCache) withAncestor(path string, use func(*directory) error) error {
	far := farAncestor(path)
	if far == "" {
		return c.with(path, use)
	}
	dir, err := c.nearest(path)
	for err == nil && len(dir.path) < len(far) {
		above := dir
		dir, err = c.stride(above, far)
		c.put(above)
	}
	if err != nil {
		return err
	}
	defer c.put(dir)
	return c.with(path, use)
}

// treeStart is where the names begin in a cache's key, which may have a prefix that ends in NUL.
func treeStart(key string) int { return strings.IndexByte(key, 0) + 1 }

// farAncestor returns the directory that lies nearLevels above a path, or "" if the path is not that deep.
func farAncestor(path string) string {
	start := treeStart(path)
	for range nearLevels {
		slash := strings.LastIndexByte(path, '/')
		if slash <= start {
			return ""
		}
		path = path[:slash]
	}
	return path
}

// nearest returns the deepest cached directory that is a path or above it, or else the
// one that has the path's first name. The caller must put it back.
func (c *dirCache) nearest(path string) (*directory, error) {
	afterFirst := treeStart(path) + 1
	best := path[:afterFirst+strings.IndexByte(path[afterFirst:], '/')]
	c.mu.Lock()
	for cached := range c.byPath {
		if len(cached) > len(best) && strings.HasPrefix(path, cached) && (len(cached) == len(path) || path[len(cached)] == '/') {
			best = cached
		}
	}
	dir := c.byPath[best]
	if dir != nil {
		dir.users++
	}
	c.mu.Unlock()
	if dir != nil {
		return dir, nil
	}
	return c.get(best)
}

// stride returns the next landmark on the way from above to goal, or else goal. The caller must put it back.
func (c *dirCache) stride(above *directory, goal string) (*directory, error) {
	start := len(above.path) + 1
	end := len(goal)
	if boundary := (len(above.path)/strideLength + 1) * strideLength; boundary < end {
		if slash := strings.IndexByte(goal[boundary:], '/'); slash >= 0 {
			end = boundary + slash
		}
	}
	if job.ValidPath(goal[start:end]) {
		fd, err := openBelow(above.fd, goal[start:end])
		if err == nil {
			return c.adopt(fd, goal[:end])
		} else if isErrno(err, unix.ENOENT) {
			return nil, err
		}
	}
	// A symlink may be in the way, and only the cache's owner knows whether to follow it.
	return c.walk(goal[:end], start)
}

// walk opens each directory of a path whose name begins at start or later. The caller must put the last one back.
func (c *dirCache) walk(path string, start int) (dir *directory, err error) {
	end := start - 1
	for name := range strings.SplitSeq(path[start:], "/") {
		end += 1 + len(name)
		above := dir
		dir, err = c.get(path[:end])
		if above != nil {
			c.put(above)
		}
		if err != nil {
			return nil, err
		}
	}
	return dir, nil
}

// openNameByName is openBelow for kernels that cannot refuse every symlink in a path.
func openNameByName(dir int, path string) (fd int, err error) {
	fd = dir
	for name := range strings.SplitSeq(path, "/") {
		above := fd
		fd, err = openAt(above, name, searchOnly|unix.O_NOFOLLOW, 0)
		if above != dir {
			closeQuietly(above)
		}
		if err != nil {
			return -1, err
		}
	}
	return fd, nil
}
