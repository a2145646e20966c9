package posix

import (
	"errors"
	"io"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// batchTarget is the owner of a directFile that is written: a job's staged file, or an upload.
type batchTarget interface {
	// WriteAt writes through the cache.
	io.WriterAt
	// opensDirect calls directFile.open while the file cannot be closed.
	opensDirect() bool
	// writeDirect calls directFile.write while it holds its writeLock, and counts what that has stored.
	writeDirect(parts [][]byte, offset int64) (stored int64, err error)
	// awaitWriteback returns when the storage has the cached writes. A failure must fail the file for good.
	awaitWriteback() error
}

// writesDirectly reports whether large files may be written round the cache.
func (fs fileSystem) writesDirectly() bool { return fs.class != memoryStorage && !fs.cachesToCompress }

// writeBatch writes by direct I/O, unless the file or the request does not suit it, or the cache has proved faster.
func (d *directFile) writeBatch(to batchTarget, parts [][]byte, offset int64) error {
	if d.chooser == nil || !isAligned(parts, offset) || !to.opensDirect() {
		return storage.EachPart(parts, offset, to.WriteAt)
	}
	mode := d.chooser.begin()
	err := writeIn(mode, to, parts, offset)
	trialEnded := d.chooser.end(mode, lengthOf(parts))
	if !trialEnded {
		return err
	}
	defer d.chooser.judgeTrial()
	if err != nil {
		return err
	}
	return to.awaitWriteback()
}

// writeIn leaves to the cache whatever a direct write has not stored: a file's tail, or all after a refusal.
func writeIn(mode ioMode, to batchTarget, parts [][]byte, offset int64) error {
	if mode == directIO {
		stored, err := to.writeDirect(parts, offset)
		if err != nil || stored == lengthOf(parts) {
			return err
		}
		parts, offset = skipBytes(slices.Clone(parts), int(stored)), offset+stored
	}
	return storage.EachPart(parts, offset, to.WriteAt)
}

// write stores as much of the start of a request as direct I/O can, which may be nothing. isAligned has accepted the parts.
func (d *directFile) write(cachedFD int, parts [][]byte, offset int64) (stored int64, err error) {
	isOpen := d.open(cachedFD, unix.O_WRONLY)
	if !isOpen || !inUnits(parts, offset, d.unit) {
		return 0, nil
	}
	whole, _ := splitTail(parts, d.unit)
	stored, err = d.move(unix.Pwritev, whole, offset, lengthOf(whole), io.ErrShortWrite)
	if errors.Is(err, errNoDirectIO) {
		return stored, nil
	}
	return stored, err
}

// writeLock orders the writes to one file. Those of different modes never overlap, since a direct one
// fails if a page near it is dirtied meanwhile. Nor do cached writes to a local file system, which
// takes one at a time and lets the other writers spin for its lock. All others run side by side.
type writeLock struct {
	sync.RWMutex
	lastMode ioMode
}

// share takes the lock for reading if a write may run beside those under way, and reports whether it has.
func (l *writeLock) share(mode ioMode, class storageClass) bool {
	if mode == cachedIO && class != sharedStorage {
		return false
	}
	l.RLock()
	if l.lastMode == mode {
		return true
	}
	l.RUnlock()
	return false
}

// exclude takes the lock for a write that runs alone.
func (l *writeLock) exclude(mode ioMode) {
	l.Lock()
	l.lastMode = mode
}
