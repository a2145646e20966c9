package posix

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A transfer node's page cache belongs to its other work. So a job leaves cached what it found
// cached, and what it writes up to cacheShare. The rest is dropped once the job is past it.
const (
	cacheShare = 128 << 20
	// A cold file is read ahead, and dropped behind, in steps of readStep.
	readStep   = 4 << 20
	stepsAhead = 4
	// Pages stay for stepsBehind steps, since readers work side by side and a lost block is read again.
	stepsBehind = 4
)

// coldFile steers the cache for a large file that was not in it. A nil one does nothing.
type coldFile struct {
	fd int
	// readsAhead is false where pages that are read ahead might be fetched again by the read itself.
	readsAhead bool
	// sample is the offset of the page that was looked for, which may have brought it into the cache.
	sample int64
	// step is one more than the number of the furthest step in which a read has begun.
	step atomic.Int64
	// taken counts the bytes that have been read since that step began. aheadTo is where reading ahead has got to.
	taken, aheadTo atomic.Int64
}

// watchCache returns nil for a file that is small or cached already. On a file system without
// non-blocking reads the kernel does not tell a mere reader what is cached, and the file is left in the cache.
func watchCache(fd int, size int64, isSparse bool) *coldFile {
	if size < largeFile {
		return nil
	}
	fs, sample := fileSystemOf(fd), size/2
	if isSparse { // Seeking waits for a write that is under way, and may cost a round trip.
		sample = dataNearMiddle(fd, size)
	}
	if !isCold(fd, fs.maps, sample) {
		return nil
	}
	return &coldFile{fd: fd, readsAhead: fs.readsThroughCache, sample: sample}
}

// dataNearMiddle returns the offset of some data, or else the middle. A hole is seldom cached, even if all data is.
func dataNearMiddle(fd int, size int64) int64 {
	for from := size / 2; ; from /= 2 {
		data, err := unix.Seek(fd, from, unix.SEEK_DATA)
		if err == nil {
			return data
		}
		if from == 0 || !isErrno(err, unix.ENXIO) {
			return size / 2
		}
	}
}

// reading is called ahead of a read. The kernel's own read-ahead loses track of several readers. This one
// follows only readers that have taken most of the step before, and not those that sample a file or skip its holes.
func (c *coldFile) reading(offset, length int64) {
	if c == nil {
		return
	}
	defer c.taken.Add(length)
	step, known := offset/readStep+1, c.step.Load()
	isFirstInStep := step > known && c.step.CompareAndSwap(known, step)
	if !isFirstInStep {
		return
	}
	taken := c.taken.Swap(0)
	if c.readsAhead && taken >= (step-known)*readStep/2 {
		end := (step + stepsAhead) * readStep
		start := max(c.aheadTo.Swap(end), offset)
		readAhead(c.fd, start, end-start)
	}
	if passed := step - stepsBehind; passed > 0 {
		dropCachedRange(c.fd, 0, passed*readStep)
	}
}

func (c *coldFile) close() {
	switch {
	case c == nil:
	case c.step.Load() > 0:
		dropCached(c.fd)
	default:
		dropCachedRange(c.fd, c.sample/pageSize*pageSize, pageSize)
	}
}
