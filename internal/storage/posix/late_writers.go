package posix

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// writerGuard protects a reader from a writer that comes after the first read has begun, on storage
// where its stores would move no time. The zero value does nothing. It is safe for concurrent use once it has begun.
type writerGuard struct {
	// watch is nil unless the file is read in pieces.
	watch *writerWatch
	// checksEachRead is unset while the read of the file's end is still to come, whose check covers the earlier ones.
	checksEachRead atomic.Bool

	// usesLease says that the file is read at once, under a lease. A writer's open then waits for that one read.
	usesLease bool
	mu        sync.Mutex
	hasLease  bool
}

// begin comes right before the first read, which is of that length. It returns the writer that the file has already.
func (g *writerGuard) begin(fd int, file *storage.Info, length int64) hiddenWriter {
	earlier := evidenceOf(file, evidence{})
	if earlier == (evidence{}) && length == file.Size && length <= snapshotChunk {
		err := takeLease(fd)
		g.usesLease, g.hasLease = err == nil, err == nil
		return writerShownBy(err)
	}
	g.watch = earlier.watch
	if earlier == (evidence{}) {
		g.watch = watchWriters(fd)
	}
	g.checksEachRead.Store(earlier.watch != nil || file.Sparse || file.Part != nil) // These may leave the end out.
	writer := findHiddenWriter(fd, file, mapsUntracked)
	switch {
	case writer != noHiddenWriter:
		g.watch = earlier.watch
	case g.watch == nil:
		writer = possibleHiddenWriter
	default:
		evidenceOf(file, evidence{watch: g.watch})
	}
	return writer
}

// writerShownBy interprets the result of asking for a lease.
func writerShownBy(err error) hiddenWriter {
	switch {
	case err == nil:
		return noHiddenWriter
	case isErrno(err, unix.EAGAIN):
		return seenHiddenWriter
	}
	return possibleHiddenWriter
}

// readUnderLease is readFull for a guard that usesLease.
func (g *writerGuard) readUnderLease(fd int, p []byte, offset int64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.hasLease {
		if err := takeLease(fd); err != nil {
			return storage.ErrChanged
		}
	}
	g.hasLease = false
	defer dropLease(fd)
	return readFull(fd, p, offset)
}

// checkLateWriter follows a read, and fails if a hidden writer has come since the first one.
func (r *fileReader) checkLateWriter(offset, length int64) error {
	isLast := offset+length == r.version.Size
	var came bool
	switch guard := &r.guard; {
	case guard.watch != nil:
		if isLast {
			guard.checksEachRead.Store(true)
		}
		came = guard.checksEachRead.Load() && guard.watch.sawWriter(r.fd)
	case r.isSource && r.snapshot == nil && isLast && offset > 0:
		came = findHiddenWriter(r.fd, r.version, r.maps) == seenHiddenWriter
	}
	if came {
		return storage.ErrChanged
	}
	return nil
}
