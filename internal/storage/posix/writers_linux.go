package posix

import (
	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// exposeHiddenWrites deals with the two kinds of write that leave a file's change time alone.
//
// A write call sets the time as it begins, and may go on for long. A store through a memory map
// sets it only if the page was clean. So this waits for a call that is under way, and then has the
// dirty pages written back, after which the next store to any page faults and sets the time.
//
// Writing back is slow, and most new files have no writer any more. A lease tells, but only
// a file's owner or root may ask for one. Other users have to assume a writer.
func exposeHiddenWrites(fd int) {
	if err := tryLease(fd); err == nil {
		return
	}
	if fileSystemOf(fd).showsWriters {
		_, _ = unix.Seek(fd, 0, unix.SEEK_DATA) // unlike a read, it waits for the lock that a write call holds
	}
	// A failure to write back is the writer's to learn of, and does not keep the file from being read.
	_ = awaitWriteback(fd)
}

// findHiddenWriter looks for a writer whose stores exposeHiddenWrites cannot bring out. The file's
// age proves nothing on untracked storage, where a map may be written to for days without a trace.
func findHiddenWriter(fd int, file *storage.Info, maps mapTracking) hiddenWriter {
	if maps == mapsTracked {
		return noHiddenWriter
	}
	err := tryLease(fd)
	switch {
	case isErrno(err, unix.EAGAIN):
		return seenHiddenWriter
	case maps == mapsUntracked && err != nil:
		return possibleHiddenWriter
	case maps == mapsBelow && file.MayBeUnsynced(): // The disk below moves the time of a busy map whenever it has written that back.
		return possibleHiddenWriter
	}
	return noHiddenWriter
}

// writerState reports whether a process has a file open for writing, and whether that can be known.
// Network storage refuses a lease for other reasons too, and does not show the writers on other hosts.
func writerState(fd int) (open, known bool) {
	fs := fileSystemOf(fd)
	if !fs.showsWriters {
		return false, false
	}
	err := tryLease(fd)
	open = isErrno(err, unix.EAGAIN)
	return open, open || err == nil && fs.showsAllWriters()
}

// tryLease fails with EAGAIN if a process has the file open, or mapped, for writing.
func tryLease(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing does it too
	}
	return err
}
