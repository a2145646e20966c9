package posix

import (
	"fmt"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// maxFragments bounds the gaps that an upload may have at one time.
const maxFragments = 1 << 16

// prepareWrites follows the opening of the file. One that is written in place uses the cache, as other sessions
// and programs may be writing it too, and no lock of this upload would keep their writes and direct ones apart.
func (u *upload) prepareWrites(history *History) {
	fs := fileSystemOf(u.fd)
	u.class, u.requests = fs.class, requestsFor(fs.class, fs.capsFor(u.fd))
	if u.staged == "" || !fs.writesDirectly() {
		return
	}
	chooser, _ := history.writes.LoadOrStore(u.dir.id.Device, new(modeChooser))
	u.direct.chooser = chooser.(*modeChooser)
	if u.spec.Kind == storage.UploadReplace && u.spec.Size >= minReserved {
		u.reserve()
	}
}

// reserve allocates the announced size of a new file, if that fits. The file's size must go on showing what has arrived.
func (u *upload) reserve() {
	free, known := freeSpace(u.fd)
	if !known || free < u.spec.Size {
		return
	}
	err := allocateAhead(u.fd, u.spec.Size)
	u.isReserved = err == nil
	if err != nil {
		_ = truncate(u.fd, 0) // A failed allocation may have taken a part.
	}
}

// unreserve frees the blocks beyond the end of an unfinished file. It renames the
// file first, which proves that no later session has adopted it and is writing there.
func (u *upload) unreserve() {
	if !u.isReserved {
		return
	}
	renamed, err := adoptStaged(u.dir, u.staged, &job.Entry{Path: u.name})
	if err != nil {
		return
	}
	u.staged = renamed
	if file, err := statOpen(u.fd); err == nil {
		_ = truncate(u.fd, file.Size) // If this fails, the blocks go with the file.
	}
}

// WriteBatch goes round the cache once the file is known to be large.
func (u *upload) WriteBatch(parts [][]byte, offset int64) error {
	if max(u.spec.Size, offset+lengthOf(parts)) < largeFile {
		return storage.EachPart(parts, offset, u.WriteAt)
	}
	return u.direct.writeBatch(u, parts, offset)
}

func (u *upload) WriteAt(p []byte, offset int64) (int, error) {
	if err := u.locked(cachedIO, func() error { return writeFull(u.fd, p, offset) }); err != nil {
		return 0, err
	}
	size := int64(len(p))
	total := u.cached.Add(size)
	if total/writebackEvery != (total-size)/writebackEvery {
		startWriteback(u.fd)
	}
	return len(p), u.noteStored(offset, size)
}

func (u *upload) opensDirect() bool { return u.direct.open(u.fd, unix.O_WRONLY) }

func (u *upload) writeDirect(parts [][]byte, offset int64) (stored int64, err error) {
	err = u.locked(directIO, func() (err error) {
		stored, err = u.direct.write(u.fd, parts, offset)
		return err
	})
	if err != nil || stored == 0 {
		return 0, err
	}
	return stored, u.noteStored(offset, stored)
}

// awaitWriteback syncs, so that a failure is kept where a checkpoint finds it.
func (u *upload) awaitWriteback() error { return u.sync() }

// locked calls write under the file's writeLock, and describes its error.
func (u *upload) locked(mode ioMode, write func() error) error {
	isShared := u.writing.share(mode, u.class)
	if isShared {
		defer u.writing.RUnlock()
	} else {
		u.writing.exclude(mode)
		defer u.writing.Unlock()
	}
	return filesError(u.path, "write", write())
}

func (u *upload) noteStored(offset, size int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stored.Add(ranges.Range{Start: offset, End: offset + size})
	if len(u.stored) > maxFragments {
		return fmt.Errorf("%w: its blocks leave more than %d gaps; send them in order", errIncomplete, maxFragments)
	}
	return nil
}
